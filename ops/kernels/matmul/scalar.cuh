// A matmul on the ordinary cores, for every type. Each thread sums a square of the result.
#pragma once

#include "ops/kernels/matmul/epilogue.cuh"

// A thread's rows come in runs of four, half a tile apart, and so do its columns. A warp then reads
// shared memory in 16-byte words without conflict.
template <typename Kernel>
class ScalarMatmul {
 public:
  DEVICE ScalarMatmul(const Kernel& kernel, Index block)
      : kernel_(kernel), tile_(TileOrigin(kernel, block)) {}

  DEVICE void Run() {
    Stage(&stages)[2] = SharedAs<Kernel, Stage[2]>();
    Fetch(0);
    for (Index inner = 0, turn = 0; inner < kernel_.inner; inner += kInner, turn ^= 1) {
      Deposit<CoverA>(a_, stages[turn].a);
      Deposit<CoverB>(b_, stages[turn].b);
      SyncBlock();
      if (inner + kInner < kernel_.inner) Fetch(inner + kInner);
      Multiply(stages[turn]);
    }
    Store();
  }

 private:
  using Sum = typename Kernel::Sum;
  using Run4 = Vector<Sum, 4>;
  static constexpr int kInner = Kernel::kTileInner;
  static constexpr int kRuns = Kernel::kRuns;
  static constexpr int kRowThreads = Kernel::kTileRows / (4 * kRuns);
  static constexpr int kColumnThreads = Kernel::kTileColumns / (4 * kRuns);
  using CoverA = Cover<typename Kernel::A, Kernel::kTileRows, kInner, Kernel::kThreads>;
  using CoverB = Cover<typename Kernel::B, Kernel::kTileColumns, kInner, Kernel::kThreads>;

  // One more run in each line spreads transposing stores over the banks.
  struct Stage {
    Run4 a[kInner][Kernel::kTileRows / 4 + 1];
    Run4 b[kInner][Kernel::kTileColumns / 4 + 1];
  };

  // A warp is 4 threads high and 8 wide.
  static DEVICE int RowRun(int run) {
    return run * kRowThreads + Warp() / (kColumnThreads / 8) * 4 + Lane() / 8;
  }
  static DEVICE int ColumnRun(int run) {
    return run * kColumnThreads + Warp() % (kColumnThreads / 8) * 8 + Lane() % 8;
  }

  DEVICE void Fetch(Index inner) {
#pragma unroll
    for (int i = 0; i < CoverA::kLoads; ++i)
      a_[i] = CoverA(i).Load(kernel_, {tile_.batch, tile_.row, inner});
#pragma unroll
    for (int i = 0; i < CoverB::kLoads; ++i)
      b_[i] = CoverB(i).Load(kernel_, {tile_.batch, tile_.column, inner});
  }

  template <typename Cover, typename Lines>
  static DEVICE void Deposit(const typename Cover::Values* fetched, Lines& lines) {
#pragma unroll
    for (int i = 0; i < Cover::kLoads; ++i) {
      const Cover at(i);
#pragma unroll
      for (int j = 0; j < Cover::kVector; ++j) {
        Sum* line = lines[at.inner + (Cover::kAlongInner ? j : 0)][0].items;
        line[at.outer + (Cover::kAlongInner ? 0 : j)] = Cast<Sum>(fetched[i][j]);
      }
    }
  }

  DEVICE void Multiply(const Stage& stage) {
#pragma unroll
    for (int inner = 0; inner < kInner; ++inner) {
      Run4 a[kRuns];
      Run4 b[kRuns];
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        a[run] = stage.a[inner][RowRun(run)];
        b[run] = stage.b[inner][ColumnRun(run)];
      }
#pragma unroll
      for (int i = 0; i < 4 * kRuns; ++i) {
#pragma unroll
        for (int j = 0; j < 4 * kRuns; ++j) {
          sums_[i][j] = MultiplyAdd(a[i / 4][i % 4], b[j / 4][j % 4], sums_[i][j]);
        }
      }
    }
  }

  DEVICE void Store() const {
#pragma unroll
    for (int i = 0; i < 4 * kRuns; ++i) {
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        const Origin at = tile_.Moved(RowRun(i / 4) * 4 + i % 4, ColumnRun(run) * 4);
        const Sum* sums = &sums_[i][4 * run];
        RunStore<Kernel, 4> store;
        store.Fetch(kernel_, at);
        store.Store(kernel_, at, Run4{sums[0], sums[1], sums[2], sums[3]});
      }
    }
  }

  const Kernel& kernel_;
  const Origin tile_;
  typename CoverA::Values a_[CoverA::kLoads];  // The next step's operands, on their way.
  typename CoverB::Values b_[CoverB::kLoads];
  Sum sums_[4 * kRuns][4 * kRuns] = {};
};

template <typename Kernel>
DEVICE void MatmulScalar(const Kernel& kernel, Index block) {
  ScalarMatmul<Kernel>(kernel, block).Run();
}
