// Finds kernels in memory, then in the disk cache, and compiles the rest.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "base/log.h"
#include "cache/cache.h"
#include "jit/kernel.h"
#include "jit/source.h"

namespace shapevm::jit {

struct KernelTableOptions {
  cache::Options cache;
  std::string nvrtc_library;   // Empty: SHAPEVM_NVRTC_LIBRARY, or else a search.
  std::string dump_directory;  // Receives each kernel's source. Empty: SHAPEVM_DUMP_DIR, or none.
  int compile_threads = 0;     // 0: the process's CPU quota.
  LogSink log;                 // Called by one thread at a time, as is the next.

  // Hears of each compile as it ends.
  std::function<void(const std::string& kernel, double milliseconds)> on_compile;
};

struct KernelStats {
  int64_t compiled = 0;
  int64_t cache_hits = 0;  // On disk.
  double compile_ms = 0;   // Summed over kernels, so parallel compiles count more than once.
};

// Thread safe. It keeps every kernel that it has returned, and has no thread between calls.
class KernelTable {
 public:
  explicit KernelTable(std::shared_ptr<const Context> context, KernelTableOptions options = {});
  ~KernelTable();

  // One kernel for each source. Misses compile in parallel, and callers that want the same kernel
  // share one compile. A failure is not remembered.
  absl::StatusOr<std::vector<std::shared_ptr<const Kernel>>> Resolve(
      absl::Span<const KernelSource> sources);

  KernelStats stats() const;

 private:
  class State;

  std::unique_ptr<State> state_;
};

}  // namespace shapevm::jit
