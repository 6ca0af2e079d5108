// The running total of a cache's usage, which spares each write a scan, and the writers' lock.
#pragma once

#include <optional>
#include <utility>

#include "absl/status/statusor.h"
#include "base/descriptor.h"
#include "cache/cache.h"
#include "cache/folder.h"

namespace shapevm::cache {

// Holds the folder's lock while it lives; the kernel frees that of a killed process. Readers take
// no lock. The total may be too high, which only brings the next scan forward.
class Ledger {
 public:
  // Fails with kDeadlineExceeded if the holder seems to be stopped.
  static absl::StatusOr<Ledger> Lock(const Folder& folder);

  Ledger(Ledger&&) = default;
  ~Ledger();

  // Nothing if the ledger is new or damaged.
  std::optional<Usage> Read() const;
  absl::Status Write(Usage usage) const;

 private:
  Ledger(std::string path, Descriptor file) : path_(std::move(path)), file_(std::move(file)) {}

  std::string path_;
  Descriptor file_;
};

}  // namespace shapevm::cache
