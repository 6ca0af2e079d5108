// A matmul on tensor cores through mma.sync, for halves and tf32, behind a multistage pipeline.
#pragma once

#include "ops/kernels/matmul/epilogue.cuh"
#include "ops/kernels/matmul/shared_tile.cuh"

template <typename Kernel>
class WarpMatmul {
 public:
  DEVICE WarpMatmul(const Kernel& kernel, Index block)
      : kernel_(kernel), tile_(TileOrigin(kernel, block)) {}

  DEVICE void Run() {
    Stage(&stages)[kStages] = SharedAs<Kernel, Stage[kStages]>();
    const Index steps = Quotient(kernel_.inner + kInner - 1, kInner);
    // The first kStages - 1 steps only start loads.
#pragma unroll 1
    for (Index step = 1 - kStages; step < steps; ++step) {
      if (step >= 0) {
        CpAsyncWait<kStages - 2>();
        SyncBlock();
      }
      const Index ahead = step + kStages - 1;
      if (ahead < steps) {
        Stage& stage = stages[Modulo(ahead, kStages)];
        stage.a.template Fill<Kernel::kThreads>(kernel_, {tile_.batch, tile_.row, ahead * kInner});
        stage.b.template Fill<Kernel::kThreads>(kernel_,
                                                {tile_.batch, tile_.column, ahead * kInner});
      }
      CpAsyncCommit();
      if (step >= 0) Multiply(stages[Modulo(step, kStages)]);
    }
#pragma unroll
    for (int i = 0; i < kRowSteps; ++i) {
      StoreFragments<B::kPermuted>(kernel_, tile_.Moved(FirstRow() + 16 * i, FirstColumn()),
                                   accumulator_[i]);
    }
  }

 private:
  using A = typename Kernel::A;
  using B = typename Kernel::B;
  static constexpr int kStages = Kernel::kStages;
  static constexpr int kInner = Kernel::kTileInner;
  static constexpr int kColumnWarps = Kernel::kTileColumns / Kernel::kWarpColumns;
  static constexpr int kRowSteps = Kernel::kWarpRows / 16;

  struct Stage {
    SharedTile<A, Kernel::kTileRows, kInner> a;
    SharedTile<B, Kernel::kTileColumns, kInner> b;
  };

  static DEVICE int FirstRow() { return Warp() / kColumnWarps * Kernel::kWarpRows; }
  static DEVICE int FirstColumn() { return Warp() % kColumnWarps * Kernel::kWarpColumns; }

  DEVICE void Multiply(Stage& stage) {
#pragma unroll
    for (int inner = 0; inner < kInner; inner += kInner / 4) {
      u32 a[kRowSteps][4];
#pragma unroll
      for (int i = 0; i < kRowSteps; ++i) stage.a.LoadFragment(a[i], FirstRow() + 16 * i, inner);
      MultiplyByTile<kRowSteps>(accumulator_, a, stage.b, FirstColumn(), inner);
    }
  }

  const Kernel& kernel_;
  const Origin tile_;
  f32 accumulator_[kRowSteps][Kernel::kWarpColumns / 8][4] = {};
};

template <typename Kernel>
DEVICE void MatmulMma(const Kernel& kernel, Index block) {
  WarpMatmul<Kernel>(kernel, block).Run();
}
