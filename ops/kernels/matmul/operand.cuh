// How a block's threads load tiles of a product's operands.
//
// An operand is a struct in the Kernel, which selects its hooks and holds its traits: see
// operand.h. The product sums along its *inner* axis (K), and keeps its *outer* one (M or N).
#pragma once

#include "ops/kernels/prelude.cuh"

// Where an operand's tile starts.
struct OperandOrigin {
  Index batch;
  Index outer;
  Index inner;
  bool is_on_grid = true;  // Whether `inner` is a multiple of the tile's size.
};

// Tensor cores leave a thread with two neighboring columns of every eight. If the lines of a
// SharedTile are ordered like this, those are eight neighboring columns of every 32. It is its own
// inverse.
DEVICE u32 Permuted(u32 line) { return (line & ~30u) | (line & 6) << 2 | (line & 24) >> 2; }

// Threadblock rasterization: counts through a grid, going down a band of rows before it moves
// right. What runs together then shares L2.
struct Rasterized {
  DEVICE Rasterized(Index number, Index rows, Index columns) {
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
struct ThreadMap {
  static constexpr int kVector = Operand::kVector;
  static constexpr bool kAlongInner = Operand::kAlongInner;
  static constexpr int kVectors = kOuter * kInner / kVector;
  static constexpr int kLoads = (kVectors + kThreads - 1) / kThreads;
  using Values = Vector<typename Operand::Value, kVector>;

  // This thread's vector number `load`, relative to the tile.
  DEVICE explicit ThreadMap(int load) {
    constexpr u32 kWidth = (kAlongInner ? kInner : kOuter) / kVector;
    const u32 thread = threadIdx.x % kThreads;
    u32 strided = load * (kThreads / kWidth) + thread / kWidth;
    u32 contiguous = thread % kWidth;
    if constexpr (kThreads % kWidth != 0 || kVectors % kThreads != 0) {
      const u32 vector = (load * kThreads + thread) % kVectors;
      strided = vector / kWidth;
      contiguous = vector % kWidth;
    }
    (kAlongInner ? inner : outer) = contiguous * kVector;
    (kAlongInner ? outer : inner) = strided;
  }

  // Past the outer end, results are dropped, so any element will do.
  template <typename Kernel>
  DEVICE Index Outer(const Kernel& kernel, const OperandOrigin& origin) const {
    const Index size = kernel.OuterSize(Operand{});
    const Index wanted = origin.outer + (Operand::kPermuted ? Permuted(outer) : outer);
    return size % kOuter == 0 ? wanted : Min<Index>(wanted, size - (kAlongInner ? 1 : kVector));
  }

  // Past the inner end, there are zeros.
  template <typename Kernel>
  DEVICE bool IsInside(const Kernel& kernel, const OperandOrigin& origin) const {
    const Index size = kernel.InnerSize(Operand{});
    return (origin.is_on_grid && size % kInner == 0) || origin.inner + inner < size;
  }

  template <typename Kernel>
  DEVICE Values Load(const Kernel& kernel, const OperandOrigin& origin) const {
    Values values = {};
    if (IsInside(kernel, origin)) {
      kernel.Load(origin.batch, Outer(kernel, origin), origin.inner + inner, Operand{}, values);
    }
    return values;
  }

  int outer;
  int inner;
};

// Fills a tile in shared memory, whose At(outer, inner) is where an element belongs.
template <int kThreads, typename Tile>
class TileFiller {
 public:
  // By cp.async where the operand is plain memory, and else through registers.
  template <typename Kernel>
  static DEVICE void Fill(const Kernel& kernel, Tile& tile, const OperandOrigin& origin,
                          bool wanted) {
    if constexpr (Operand::kUsesCpAsync) {
#pragma unroll
      for (int i = 0; i < Map::kLoads; ++i) Copy(kernel, tile, origin, Map(i), wanted);
    } else {
      constexpr int kMost = Operand::kLoadsAtOnce;
      constexpr int kBatch = Map::kLoads <= kMost       ? Map::kLoads
                             : Map::kLoads % kMost == 0 ? kMost
                                                        : Map::kLoads & -Map::kLoads;
#pragma unroll 1
      for (int first = 0; wanted && first < Map::kLoads; first += kBatch) {
        Values values[kBatch];
#pragma unroll
        for (int i = 0; i < kBatch; ++i) values[i] = Map(first + i).Load(kernel, origin);
#pragma unroll
        for (int i = 0; i < kBatch; ++i) Store(tile, Map(first + i), values[i]);
      }
    }
  }

 private:
  using Operand = typename Tile::Operand;
  using Map = ThreadMap<Operand, Tile::kOuter, Tile::kInner, kThreads>;
  using Values = typename Map::Values;

  template <typename Kernel>
  static DEVICE void Copy(const Kernel& kernel, Tile& tile, const OperandOrigin& origin,
                          const Map& at, bool wanted) {
    Index index;
    bool present;
    kernel.Locate(origin.batch, at.Outer(kernel, origin), origin.inner + at.inner, Operand{}, index,
                  present);
    CpAsync<sizeof(Values), Operand::kRepeats>(tile.At(at.outer, at.inner),
                                               kernel.Base(Operand{}) + index,
                                               wanted && present && at.IsInside(kernel, origin));
  }

  static DEVICE void Store(Tile& tile, const Map& at, Values values) {
    constexpr bool kKMajor = Operand::kKMajor;
    if constexpr (Operand::kRoundsToTf32) {
#pragma unroll
      for (f32& value : values.items) value = Bitcast<f32>(RoundToTf32(value));
    }
    if constexpr (Map::kAlongInner == kKMajor) {
      *reinterpret_cast<Values*>(tile.At(at.outer, at.inner)) = values;
    } else {
#pragma unroll
      for (int i = 0; i < Map::kVector; ++i) {
        *tile.At(at.outer + (kKMajor ? i : 0), at.inner + (kKMajor ? 0 : i)) = values[i];
      }
    }
  }
};

// A fill that is not `wanted` reads no memory, and may leave anything in the tile.
template <int kThreads, typename Kernel, typename Tile>
DEVICE void FillTile(const Kernel& kernel, Tile& tile, const OperandOrigin& origin,
                     bool wanted = true) {
  TileFiller<kThreads, Tile>::Fill(kernel, tile, origin, wanted);
}
