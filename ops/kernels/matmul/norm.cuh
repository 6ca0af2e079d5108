// The norm before a GEMV of one row. Each block repeats it, which costs less than a launch.
#pragma once

#include "ops/kernels/prelude.cuh"

// For each of a layer norm's two sums, that of each warp.
using NormSums = f32[2][16];

// The row stays in the block's registers from pass to pass, as in a row program.
template <typename Kernel>
class RowNorm {
 public:
  DEVICE explicit RowNorm(const Kernel& kernel) : kernel_(kernel) {}

  // Starts to load the norm's weights, which need no PDL wait.
  DEVICE void Fetch() {
#pragma unroll
    for (int i = 0; i < kChunks; ++i) kernel_.Fetch(Column(i), carried_[i]);
  }

  // Past the row's end, the tile gets zeros.
  template <typename Tile>
  DEVICE void Fill(Tile& tile, NormSums& warp_sums) {
    Sum<0>(warp_sums);
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      Values values;
      kernel_.Load(Column(i), A{}, totals_, carried_[i], values);
      if (Place(i) >= kernel_.inner) values = {};
      if (Place(i) < Tile::kInner) *reinterpret_cast<Values*>(tile.At(0, Place(i))) = values;
    }
  }

 private:
  using A = typename Kernel::A;
  using Values = Vector<typename A::Value, A::kVector>;
  static constexpr int kStride = Kernel::kThreads * A::kVector;
  static constexpr int kChunks = (Kernel::kSpan + kStride - 1) / kStride;

  static DEVICE int Place(int chunk) { return chunk * kStride + Thread() * A::kVector; }

  DEVICE Index Column(int chunk) const {
    return Min<Index>(Place(chunk), kernel_.inner - A::kVector);
  }

  template <int kPass>
  DEVICE void Sum(NormSums& warp_sums) {
    if constexpr (kPass < Kernel::kNormSums) {
      f32 sum = 0;
#pragma unroll
      for (int i = 0; i < kChunks; ++i) {
        Vector<f32, A::kVector> values;
        kernel_.Load(Column(i), Pass<kPass>{}, totals_, carried_[i], values);
#pragma unroll
        for (int j = 1; j < A::kVector; ++j) values[0] += values[j];
        sum += Place(i) < kernel_.inner ? values[0] : 0;
      }
#pragma unroll
      for (int mask = 1; mask < kWarpSize; mask *= 2) sum += ShuffleXor(sum, mask);
      if (Lane() == 0) warp_sums[kPass][Warp()] = sum;
      SyncBlock();

      totals_[kPass] = 0;
#pragma unroll
      for (int warp = 0; warp < Kernel::kThreads / kWarpSize; ++warp)
        totals_[kPass] += warp_sums[kPass][warp];
      Sum<kPass + 1>(warp_sums);
    }
  }

  const Kernel& kernel_;
  f32 totals_[Kernel::kNormSums];
  typename Kernel::NormCarried carried_[kChunks];
};
