// A function of the caller's context, and the check of a launch against it.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "jit/driver/driver.h"
#include "jit/launch/gate.h"

namespace shapevm::jit {

// A launch of a kernel that is not ours.
struct ForeignLaunch {
  Geometry geometry;         // Its own `cluster` and `argument_bytes` do not count.
  Dim3 cluster = {0, 0, 0};  // In blocks, or all 0 to leave that to the kernel.
  bool cooperative = false;
  bool independent_threads = false;  // So that a block may be split.

  bool has_cluster() const { return cluster != Dim3{}; }
};

// The ID of the calling thread's context, which no later context gets. Fails if there is none.
absl::StatusOr<uint64_t> CurrentContextId(const Driver& driver);

// Immutable. It belongs to the context that was current when it was made, and needs that one.
class ForeignFunction {
 public:
  static absl::StatusOr<ForeignFunction> Inspect(const Driver& driver, CUfunction handle);

  // The same, after letting it have all the shared memory that the device can give.
  static absl::StatusOr<ForeignFunction> Adopt(const Driver& driver, CUfunction handle);

  const Target& device() const { return device_; }
  int64_t max_threads() const { return max_threads_; }

  // In these, `target` is the device, perhaps with lower limits. An excess is kOverLimit.

  absl::Status CheckBlock(const Geometry& geometry, const Target& target) const;

  // Whether the driver takes the launch as it stands.
  absl::Status Check(const ForeignLaunch& launch, const Target& target) const;

  // Checks it, and queues it.
  absl::Status Launch(const ForeignLaunch& launch, const Target& target, void* const* arguments,
                      CUstream stream) const;

 private:
  ForeignFunction(const Driver& driver, CUfunction handle) : driver_(&driver), handle_(handle) {}

  absl::Status CheckSharedMemory(const Geometry& geometry, const Target& target) const;
  absl::Status CheckCluster(const ForeignLaunch& launch) const;
  absl::Status CheckResidency(const Geometry& geometry) const;

  const Driver* driver_;
  CUfunction handle_;
  Target device_;
  int64_t max_threads_ = 0;
  int64_t static_shared_bytes_ = 0;
  int64_t max_dynamic_shared_bytes_ = 0;
  int64_t max_cluster_ = 1;
  Dim3 fixed_cluster_ = {0, 0, 0};  // From __cluster_dims__.
  bool needs_cluster_ = false;
};

}  // namespace shapevm::jit
