// A matmul on the CUDA cores (SIMT), for every type. Each thread sums a square of the result.
#pragma once

#include "ops/kernels/matmul/epilogue.cuh"

// A thread's rows come in segments of four, half a tile apart, and so do its columns. A warp then
// reads shared memory in 16-byte words without conflict.
template <typename Kernel>
class ScalarMatmul {
 public:
  DEVICE ScalarMatmul(const Kernel& kernel, Index block)
      : kernel_(kernel), tile_(TileOrigin(kernel, block)) {}

  DEVICE void Run() {
    Stage(&stages)[2] = SharedAs<Kernel, Stage[2]>();
    Fetch(0);
    for (Index inner = 0, turn = 0; inner < kernel_.inner; inner += kInner, turn ^= 1) {
      StoreShared<MapA>(a_, stages[turn].a);
      StoreShared<MapB>(b_, stages[turn].b);
      SyncBlock();
      if (inner + kInner < kernel_.inner) Fetch(inner + kInner);
      Multiply(stages[turn]);
    }
    Store();
  }

 private:
  using Sum = typename Kernel::Sum;
  using Segment4 = Vector<Sum, 4>;
  static constexpr int kInner = Kernel::kTileInner;
  static constexpr int kSegments = Kernel::kSegments;
  static constexpr int kRowThreads = Kernel::kTileRows / (4 * kSegments);
  static constexpr int kColumnThreads = Kernel::kTileColumns / (4 * kSegments);
  using MapA = ThreadMap<typename Kernel::A, Kernel::kTileRows, kInner, Kernel::kThreads>;
  using MapB = ThreadMap<typename Kernel::B, Kernel::kTileColumns, kInner, Kernel::kThreads>;

  // One more segment of padding spreads transposing stores over the banks.
  struct Stage {
    Segment4 a[kInner][Kernel::kTileRows / 4 + 1];
    Segment4 b[kInner][Kernel::kTileColumns / 4 + 1];
  };

  // A warp is 4 threads high and 8 wide.
  static DEVICE int RowSegment(int segment) {
    return segment * kRowThreads + Warp() / (kColumnThreads / 8) * 4 + Lane() / 8;
  }
  static DEVICE int ColumnSegment(int segment) {
    return segment * kColumnThreads + Warp() % (kColumnThreads / 8) * 8 + Lane() % 8;
  }

  DEVICE void Fetch(Index inner) {
#pragma unroll
    for (int i = 0; i < MapA::kLoads; ++i)
      a_[i] = MapA(i).Load(kernel_, {tile_.batch, tile_.row, inner});
#pragma unroll
    for (int i = 0; i < MapB::kLoads; ++i)
      b_[i] = MapB(i).Load(kernel_, {tile_.batch, tile_.column, inner});
  }

  template <typename ThreadMap, typename Tile>
  static DEVICE void StoreShared(const typename ThreadMap::Values* fetched, Tile& tile) {
#pragma unroll
    for (int i = 0; i < ThreadMap::kLoads; ++i) {
      const ThreadMap at(i);
#pragma unroll
      for (int j = 0; j < ThreadMap::kVector; ++j) {
        Sum* slice = tile[at.inner + (ThreadMap::kAlongInner ? j : 0)][0].items;
        slice[at.outer + (ThreadMap::kAlongInner ? 0 : j)] = Cast<Sum>(fetched[i][j]);
      }
    }
  }

  DEVICE void Multiply(const Stage& stage) {
#pragma unroll
    for (int inner = 0; inner < kInner; ++inner) {
      Segment4 a[kSegments];
      Segment4 b[kSegments];
#pragma unroll
      for (int segment = 0; segment < kSegments; ++segment) {
        a[segment] = stage.a[inner][RowSegment(segment)];
        b[segment] = stage.b[inner][ColumnSegment(segment)];
      }
#pragma unroll
      for (int i = 0; i < 4 * kSegments; ++i) {
#pragma unroll
        for (int j = 0; j < 4 * kSegments; ++j) {
          accumulator_[i][j] = MultiplyAdd(a[i / 4][i % 4], b[j / 4][j % 4], accumulator_[i][j]);
        }
      }
    }
  }

  DEVICE void Store() const {
#pragma unroll
    for (int i = 0; i < 4 * kSegments; ++i) {
#pragma unroll
      for (int segment = 0; segment < kSegments; ++segment) {
        const Origin at = tile_.Moved(RowSegment(i / 4) * 4 + i % 4, ColumnSegment(segment) * 4);
        const Sum* sums = &accumulator_[i][4 * segment];
        SegmentStore<Kernel, 4> store;
        store.Fetch(kernel_, at);
        store.Store(kernel_, at, Segment4{sums[0], sums[1], sums[2], sums[3]});
      }
    }
  }

  const Kernel& kernel_;
  const Origin tile_;
  typename MapA::Values a_[MapA::kLoads];  // The next step's operands, on their way.
  typename MapB::Values b_[MapB::kLoads];
  Sum accumulator_[4 * kSegments][4 * kSegments] = {};
};

template <typename Kernel>
DEVICE void MatmulScalar(const Kernel& kernel, Index block) {
  ScalarMatmul<Kernel>(kernel, block).Run();
}
