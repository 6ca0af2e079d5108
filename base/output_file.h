// Writes a file that is too large to hold in memory.
#pragma once

#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "base/descriptor.h"

namespace shapevm {

// Keeps the promises of WriteFile: a regular file is replaced only by Commit.
class OutputFile {
 public:
  static absl::StatusOr<OutputFile> Open(const std::string& path);

  OutputFile(OutputFile&&) = default;
  ~OutputFile();

  absl::Status Append(absl::Span<const absl::string_view> pieces);
  absl::Status Commit() &&;

 private:
  explicit OutputFile(std::string path) : path_(std::move(path)) {}

  void OpenDraft(const std::string& target, mode_t mode);

  std::string path_;
  std::string target_;  // The file to replace, or empty if the bytes go straight there.
  std::string draft_;
  Descriptor file_{-1};
  bool draft_has_name_ = false;
};

}  // namespace shapevm
