#include "base/output_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <climits>
#include <cstdio>
#include <cstdlib>

#include "absl/strings/str_cat.h"

namespace shapevm {
namespace {

// Standard output or standard error, if that is the file, or else -1.
int StandardStream(const struct stat& file) {
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
    struct stat info {};
    if (fstat(stream, &info) == 0 && info.st_dev == file.st_dev && info.st_ino == file.st_ino)
      return stream;
  }
  return -1;
}

constexpr const char* kOwnFiles = "/proc/self/fd/";

}  // namespace

absl::StatusOr<OutputFile> OutputFile::Open(const std::string& path) {
  OutputFile output(path);
  struct stat info {};
  const bool is_new = lstat(path.c_str(), &info) != 0;
  const bool exists = !is_new && stat(path.c_str(), &info) == 0;
  std::array<char, PATH_MAX> target;
  if (is_new) {
    output.OpenDraft(path, 0666);
  } else if (const int stream = exists ? StandardStream(info) : -1; stream >= 0) {
    output.file_ = Descriptor(fcntl(stream, F_DUPFD_CLOEXEC, 0));
  } else if (exists && S_ISREG(info.st_mode) && realpath(path.c_str(), target.data()) != nullptr) {
    output.OpenDraft(target.data(), info.st_mode & ACCESSPERMS);
  } else {  // A pipe, a device, or a link to nothing yet.
    output.file_ = Descriptor(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  }
  if (!output.file_.valid()) return LastError("write", path);
  return output;
}

OutputFile::~OutputFile() {
  if (file_.valid() && draft_has_name_) unlink(draft_.c_str());
}

// Where the system allows, the draft has no name, so that a killed writer leaves nothing behind.
void OutputFile::OpenDraft(const std::string& target, mode_t mode) {
  target_ = target;
  draft_ = absl::StrCat(target, ".", gettid(), ".tmp");
  if (access(kOwnFiles, F_OK) == 0) {
    const std::string folder = target.substr(0, target.rfind('/') + 1) + ".";
    file_ = Descriptor(open(folder.c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, mode));
  }
  if (file_.valid()) return;
  file_ = Descriptor(open(draft_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, mode));
  draft_has_name_ = true;
}

absl::Status OutputFile::Append(absl::Span<const absl::string_view> pieces) {
  return WriteAll(file_.get(), pieces) ? absl::OkStatus() : LastError("write", path_);
}

absl::Status OutputFile::Commit() && {
  if (target_.empty()) return absl::OkStatus();
  if (!draft_has_name_) {
    unlink(draft_.c_str());  // An earlier process may have had our number.
    draft_has_name_ = linkat(AT_FDCWD, absl::StrCat(kOwnFiles, file_.get()).c_str(), AT_FDCWD,
                             draft_.c_str(), AT_SYMLINK_FOLLOW) == 0;
  }
  if (!draft_has_name_ || rename(draft_.c_str(), target_.c_str()) != 0) {
    return LastError("write", path_);
  }
  draft_has_name_ = false;
  return absl::OkStatus();
}

}  // namespace shapevm
