#include "base/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "base/output_file.h"
#include "base/status.h"

namespace shapevm {

absl::StatusOr<SharedBytes> ReadToEnd(const Descriptor& file, const std::string& path) {
  std::string bytes;
  std::array<char, 16384> chunk;
  while (const ssize_t count = read(file.get(), chunk.data(), chunk.size())) {
    if (count < 0 && errno != EINTR) return LastError("read", path);
    if (count > 0) bytes.append(chunk.data(), count);
  }
  return SharedBytes::Own(std::move(bytes));
}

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
  ASSIGN_OR_RETURN(OutputFile file, OutputFile::Open(path));
  RETURN_IF_ERROR(file.Append(pieces));
  return std::move(file).Commit();
}

}  // namespace shapevm
