// An owned file descriptor, and the error of a call on one.
#pragma once

#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace shapevm::cache {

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
inline absl::Status LastError(absl::string_view action, absl::string_view path) {
  const int error = errno;
  return {
      absl::ErrnoToStatusCode(error),
      absl::StrCat("cannot ", action, " \"", path, "\": ", std::generic_category().message(error))};
}

}  // namespace shapevm::cache
