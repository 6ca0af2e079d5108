// An owned file descriptor, and what callers do with one.
#pragma once

#include <unistd.h>

#include <cerrno>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace shapevm {

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (valid()) close(number_);
  }

  bool valid() const { return number_ >= 0; }
  int get() const { return number_; }

 private:
  int number_;
};

// From errno: `cannot ACTION "PATH": reason`.
absl::Status LastError(absl::string_view action, absl::string_view path);

// Writes the pieces one after another, or leaves the reason in errno.
bool WriteAll(int file, absl::Span<const absl::string_view> pieces);

}  // namespace shapevm
