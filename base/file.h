// Maps and writes whole files.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "base/descriptor.h"

namespace shapevm {

// Read-only bytes, and whatever keeps them alive. Copies share the bytes.
struct SharedBytes {
  absl::string_view view;
  std::shared_ptr<const void> owner;

  static SharedBytes Own(std::string bytes);
};

// Maps a regular file, or reads a pipe to its end. Errors name the path. The bytes follow any later
// write to the file, and its truncation is fatal, so whatever is kept needs a FileCopy.
absl::StatusOr<SharedBytes> MapFile(const std::string& path);

// Reads what is left of an open file of any kind.
absl::StatusOr<SharedBytes> ReadToEnd(const Descriptor& file, const std::string& path);

// Writes the pieces one after another. A regular file is replaced only once it is complete, so a
// failure loses nothing, and `pieces` may be mapped from `path` itself. A symbolic link is
// followed, and stays.
absl::Status WriteFile(const std::string& path, absl::Span<const absl::string_view> pieces);

}  // namespace shapevm
