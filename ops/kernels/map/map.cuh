// Computes and stores each element on its own.
#pragma once

#include "ops/kernels/prelude.cuh"

template <typename Kernel>
DEVICE void Map(const Kernel& kernel, Index block) {
  constexpr int kVector = Kernel::kVector;
  constexpr int kStride = Kernel::kThreads * kVector;
  const Index first = block * (kStride * Kernel::kChunks) + Thread() * kVector;

  // The loops below would give the same, but take longer to compile, even for one step.
  if constexpr (Kernel::kChunks == 1) {
    if (first >= kernel.columns) return;
    Vector<typename Kernel::Value, kVector> values;
    kernel.Load(first, values);
    kernel.Store(first, values);
  } else {
    // A chunk past the end repeats the last one. With no branch between them, all loads overlap.
    Vector<typename Kernel::Value, kVector> values[Kernel::kChunks];
#pragma unroll
    for (int chunk = 0; chunk < Kernel::kChunks; ++chunk) {
      kernel.Load(Min<Index>(first + chunk * kStride, kernel.columns - kVector), values[chunk]);
    }
#pragma unroll
    for (int chunk = 0; chunk < Kernel::kChunks; ++chunk) {
      const Index column = first + chunk * kStride;
      if (column < kernel.columns) kernel.Store(column, values[chunk]);
    }
  }
}
