#include "base/descriptor.h"

#include <system_error>

#include "absl/strings/str_cat.h"

namespace shapevm {

absl::Status LastError(absl::string_view action, absl::string_view path) {
  const int error = errno;
  // To Abseil, a folder in a file's place is a failed precondition. That code is the launch gate's.
  const absl::StatusCode code = absl::ErrnoToStatusCode(error);
  return {
      code == absl::StatusCode::kFailedPrecondition ? absl::StatusCode::kInvalidArgument : code,
      absl::StrCat("cannot ", action, " \"", path, "\": ", std::generic_category().message(error))};
}

bool WriteAll(int file, absl::Span<const absl::string_view> pieces) {
  if (file < 0) return false;
  for (absl::string_view piece : pieces) {
    while (!piece.empty()) {
      const ssize_t count = write(file, piece.data(), piece.size());
      if (count < 0 && errno != EINTR) return false;
      if (count > 0) piece.remove_prefix(count);
    }
  }
  return true;
}

}  // namespace shapevm
