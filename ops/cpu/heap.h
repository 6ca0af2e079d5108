// Hands out host memory for tensors, and counts it.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "ops/ir/tensor.h"

namespace shapevm::cpu {

// Its tensors may outlive it, and may be dropped on any thread.
class Heap {
 public:
  // Counts nothing.
  Heap() = default;

  // Holds at most `limit` bytes at a time; 0 sets no limit.
  explicit Heap(int64_t limit);

  // `view` has no offset and no negative stride. The contents are undefined.
  absl::StatusOr<Tensor> Allocate(DType dtype, View view) const;

  int64_t peak_bytes() const;

 private:
  struct Usage;
  struct Block;

  std::shared_ptr<Usage> usage_;
};

}  // namespace shapevm::cpu
