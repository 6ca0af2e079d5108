#include "cache/ledger.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <chrono>
#include <cstdint>
#include <thread>

#include "absl/strings/str_cat.h"

namespace shapevm::cache {
namespace {

constexpr const char* kName = "shapevm-ledger";
constexpr std::chrono::seconds kPatience(10);
constexpr std::chrono::microseconds kPollInterval(500);

// Each number is followed by its complement, which exposes damage.
struct Record {
  int64_t entries;
  int64_t not_entries;
  int64_t bytes;
  int64_t not_bytes;
};

bool IsCount(int64_t value, int64_t complement) {
  return value == ~complement && value >= 0 && value < int64_t{1} << 62;
}

}  // namespace

absl::StatusOr<Ledger> Ledger::Lock(const Folder& folder) {
  // Private, since anyone who can read a file can hold its lock.
  Descriptor file(openat(folder.descriptor(), kName, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC,
                         S_IRUSR | S_IWUSR));
  if (!file.valid()) return LastError("write in", folder.path());

  // Any other error means a file system without locks. There, racing writers lose counts, and the
  // bounds are loose until the next scan.
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    if (std::chrono::steady_clock::now() > deadline) {
      return absl::DeadlineExceededError(
          absl::StrCat("another process keeps \"", folder.PathOf(kName), "\" locked"));
    }
    std::this_thread::sleep_for(kPollInterval);
  }
  return Ledger(folder.PathOf(kName), std::move(file));
}

Ledger::~Ledger() {
  // Closing would not be enough if the host forked meanwhile: the child shares the lock.
  if (file_.valid()) flock(file_.get(), LOCK_UN);
}

std::optional<Usage> Ledger::Read() const {
  Record record{};
  if (pread(file_.get(), &record, sizeof record, 0) != sizeof record ||
      !IsCount(record.entries, record.not_entries) || !IsCount(record.bytes, record.not_bytes)) {
    return std::nullopt;
  }
  return Usage{record.entries, record.bytes};
}

absl::Status Ledger::Write(Usage usage) const {
  const Record record = {usage.entries, ~usage.entries, usage.bytes, ~usage.bytes};
  if (pwrite(file_.get(), &record, sizeof record, 0) < 0) return LastError("write", path_);
  return absl::OkStatus();
}

}  // namespace shapevm::cache
