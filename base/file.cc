#include "base/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdlib>

#include "base/descriptor.h"
#include "base/status.h"

namespace shapevm {
namespace {

absl::StatusOr<SharedBytes> ReadToEnd(const Descriptor& file, const std::string& path) {
  std::string bytes;
  std::array<char, 16384> chunk;
  while (const ssize_t count = read(file.get(), chunk.data(), chunk.size())) {
    if (count < 0 && errno != EINTR) return LastError("read", path);
    if (count > 0) bytes.append(chunk.data(), count);
  }
  return SharedBytes::Own(std::move(bytes));
}

// Standard output or standard error, if that is the file, or else -1.
int StandardStream(const struct stat& file) {
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
    struct stat info {};
    if (fstat(stream, &info) == 0 && info.st_dev == file.st_dev && info.st_ino == file.st_ino)
      return stream;
  }
  return -1;
}

absl::Status Replace(const std::string& path, const std::string& target, mode_t mode,
                     absl::Span<const absl::string_view> pieces) {
  const std::string draft = absl::StrCat(target, ".", gettid(), ".tmp");
  const Descriptor file(open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, mode));
  if (WriteAll(file.get(), pieces) && rename(draft.c_str(), target.c_str()) == 0)
    return absl::OkStatus();
  absl::Status error = LastError("write", path);
  unlink(draft.c_str());
  return error;
}

}  // namespace

SharedBytes SharedBytes::Own(std::string bytes) {
  auto owner = std::make_shared<const std::string>(std::move(bytes));
  return {*owner, owner};
}

absl::StatusOr<SharedBytes> MapFile(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat info {};
  if (file.get() < 0 || fstat(file.get(), &info) != 0) return LastError("open", path);
  if (!S_ISREG(info.st_mode) || info.st_size == 0) return ReadToEnd(file, path);

  const size_t size = info.st_size;
  void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (start == MAP_FAILED) return LastError("map", path);
  return SharedBytes{{static_cast<const char*>(start), size},
                     std::shared_ptr<void>(start, [size](void* at) { munmap(at, size); })};
}

absl::Status WriteFile(const std::string& path, absl::Span<const absl::string_view> pieces) {
  struct stat info {};
  if (lstat(path.c_str(), &info) != 0) return Replace(path, path, 0666, pieces);

  const bool exists = stat(path.c_str(), &info) == 0;
  if (const int stream = exists ? StandardStream(info) : -1; stream >= 0) {
    return WriteAll(stream, pieces) ? absl::OkStatus() : LastError("write", path);
  }
  std::array<char, PATH_MAX> target;
  if (exists && S_ISREG(info.st_mode) && realpath(path.c_str(), target.data()) != nullptr) {
    return Replace(path, target.data(), info.st_mode & ACCESSPERMS, pieces);
  }
  // A pipe, a device, or a link to nothing yet.
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  return WriteAll(file.get(), pieces) ? absl::OkStatus() : LastError("write", path);
}

}  // namespace shapevm
