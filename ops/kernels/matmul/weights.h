// The host's side of weights.cuh and shared_sums.cuh.
#pragma once

#include "ops/kernels/matmul/tiling.h"

namespace shapevm {

inline constexpr int kSliceColumns = 16;

// The weights that fill one widest load. A step has four such vectors.
int WeightVector(const Job& job, const family::Matmul& matmul);

// Whether the weights are read from constants alone.
bool HasConstantWeights(const Job& job, const family::Matmul& matmul);

void AddWeights(Emitter& emitter, const Product& product, int vector);

// What a block of `threads` threads leaves in shared memory, and the blocks that join it.
struct SharedSums {
  int threads;
  int parts;
  int rows;
  int columns;
  int splits;

  int64_t Bytes(DType type) const {
    return int64_t{parts} * rows * (columns + 4) * SizeOf(ComputeType(type));
  }
};

void AddSharedSums(Emitter& emitter, const Product& product, const SharedSums& sums);

}  // namespace shapevm
