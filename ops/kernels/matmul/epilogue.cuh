// The epilogue hands the accumulator to the Store hook in *segments*: neighboring sums of a row.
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
  const Rasterized tile(Modulo(number, tiles), kernel.row_tiles, kernel.column_tiles);
  return {Quotient(number, tiles), tile.row * Kernel::kTileRows,
          tile.column * Kernel::kTileColumns};
}

// Stores one segment. Fetch starts the loads of a bias or a residual ahead of time.
template <typename Kernel, int kLength>
class SegmentStore {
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
  DEVICE void Store(const Kernel& kernel, const Origin& at, const Vector<Sum, kLength>& segment) {
#pragma unroll
    for (int i = 0; i < kLength / kSums; ++i) {
      Vector<Sum, kSums> values;
#pragma unroll
      for (int j = 0; j < kSums; ++j) values[j] = segment[i * kSums + j];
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
// segments of 8 columns: for every 32 columns, one in its upper row and one 8 rows below.
constexpr int kSegmentLength = 8;
using Segment = Vector<f32, kSegmentLength>;

DEVICE Origin SegmentOrigin(const Origin& warp, int segment) {
  return warp.Moved(Quad() + segment % 2 * 8, QuadLane() * kSegmentLength + segment / 2 * 32);
}

// Unless the right operand was permuted, the four threads of a row trade their pairs.
template <bool kPermuted, int kFragments>
DEVICE Segment TakeSegment(const f32 (&fragments)[kFragments][4], int segment) {
  Segment sums;
#pragma unroll
  for (int i = 0; i < kSegmentLength; ++i)
    sums[i] = fragments[segment / 2 * 4 + i / 2][segment % 2 * 2 + i % 2];
#pragma unroll
  for (int lanes = 1; !kPermuted && lanes < 4; lanes *= 2) {
    const bool upper = (Lane() & lanes) != 0;
#pragma unroll
    for (int i = 0; i < kSegmentLength; ++i) {
      if ((i & 2 * lanes) != 0) continue;
      const f32 traded = ShuffleXor(upper ? sums[i] : sums[i + 2 * lanes], lanes);
      sums[i] = upper ? traded : sums[i];
      sums[i + 2 * lanes] = upper ? sums[i + 2 * lanes] : traded;
    }
  }
  return sums;
}

// Stores a warp's 16 rows, with kAhead fetches under way. `owns` picks the segments.
template <typename Kernel, int kSegments, int kAhead>
class Epilogue {
 public:
  DEVICE Epilogue(const Kernel& kernel, const Origin& warp) : kernel_(kernel), warp_(warp) {}

  template <typename Owns>
  DEVICE void Begin(Owns owns) {
#pragma unroll
    for (int segment = 0; segment < kAhead; ++segment) Fetch(segment, owns);
  }

  template <typename Owns, typename Take>
  DEVICE void Finish(Owns owns, Take take) {
    // Two at a time, since the two segments of a column share their bias.
#pragma unroll
    for (int pair = 0; pair < kSegments; pair += 2) {
#pragma unroll
      for (int i = pair; i < pair + 2; ++i) {
        if (owns(i)) stores_[i % kAhead].Store(kernel_, SegmentOrigin(warp_, i), take(i));
      }
#pragma unroll
      for (int i = pair + kAhead; i < pair + kAhead + 2; ++i) Fetch(i, owns);
    }
  }

 private:
  template <typename Owns>
  DEVICE void Fetch(int segment, Owns owns) {
    if (segment < kSegments && owns(segment))
      stores_[segment % kAhead].Fetch(kernel_, SegmentOrigin(warp_, segment));
  }

  const Kernel& kernel_;
  const Origin warp_;
  SegmentStore<Kernel, kSegmentLength> stores_[kAhead];
};

template <bool kPermuted, typename Kernel, int kFragments>
DEVICE void StoreFragments(const Kernel& kernel, const Origin& warp,
                           const f32 (&fragments)[kFragments][4]) {
  constexpr int kSegments = kFragments / 2;
  const auto owns = [](int) { return true; };
  constexpr int kAhead = kSegments < 4 ? kSegments : 4;
  Epilogue<Kernel, kSegments, kAhead> epilogue(kernel, warp);
  epilogue.Begin(owns);
  epilogue.Finish(owns, [&](int segment) { return TakeSegment<kPermuted>(fragments, segment); });
}
