// What an executor's random ops carry from one call to the next.
#pragma once

#include <sys/types.h>

#include <cstdint>

#include "absl/status/status.h"
#include "ops/ir/device.h"
#include "ops/ir/tensor.h"

namespace shapevm {

// Regions take this as an input, so that one plan and one set of kernels serve every call.
class Draws {
 public:
  enum Field : uint8_t {
    kSeed,   // For the ops that have none.
    kCount,  // Of the draws before the current call.
    kFields,
  };

  // With a seed of 0, each process takes one from the system.
  explicit Draws(uint64_t seed);
  Draws(const Draws&) = delete;
  Draws& operator=(const Draws&) = delete;

  // Comes before the device runs a region that draws.
  absl::Status Prepare(const Device& device);

  // u64[kFields] on the host. It changes in place.
  const Tensor& tensor() const { return tensor_; }

  uint64_t count() const { return fields()[kCount]; }
  void set_count(uint64_t count) { fields()[kCount] = count; }

 private:
  uint64_t* fields() const { return reinterpret_cast<uint64_t*>(tensor_.data()); }

  Tensor tensor_;
  bool has_fixed_seed_;
  pid_t seeded_process_ = 0;  // A forked child must not repeat its parent's numbers.
};

}  // namespace shapevm
