// Runs regions on a device, and keeps their executables for the next time.
#pragma once

#include <cstdint>
#include <memory>

#include "base/lru.h"
#include "ops/ir/device.h"

namespace shapevm {

struct RunOptions {
  // Of the function that the region comes from. They are varying once it has had an executable
  // prepared, and for a region of no function.
  Shapes* shapes = nullptr;
  Interrupt interrupt;
};

// One for each device, which must outlive it.
class ExecutableCache {
 public:
  // An executable has at most one CUDA graph, so these bound the graphs too.
  static constexpr int64_t kMaxExecutables = 256;
  static constexpr int64_t kMaxSteps = 1 << 14;

  explicit ExecutableCache(Device& device);
  ExecutableCache(const ExecutableCache&) = delete;
  ExecutableCache& operator=(const ExecutableCache&) = delete;
  ~ExecutableCache() { device_.OnOutOfMemory(nullptr); }

  // Starts the region. The tensors are as in Device::Prepare.
  absl::Status Run(const std::shared_ptr<const Region>& region, Tensors inputs, Tensors outputs,
                   const RunOptions& options = {});

 private:
  struct Entry {
    std::shared_ptr<const Region> region;
    std::unique_ptr<Executable> executable;
  };

  Device& device_;
  Lru<Entry> entries_{kMaxExecutables, kMaxSteps};
  bool preparing_ = false;
};

}  // namespace shapevm
