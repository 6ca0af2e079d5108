// How a block's threads load tiles of a product's operands.
//
// An operand is a struct in the Kernel, which selects its hooks and holds its traits: see
// operand.h. The product sums along its *inner* coordinate, and keeps its *outer* one.
#pragma once

#include "ops/kernels/prelude.cuh"

enum class Feed { kHook, kCopy, kTensorMap };

// Where a tile starts.
struct Corner {
  Index batch;
  Index outer;
  Index inner;
};

// Tensor cores leave a thread with two neighboring columns of every eight. If the lines of an
// operand are ordered like this, those are eight neighboring columns of every 32. It is its own
// inverse.
DEVICE u32 Interleaved(u32 line) { return (line & ~30u) | (line & 6) << 2 | (line & 24) >> 2; }

// Counts through a grid, going down a band of rows before it moves right. What runs together then
// shares L2.
struct Banded {
  DEVICE Banded(Index number, Index rows, Index columns) {
    constexpr Index kBand = 16;
    const Index band_start = Quotient(number, kBand * columns) * kBand;
    const Index height =
        rows % kBand == 0 || rows < kBand ? Min(kBand, rows) : Min(kBand, rows - band_start);
    number -= band_start * columns;
    row = band_start + Modulo(number, height);
    column = Quotient(number, height);
  }

  Index row;
  Index column;
};

// How kThreads threads cover kOuter x kInner elements of an operand with its hook's vectors.
template <typename Operand, int kOuter, int kInner, int kThreads>
struct Cover {
  static constexpr int kVector = Operand::kVector;
  static constexpr bool kAlongInner = Operand::kAlongInner;
  static constexpr int kVectors = kOuter * kInner / kVector;
  static constexpr int kLoads = (kVectors + kThreads - 1) / kThreads;
  using Values = Vector<typename Operand::Value, kVector>;

  // This thread's vector number `load`, relative to the tile.
  DEVICE explicit Cover(int load) {
    constexpr u32 kLine = (kAlongInner ? kInner : kOuter) / kVector;
    const u32 thread = threadIdx.x % kThreads;
    u32 line = load * (kThreads / kLine) + thread / kLine;
    u32 place = thread % kLine;
    if constexpr (kThreads % kLine != 0 || kVectors % kThreads != 0) {
      const u32 vector = (load * kThreads + thread) % kVectors;
      line = vector / kLine;
      place = vector % kLine;
    }
    (kAlongInner ? inner : outer) = place * kVector;
    (kAlongInner ? outer : inner) = line;
  }

  // Past the outer end, results are dropped, so any element will do.
  template <typename Kernel>
  DEVICE Index Outer(const Kernel& kernel, const Corner& corner) const {
    const Index size = kernel.OuterSize(Operand{});
    const Index wanted = corner.outer + (Operand::kInterleaved ? Interleaved(outer) : outer);
    return size % kOuter == 0 ? wanted : Min<Index>(wanted, size - (kAlongInner ? 1 : kVector));
  }

  // Past the inner end, there are zeros.
  template <typename Kernel>
  DEVICE bool IsInside(const Kernel& kernel, const Corner& corner) const {
    const Index size = kernel.InnerSize(Operand{});
    return size % kInner == 0 || corner.inner + inner < size;
  }

  template <typename Kernel>
  DEVICE Values Load(const Kernel& kernel, const Corner& corner) const {
    Values values = {};
    if (IsInside(kernel, corner)) {
      kernel.Load(corner.batch, Outer(kernel, corner), corner.inner + inner, Operand{}, values);
    }
    return values;
  }

  int outer;
  int inner;
};
