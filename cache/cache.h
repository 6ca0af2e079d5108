// A bounded store of bytes on disk, which many processes may share.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "base/log.h"

namespace shapevm::cache {

inline constexpr int64_t kDefaultMaxBytes = int64_t{4} << 30;

struct Options {
  std::string directory;  // Empty: SHAPEVM_CACHE_DIR, or else "shapevm" in the XDG cache folder.
  std::optional<int64_t> max_bytes;  // Unset: SHAPEVM_CACHE_MAX_BYTES, or else the default.
  int64_t max_entries = 200'000;
};

struct Usage {
  int64_t entries = 0;
  int64_t bytes = 0;

  bool operator==(const Usage&) const = default;
};

struct Report {
  std::string directory;  // Where the entries are, which may be a private subfolder.
  Usage usage;
  std::vector<std::string> damaged;  // From Verify: "path: what is wrong".
};

// Thread safe. Get and Put never fail a run: the first fault is logged as a warning, and the cache
// then does what it still can.
class Cache {
 public:
  explicit Cache(const Options& options = {}, LogSink log = {});

  // The value stored under `key`. An error is a miss, and its message says why.
  absl::StatusOr<std::string> Get(absl::string_view key);

  // Whether there is a file for `key`. It is not read, so Get may yet find it damaged.
  bool Has(absl::string_view key) const;

  // Stores or replaces an entry, and evicts the least recently used if that passes a bound.
  void Put(absl::string_view key, absl::string_view value);

  Usage bounds() const { return bounds_; }

  // Upkeep, which does report faults. A folder that does not exist is an empty cache.
  absl::StatusOr<Report> Stats() const;
  absl::StatusOr<Report> Verify() const;
  // These two return what they removed. Prune takes damaged entries, and those beyond the bounds.
  absl::StatusOr<Usage> Prune() const;
  absl::StatusOr<Usage> Clear() const;

 private:
  absl::Status Store(absl::string_view key, absl::string_view value);
  void WarnOnce(const absl::Status& fault);

  LogSink log_;
  std::string directory_;  // Absolute, or empty if there is none.
  Usage bounds_;
  std::atomic<bool> warned_ = false;
  std::atomic<bool> swept_ = false;
  std::atomic<bool> locked_out_ = false;
};

}  // namespace shapevm::cache
