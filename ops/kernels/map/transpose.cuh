// A map whose loads run along the rows and whose stores run along the columns.
#pragma once

#include "ops/kernels/prelude.cuh"

template <typename Kernel>
DEVICE void Transpose(const Kernel& kernel, Index block) {
  using Value = typename Kernel::Value;
  constexpr int kTile = Kernel::kTile;
  constexpr int kLoadVector = Kernel::kLoadVector;
  constexpr int kStoreVector = Kernel::kStoreVector;
  constexpr int kLoads = kTile * kTile / (Kernel::kThreads * kLoadVector);
  constexpr int kStores = kTile * kTile / (Kernel::kThreads * kStoreVector);

  // The padding spreads a column of the tile over all banks.
  auto& tile =
      SharedAs<Kernel, Value[kTile][kTile + (sizeof(Value) < 4 ? 4 / sizeof(Value) : 1)]>();

  const Index first_column = Modulo(block, kernel.column_tiles) * kTile;
  const Index strip = Quotient(block, kernel.column_tiles);
  const Index first_row = Modulo(strip, kernel.row_tiles) * kTile;
  const Index batch = Quotient(strip, kernel.row_tiles);

  Vector<Value, kLoadVector> loaded[kLoads];
#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
    const u32 at = (i * Kernel::kThreads + threadIdx.x) * kLoadVector;
    kernel.Load(batch, Min<Index>(first_row + at % kTile, kernel.rows - kLoadVector),
                Min<Index>(first_column + at / kTile, kernel.columns - 1), loaded[i]);
  }
#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
    const u32 at = (i * Kernel::kThreads + threadIdx.x) * kLoadVector;
#pragma unroll
    for (int j = 0; j < kLoadVector; ++j) tile[at / kTile][at % kTile + j] = loaded[i][j];
  }
  SyncBlock();

#pragma unroll
  for (int i = 0; i < kStores; ++i) {
    const u32 at = (i * Kernel::kThreads + threadIdx.x) * kStoreVector;
    Vector<Value, kStoreVector> values;
#pragma unroll
    for (int j = 0; j < kStoreVector; ++j) values[j] = tile[at % kTile + j][at / kTile];
    const Index row = first_row + at / kTile;
    const Index column = first_column + at % kTile;
    if (row < kernel.rows && column < kernel.columns) kernel.Store(batch, row, column, values);
  }
}
