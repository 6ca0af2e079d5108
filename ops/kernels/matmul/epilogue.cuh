// Hands a product's sums to its Store hook, as runs of neighboring columns.
#pragma once

#include "ops/kernels/matmul/operand.cuh"

// Where a tile of the result, or a part of one, starts.
struct Origin {
  Index batch;
  Index row;
  Index column;

  DEVICE Origin Moved(int rows, int columns) const { return {batch, row + rows, column + columns}; }
};

template <typename Kernel>
DEVICE Origin TileOrigin(const Kernel& kernel, Index number) {
  const Index tiles = kernel.row_tiles * kernel.column_tiles;
  const Banded tile(Modulo(number, tiles), kernel.row_tiles, kernel.column_tiles);
  return {Quotient(number, tiles), tile.row * Kernel::kTileRows,
          tile.column * Kernel::kTileColumns};
}

// One run's way out. Fetch starts the loads of a bias or a residual, which Store then finds at
// hand.
template <typename Kernel, int kLength>
class RunStore {
 public:
  DEVICE void Fetch(const Kernel& kernel, const Origin& at) {
#pragma unroll
    for (int i = 0; i < kLength / kSums; ++i) {
      const Index row = HasWholeRows(kernel) ? at.row : Min<Index>(at.row, kernel.rows - 1);
      Index column = at.column + i * kSums;
      if (!HasWholeColumns(kernel)) column = Min<Index>(column, kernel.columns - kSums);
      kernel.Fetch(at.batch, row, Quotient(column, Kernel::kSumsPerColumn), carried_[i]);
    }
  }

  template <typename Sum>
  DEVICE void Store(const Kernel& kernel, const Origin& at, const Vector<Sum, kLength>& run) {
#pragma unroll
    for (int i = 0; i < kLength / kSums; ++i) {
      Vector<Sum, kSums> values;
#pragma unroll
      for (int j = 0; j < kSums; ++j) values[j] = run[i * kSums + j];
      const Index column = at.column + i * kSums;
      if ((HasWholeRows(kernel) || at.row < kernel.rows) &&
          (HasWholeColumns(kernel) || column < kernel.columns)) {
        kernel.Store(at.batch, at.row, Quotient(column, Kernel::kSumsPerColumn), values,
                     carried_[i]);
      }
    }
  }

 private:
  static constexpr int kSums = Kernel::kStoreVector * Kernel::kSumsPerColumn;

  static DEVICE bool HasWholeRows(const Kernel& kernel) {
    return kernel.rows % Kernel::kTileRows == 0;
  }
  static DEVICE bool HasWholeColumns(const Kernel& kernel) {
    return kernel.columns % Kernel::kTileColumns == 0;
  }

  typename Kernel::Carried carried_[kLength / kSums];
};

// Tensor cores leave a warp's 16 rows in fragments of 8 columns. Each thread's share of them makes
// runs of 8 columns: for every 32 columns, one in its upper row and one 8 rows below.
constexpr int kRunLength = 8;
using SumRun = Vector<f32, kRunLength>;

DEVICE Origin RunOrigin(const Origin& warp, int run) {
  return warp.Moved(Lane() / 4 + run % 2 * 8, Lane() % 4 * kRunLength + run / 2 * 32);
}

// Unless the right operand was interleaved, the four threads of a row trade their pairs.
template <bool kInterleaved, int kFragments>
DEVICE SumRun TakeRun(const f32 (&fragments)[kFragments][4], int run) {
  SumRun sums;
#pragma unroll
  for (int i = 0; i < kRunLength; ++i)
    sums[i] = fragments[run / 2 * 4 + i / 2][run % 2 * 2 + i % 2];
#pragma unroll
  for (int lanes = 1; !kInterleaved && lanes < 4; lanes *= 2) {
    const bool upper = (Lane() & lanes) != 0;
#pragma unroll
    for (int i = 0; i < kRunLength; ++i) {
      if ((i & 2 * lanes) != 0) continue;
      const f32 traded = ShuffleXor(upper ? sums[i] : sums[i + 2 * lanes], lanes);
      sums[i] = upper ? traded : sums[i];
      sums[i + 2 * lanes] = upper ? sums[i + 2 * lanes] : traded;
    }
  }
  return sums;
}

// Stores a warp's 16 rows, with the fetches of kAhead runs under way. `owns` picks the runs.
template <typename Kernel, int kRuns, int kAhead>
class Epilogue {
 public:
  DEVICE Epilogue(const Kernel& kernel, const Origin& warp) : kernel_(kernel), warp_(warp) {}

  template <typename Owns>
  DEVICE void Begin(Owns owns) {
#pragma unroll
    for (int run = 0; run < kAhead; ++run) Fetch(run, owns);
  }

  template <typename Owns, typename Take>
  DEVICE void Finish(Owns owns, Take take) {
    // Two at a time, since the two runs of a column share their bias.
#pragma unroll
    for (int pair = 0; pair < kRuns; pair += 2) {
#pragma unroll
      for (int run = pair; run < pair + 2; ++run) {
        if (owns(run)) stores_[run % kAhead].Store(kernel_, RunOrigin(warp_, run), take(run));
      }
#pragma unroll
      for (int run = pair + kAhead; run < pair + kAhead + 2; ++run) Fetch(run, owns);
    }
  }

 private:
  template <typename Owns>
  DEVICE void Fetch(int run, Owns owns) {
    if (run < kRuns && owns(run)) stores_[run % kAhead].Fetch(kernel_, RunOrigin(warp_, run));
  }

  const Kernel& kernel_;
  const Origin warp_;
  RunStore<Kernel, kRunLength> stores_[kAhead];
};

template <bool kInterleaved, typename Kernel, int kFragments>
DEVICE void StoreFragments(const Kernel& kernel, const Origin& warp,
                           const f32 (&fragments)[kFragments][4]) {
  constexpr int kRuns = kFragments / 2;
  const auto owns = [](int) { return true; };
  constexpr int kAhead = kRuns < 4 ? kRuns : 4;
  Epilogue<Kernel, kRuns, kAhead> epilogue(kernel, warp);
  epilogue.Begin(owns);
  epilogue.Finish(owns, [&](int run) { return TakeRun<kInterleaved>(fragments, run); });
}
