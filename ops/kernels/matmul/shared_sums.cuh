// The epilogue of a matmul whose weights are the left operand, so that its sums come transposed.
//
// They pass through shared memory. There the kParts parts of a block, and those of the kSplits
// blocks of its cluster, are added in a fixed order.
#pragma once

#include "ops/kernels/matmul/weights.cuh"

template <typename Kernel, int kParts>
class SharedSums {
 public:
  using Sum = typename Kernel::Sum;
  static constexpr int kRows = Kernel::kTileRows;

  // The padding puts a fragment's sums into different banks.
  struct alignas(16) Parts {
    Sum sums[kParts][kRows][Kernel::kTileColumns + 4];
  };

  DEVICE SharedSums(const Kernel& kernel, const Origin& tile, int split, Parts& parts)
      : kernel_(kernel),
        tile_(tile),
        first_((Warp() * kSplits + split) * kWarpSize + Lane()),
        parts_(parts) {}

  // Starts the loads of a bias or a residual, if they are few.
  DEVICE void Begin() {
    if constexpr (kTurns == 1) Fetch(0);
  }

  DEVICE void Leave(int part, int row, int column, Sum sum) const {
    if (kRows % 8 == 0 || row < kRows) parts_.sums[part][row][column] = sum;
  }

  // A warp's sums of 16 columns, in fragments of 8 rows.
  template <int kFragments>
  DEVICE void LeaveFragments(int part, int column, const Sum (&fragments)[kFragments][4]) const {
#pragma unroll
    for (int i = 0; i < 4 * kFragments; ++i) {
      Leave(part, i / 4 * 8 + 2 * QuadLane() + i % 2, column + Quad() + i % 4 / 2 * 8,
            fragments[i / 4][i % 4]);
    }
  }

  DEVICE void Finish() {
    if constexpr (kSplits == 1) {
      SyncBlock();
    } else {
      SyncWarp();
      ClusterArrive();
      ClusterWait();
    }
#pragma unroll 1
    for (int first = 0; first < kTurns; first += kAhead) {
      if constexpr (kTurns > 1) Fetch(first);
#pragma unroll
      for (int i = 0; i < kAhead; ++i) {
        const int segment = first_ + (first + i) * kThreads;
        if (segment < kSegments) stores_[i].Store(kernel_, OriginOf(segment), Join(segment));
      }
    }
    if constexpr (kSplits > 1) {  // Peers may still be reading our sums.
      SyncWarp();
      ClusterArrive();
      ClusterWait();
    }
  }

 private:
  static constexpr int kSplits = Kernel::kSplits;
  static constexpr int kThreads = Kernel::kThreads * kSplits;
  static constexpr int kLength = Kernel::kSegmentLength;
  static constexpr int kSegmentsPerRow = Kernel::kTileColumns / kLength;
  static constexpr int kSegments = kRows * kSegmentsPerRow;
  static constexpr int kTurns = (kSegments + kThreads - 1) / kThreads;
  static constexpr int kAhead = kTurns < 4 ? kTurns : 4;
  using Segment = Vector<Sum, kLength>;

  DEVICE Origin OriginOf(u32 segment) const {
    return tile_.Moved(segment / kSegmentsPerRow, segment % kSegmentsPerRow * kLength);
  }

  DEVICE void Fetch(int first) {
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      const int segment = first_ + (first + i) * kThreads;
      if (segment < kSegments) stores_[i].Fetch(kernel_, OriginOf(segment));
    }
  }

  DEVICE Segment Join(u32 segment) const {
    Segment total;
#pragma unroll
    for (int split = 0; split < kSplits; ++split) {
      const Parts* parts = &parts_;
      if constexpr (kSplits > 1) parts = MapSharedRank(&parts_, split);
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        const Sum* row = parts->sums[part][segment / kSegmentsPerRow];
        const Segment sums = reinterpret_cast<const Segment*>(row)[segment % kSegmentsPerRow];
#pragma unroll
        for (int i = 0; i < kLength; ++i)
          total[i] = split + part == 0 ? sums[i] : Add(total[i], sums[i]);
      }
    }
    return total;
  }

  const Kernel& kernel_;
  const Origin tile_;
  const int first_;  // Of this thread's segments.
  Parts& parts_;
  SegmentStore<Kernel, kLength> stores_[kAhead];
};
