#include "base/file_copy.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <functional>
#include <memory>

#include "base/math.h"
#include "base/parallel.h"
#include "base/status.h"

namespace shapevm {
namespace {

// A huge page. With small ones, the page faults take longer than the copying.
constexpr int64_t kChunkBytes = 2 << 20;

// A thread pays for its start after a few chunks, and a few threads use up the memory's bandwidth.
constexpr int64_t kMinChunksPerThread = 4;
constexpr int64_t kMaxReaders = 16;

bool IsSameVersion(const struct stat& a, const struct stat& b) {
  return a.st_dev == b.st_dev && a.st_ino == b.st_ino && a.st_size == b.st_size &&
         a.st_mtim.tv_sec == b.st_mtim.tv_sec && a.st_mtim.tv_nsec == b.st_mtim.tv_nsec;
}

}  // namespace

absl::StatusOr<FileCopy> FileCopy::Open(const std::string& path) {
  FileCopy copy(path);
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.valid() || fstat(file.get(), &copy.opened_) != 0) return LastError("open", path);
  const int64_t size = copy.opened_.st_size;
  if (!S_ISREG(copy.opened_.st_mode) || size == 0) {
    ASSIGN_OR_RETURN(copy.bytes_, ReadToEnd(file, path));
    return copy;
  }

  // The spare chunk makes room to start where a huge page does.
  const size_t reserved = static_cast<size_t>(size) + kChunkBytes;
  void* start = mmap(nullptr, reserved, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return LastError("find memory for", path);
  copy.bytes_.owner = std::shared_ptr<void>(start, [reserved](void* at) { munmap(at, reserved); });
  copy.memory_ = static_cast<char*>(start) + -reinterpret_cast<uintptr_t>(start) % kChunkBytes;
  copy.bytes_.view = {copy.memory_, static_cast<size_t>(size)};
  copy.fetched_.resize(CeilDiv(size, kChunkBytes));
  madvise(copy.memory_, size / kChunkBytes * kChunkBytes, MADV_HUGEPAGE);
  return copy;
}

absl::StatusOr<FileCopy> FileCopy::Read(const std::string& path) {
  ASSIGN_OR_RETURN(FileCopy copy, Open(path));
  RETURN_IF_ERROR(copy.Fetch({copy.bytes().view}));
  return copy;
}

absl::Status FileCopy::Fetch(absl::Span<const absl::string_view> parts) {
  if (memory_ == nullptr) return absl::OkStatus();
  std::vector<bool> fetched = fetched_;
  std::vector<size_t> chunks;
  for (const absl::string_view part : parts) {
    if (part.empty()) continue;
    const size_t offset = part.data() - memory_;
    for (size_t i = offset / kChunkBytes; i * kChunkBytes < offset + part.size(); ++i) {
      if (!fetched[i]) chunks.push_back(i);
      fetched[i] = true;
    }
  }
  if (chunks.empty()) return absl::OkStatus();

  const Descriptor file(open(path_.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.valid()) return LastError("open", path_);
  const int useful =
      static_cast<int>(std::min(std::ssize(chunks) / kMinChunksPerThread, kMaxReaders));
  RETURN_IF_ERROR(ParallelTry(chunks.size(), useful > 1 ? std::min(useful, CpuQuota()) : 1,
                              [&](size_t i) { return FetchChunk(file, chunks[i]); }));
  struct stat now {};
  if (fstat(file.get(), &now) != 0) return LastError("read", path_);
  if (!IsSameVersion(now, opened_)) return Changed();
  fetched_ = std::move(fetched);
  return absl::OkStatus();
}

absl::Status FileCopy::FetchChunk(const Descriptor& file, size_t chunk) const {
  int64_t at = static_cast<int64_t>(chunk) * kChunkBytes;
  const int64_t end = std::min<int64_t>(at + kChunkBytes, opened_.st_size);
  // Holes stay unread, so that a file never costs much more memory than it does disk.
  const int64_t data = lseek(file.get(), at, SEEK_DATA);
  if (data < 0 ? errno == ENXIO : data >= end) return absl::OkStatus();
  while (at < end) {
    const ssize_t count = pread(file.get(), memory_ + at, end - at, at);
    if (count == 0) return Changed();
    if (count < 0 && errno != EINTR) return LastError("read", path_);
    if (count > 0) at += count;
  }
  return absl::OkStatus();
}

absl::Status FileCopy::Changed() const {
  return Invalid("\"", path_, "\" changed while it was being read; load it once it is complete");
}

void FileCopy::KeepOnly(std::vector<absl::string_view> parts) && {
  if (memory_ == nullptr) return;
  const char* const end = memory_ + bytes_.view.size();
  std::erase_if(parts, [&](absl::string_view part) {
    return std::less<>()(part.data(), memory_) || !std::less<>()(part.data(), end);
  });
  std::ranges::sort(parts, {}, [](absl::string_view part) { return part.data(); });
  parts.emplace_back(end, 0);

  // Or else the kernel would fill the gaps again, to make huge pages.
  madvise(memory_, bytes_.view.size(), MADV_NOHUGEPAGE);
  const int64_t page = sysconf(_SC_PAGESIZE);
  int64_t kept_until = 0;
  for (const absl::string_view part : parts) {
    const int64_t offset = part.data() - memory_;
    const int64_t first = RoundUp(kept_until, page);
    const int64_t unused = offset / page * page - first;
    if (unused > 0) madvise(memory_ + first, unused, MADV_DONTNEED);
    kept_until = std::max(kept_until, offset + std::ssize(part));
  }
}

}  // namespace shapevm
