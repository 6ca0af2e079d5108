// A matmul on tensor cores through mma.sync, for halves and tf32, behind a ring of panels.
#pragma once

#include "ops/kernels/matmul/panel.cuh"

template <typename Kernel>
class WarpMatmul {
 public:
  DEVICE WarpMatmul(const Kernel& kernel, Index block) : kernel_(kernel), tile_(kernel, block) {}

  DEVICE void Run() {
    Stage(&stages)[kStages] = SharedAs<Kernel, Stage[kStages]>();
    const Index steps = Quotient(kernel_.inner + kInner - 1, kInner);
    // The first kStages - 1 turns only start loads.
#pragma unroll 1
    for (Index step = 1 - kStages; step < steps; ++step) {
      if (step >= 0) {
        WaitForCopies<kStages - 2>();
        SyncBlock();
      }
      const Index ahead = step + kStages - 1;
      if (ahead < steps) {
        Stage& stage = stages[Modulo(ahead, kStages)];
        FillPanel<OperandA>(kernel_, tile_, ahead * kInner, stage.a);
        FillPanel<OperandB>(kernel_, tile_, ahead * kInner, stage.b);
      }
      CommitCopies();
      if (step >= 0) Multiply(stages[Modulo(step, kStages)]);
    }
    SyncBlock();
    Store();
  }

 private:
  using T = typename Kernel::Operand;
  static constexpr int kStages = Kernel::kStages;
  static constexpr int kInner = 128 / sizeof(T);
  static constexpr int kWord = 16 / sizeof(T);  // Elements in one row of an 8x8 matrix.
  static constexpr int kColumnWarps = Kernel::kTileColumns / Kernel::kWarpColumns;
  static constexpr int kRowSteps = Kernel::kWarpRows / 16;
  static constexpr int kColumnSteps = Kernel::kWarpColumns / 16;

  // ldmatrix transposes only halves.
  static constexpr bool kTransposeA = kIsHalf<T> && !Kernel::kAlongInnerA;
  static constexpr bool kTransposeB = kIsHalf<T> && !Kernel::kAlongInnerB;

  struct Stage {
    Panel<T, Kernel::kTileRows, !kTransposeA> a;
    Panel<T, Kernel::kTileColumns, !kTransposeB> b;
  };

  static DEVICE int FirstRow() { return Warp() / kColumnWarps * Kernel::kWarpRows; }
  static DEVICE int FirstColumn() { return Warp() % kColumnWarps * Kernel::kWarpColumns; }

  // Loads 16 outer by 2 * kWord inner elements, as four matrices with the outer half varying
  // fastest.
  template <bool kTranspose, typename Panel>
  static DEVICE void LoadFragment(u32 (&to)[4], Panel& panel, int outer, int inner) {
    const int line = Lane() % 8;
    outer += Lane() / 8 % 2 * 8 + (kTranspose ? 0 : line);
    inner += Lane() / 16 * kWord + (kTranspose ? line : 0);
    LoadMatrices<kTranspose>(to, panel.At(outer, inner));
    if constexpr (kSame<T, f32>) {
#pragma unroll
      for (u32& word : to) word = RoundToTf32(Bitcast<f32>(word));
    }
  }

  DEVICE void Multiply(Stage& stage) {
#pragma unroll
    for (int inner = 0; inner < kInner; inner += 2 * kWord) {
      u32 a[kRowSteps][4];
      u32 b[kColumnSteps][4];
#pragma unroll
      for (int i = 0; i < kRowSteps; ++i)
        LoadFragment<kTransposeA>(a[i], stage.a, FirstRow() + 16 * i, inner);
#pragma unroll
      for (int j = 0; j < kColumnSteps; ++j)
        LoadFragment<kTransposeB>(b[j], stage.b, FirstColumn() + 16 * j, inner);
#pragma unroll
      for (int i = 0; i < kRowSteps; ++i) {
#pragma unroll
        for (int j = 0; j < 2 * kColumnSteps; ++j) {
          if constexpr (kIsHalf<T>) {
            MultiplyMatrices<T>(sums_[i][j], a[i], b[j / 2][j % 2], b[j / 2][j % 2 + 2]);
          } else {
            MultiplyMatricesTf32(sums_[i][j], a[i], b[j / 2][j % 2], b[j / 2][j % 2 + 2]);
          }
        }
      }
    }
  }

  // Each warp turns 16 rows at a time through shared memory, from fragments into the hook's
  // vectors.
  DEVICE void Store() const {
    constexpr int kWidth = Kernel::kWarpColumns;
    constexpr int kVector = Kernel::kStoreVector;
    constexpr bool kAlongRows = Kernel::kStoreAlongRows;
    constexpr u32 kLine = (kAlongRows ? 16 : kWidth) / kVector;
    auto& slab = SharedAs<Kernel, f32[Kernel::kThreads / kWarpSize][16][kWidth + 8]>()[Warp()];
#pragma unroll
    for (int i = 0; i < kRowSteps; ++i) {
      SyncWarp();
#pragma unroll
      for (int j = 0; j < 2 * kColumnSteps; ++j) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          reinterpret_cast<Vector<f32, 2>&>(slab[8 * half + Lane() / 4][8 * j + Lane() % 4 * 2]) = {
              sums_[i][j][2 * half], sums_[i][j][2 * half + 1]};
        }
      }
      SyncWarp();
#pragma unroll 2
      for (u32 vector = Lane(); vector < 16 * kWidth / kVector; vector += kWarpSize) {
        const int y = kAlongRows ? vector % kLine * kVector : vector / kLine;
        const int x = kAlongRows ? vector / kLine : vector % kLine * kVector;
        Vector<f32, kVector> values;
        if constexpr (kAlongRows) {
#pragma unroll
          for (int v = 0; v < kVector; ++v) values[v] = slab[y + v][x];
        } else {
          values = reinterpret_cast<Vector<f32, kVector>&>(slab[y][x]);
        }
        const Index row = tile_.row + FirstRow() + 16 * i + y;
        const Index column = tile_.column + FirstColumn() + x;
        if (row < kernel_.rows && column < kernel_.columns)
          kernel_.Store(tile_.batch, row, column, values);
      }
    }
  }

  const Kernel& kernel_;
  const ResultTile<Kernel> tile_;
  f32 sums_[kRowSteps][2 * kColumnSteps][4] = {};
};

template <typename Kernel>
DEVICE void MatmulMma(const Kernel& kernel, Index block) {
  WarpMatmul<Kernel>(kernel, block).Run();
}
