// A matmul on tensor cores through mma.sync, for halves and tf32, behind a multistage pipeline.
//
// A step has four *slices* along the inner axis. Each one's fragments are loaded while the slice
// before is multiplied. So a stage is free one slice early, and its next loads start then.
#pragma once

#include "ops/kernels/matmul/epilogue.cuh"
#include "ops/kernels/matmul/shared_tile.cuh"

template <typename Kernel>
class WarpMatmul {
 public:
  DEVICE WarpMatmul(const Kernel& kernel, Index block)
      : kernel_(kernel),
        tile_(TileOrigin(kernel, block)),
        steps_(Quotient(kernel.inner + kInner - 1, kInner)) {}

  DEVICE void Run() {
    Stage* const stages = SharedAs<Kernel, Stage[kStages]>();
#pragma unroll 1
    for (int step = 0; step < kStages; ++step) {
      FillRows(stages[step], step);
      if (step < kStages - 1) FillColumns(stages[step], step);
    }
    AwaitStage();
    LoadSlice(stages[0], 0);

    int stage = 0;
#pragma unroll 1
    for (Index step = 0; step < steps_; ++step) {
      const int previous = stage == 0 ? kStages - 1 : stage - 1;
      const int next = stage == kStages - 1 ? 0 : stage + 1;
#pragma unroll
      for (int slice = 0; slice < kSlices; ++slice) {
        const bool is_last = slice == kSlices - 1;
        if (is_last) AwaitStage();
        LoadSlice(stages[is_last ? next : stage], (slice + 1) % kSlices);
        if (slice == kColumnsSlice) FillColumns(stages[previous], step - 1 + kStages);
        if (is_last) FillRows(stages[stage], step + kStages);
        MultiplySlice(slice);
      }
      stage = next;
    }
    CpAsyncCommit();
    CpAsyncWait<0>();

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
  static constexpr int kSlices = 4;
  static constexpr int kColumnsSlice = kStages > 2 ? 1 : 0;  // The one that starts their copies.
  static constexpr int kColumnWarps = Kernel::kTileColumns / Kernel::kWarpColumns;
  static constexpr int kRowSteps = Kernel::kWarpRows / 16;
  static constexpr int kColumnSteps = Kernel::kWarpColumns / 16;

  struct Stage {
    SharedTile<A, Kernel::kTileRows, kInner> a;
    SharedTile<B, Kernel::kTileColumns, kInner> b;
  };

  struct Slice {
    u32 a[kRowSteps][4];
    u32 b[kColumnSteps][4];
  };

  static DEVICE int FirstRow() { return Warp() / kColumnWarps * Kernel::kWarpRows; }
  static DEVICE int FirstColumn() { return Warp() % kColumnWarps * Kernel::kWarpColumns; }

  // Steps past the end take no branch, so that the copies can mingle with the products.
  template <typename Tile>
  DEVICE void Fill(Tile& tile, Index outer, Index step) const {
    const OperandOrigin origin = {tile_.batch, outer, Min<Index>(step, steps_ - 1) * kInner};
    FillTile<Kernel::kThreads>(kernel_, tile, origin, step < steps_);
  }

  DEVICE void FillRows(Stage& stage, Index step) const { Fill(stage.a, tile_.row, step); }

  DEVICE void FillColumns(Stage& stage, Index step) const {
    Fill(stage.b, tile_.column, step);
    CpAsyncCommit();
  }

  static DEVICE void AwaitStage() {
    CpAsyncWait<kStages - 2>();
    SyncBlock();
  }

  DEVICE void LoadSlice(Stage& stage, int number) {
    Slice& slice = slices_[number % 2];
    const int inner = number * kInner / kSlices;
#pragma unroll
    for (int i = 0; i < kRowSteps; ++i)
      stage.a.template LoadFragment<kLeft>(slice.a[i], FirstRow() + 16 * i, inner);
#pragma unroll
    for (int j = 0; j < kColumnSteps; ++j)
      stage.b.template LoadFragment<kRight>(slice.b[j], FirstColumn() + 16 * j, inner);
  }

  // Back and forth along the columns, so that each product shares an operand with the one before.
  DEVICE void MultiplySlice(int number) {
    constexpr int kColumns = 2 * kColumnSteps;
    const Slice& slice = slices_[number % 2];
#pragma unroll
    for (int k = 0; k < kRowSteps * kColumns; ++k) {
      const int i = k / kColumns;
      const int j = i % 2 == 0 ? k % kColumns : kColumns - 1 - k % kColumns;
      MultiplyFragment<typename A::Value>(accumulator_[i][j], slice.a[i], slice.b[j / 2], j % 2);
    }
  }

  const Kernel& kernel_;
  const Origin tile_;
  const Index steps_;
  Slice slices_[2];
  f32 accumulator_[kRowSteps][2 * kColumnSteps][4] = {};
};

template <typename Kernel>
DEVICE void MatmulMma(const Kernel& kernel, Index block) {
  WarpMatmul<Kernel>(kernel, block).Run();
}
