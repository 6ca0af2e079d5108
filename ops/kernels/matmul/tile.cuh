// What the tiled matmuls share: a block's tile of the result, and a uniform view of both operands.
#pragma once

#include "ops/kernels/prelude.cuh"

// Selects an operand's hooks. Its *outer* coordinate is the row of a, or the column of b.
struct OperandA {};
struct OperandB {};

template <typename Kernel>
struct ResultTile {
  // Tiles go down a band of rows before they move right, so those that run together share L2.
  DEVICE ResultTile(const Kernel& kernel, Index number) {
    constexpr Index kBand = 8;
    batch = Quotient(number, kernel.row_tiles * kernel.column_tiles);
    number = Modulo(number, kernel.row_tiles * kernel.column_tiles);
    const Index band_start = Quotient(number, kBand * kernel.column_tiles) * kBand;
    const Index height = Min<Index>(kBand, kernel.row_tiles - band_start);
    number -= band_start * kernel.column_tiles;
    row = (band_start + Modulo(number, height)) * Kernel::kTileRows;
    column = Quotient(number, height) * Kernel::kTileColumns;
  }

  Index batch;
  Index row;
  Index column;
};

// How the block's threads cover kOuter x kInner elements of an operand with its hook's vectors.
template <typename Kernel, typename Which, int kOuter, int kInner>
struct Cover {
  static constexpr bool kIsA = kSame<Which, OperandA>;
  static constexpr int kVector = kIsA ? Kernel::kVectorA : Kernel::kVectorB;
  static constexpr bool kAlongInner = kIsA ? Kernel::kAlongInnerA : Kernel::kAlongInnerB;
  static constexpr int kVectors = kOuter * kInner / kVector;
  static constexpr int kLoads = (kVectors + Kernel::kThreads - 1) / Kernel::kThreads;
  using Values = Vector<typename Kernel::Operand, kVector>;

  // This thread's vector number `load`, relative to the tile.
  DEVICE explicit Cover(int load) {
    constexpr u32 kLine = (kAlongInner ? kInner : kOuter) / kVector;
    const u32 vector = (load * Kernel::kThreads + threadIdx.x) % kVectors;
    (kAlongInner ? inner : outer) = vector % kLine * kVector;
    (kAlongInner ? outer : inner) = vector / kLine;
  }

  // Past the outer end, results are dropped, so any element will do.
  DEVICE Index Outer(const Kernel& kernel, const ResultTile<Kernel>& tile) const {
    const Index size = kIsA ? +kernel.rows : +kernel.columns;
    return Min<Index>((kIsA ? tile.row : tile.column) + outer, size - (kAlongInner ? 1 : kVector));
  }

  // Zeros past the inner end.
  DEVICE Values Load(const Kernel& kernel, const ResultTile<Kernel>& tile,
                     Index first_inner) const {
    Values values = {};
    if (kernel.inner % kInner == 0 || first_inner + inner < kernel.inner) {
      kernel.Load(tile.batch, Outer(kernel, tile), first_inner + inner, Which{}, values);
    }
    return values;
  }

  int outer;
  int inner;
};
