// A file's bytes in the process's own memory, where no later change to the file can reach them.
#pragma once

#include <sys/stat.h>

#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "base/file.h"

namespace shapevm {

// Only the parts that are fetched take memory. It holds no descriptor, since a model may have
// thousands of files. Errors name the path.
class FileCopy {
 public:
  // A regular file is not read yet. A pipe is, to its end.
  static absl::StatusOr<FileCopy> Open(const std::string& path);

  // Opens, and fetches everything.
  static absl::StatusOr<FileCopy> Read(const std::string& path);

  // Zeros where nothing has been fetched. They may outlive this object.
  const SharedBytes& bytes() const { return bytes_; }

  // Reads these parts of bytes(), on several threads. Fails if the file has changed since Open.
  absl::Status Fetch(absl::Span<const absl::string_view> parts);

  // Gives back the memory of all but these parts. Those that lie outside bytes() are ignored.
  void KeepOnly(std::vector<absl::string_view> parts) &&;

 private:
  explicit FileCopy(std::string path) : path_(std::move(path)) {}

  absl::Status FetchChunk(const Descriptor& file, size_t chunk) const;
  absl::Status Changed() const;

  std::string path_;
  struct stat opened_ {};
  SharedBytes bytes_;
  char* memory_ = nullptr;     // Where `bytes_` start, unless they came from a pipe.
  std::vector<bool> fetched_;  // By chunk.
};

}  // namespace shapevm
