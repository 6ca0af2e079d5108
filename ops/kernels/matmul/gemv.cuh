// A GEMV, or a matmul of a few rows, by weights that are dequantized as they are loaded.
//
// Each weight is used at once, so it goes from memory to a register and never to shared memory. A
// block has 16 columns, and its warps take turns along the inner axis. In a warp's step, four
// neighboring threads load one long vector each from the same two columns. Tensor cores do not mind
// the order of the inner elements if both operands share it, so those vectors serve as fragments as
// they are.
#pragma once

#include "ops/kernels/matmul/epilogue.cuh"

template <typename Kernel>
class Gemv {
 public:
  DEVICE Gemv(const Kernel& kernel, Index block)
      : kernel_(kernel), tile_(TileOrigin(kernel, block)) {}

  DEVICE void Run() {
    PdlWaitAndLaunchDependents();
    const bool stores = Thread() < kRows * kSegmentsPerRow;
    const Origin at =
        tile_.Moved(Thread() / kSegmentsPerRow, Thread() % kSegmentsPerRow * kSegmentLength);
    SegmentStore<Kernel, kSegmentLength> store;
    if (stores) store.Fetch(kernel_, at);

#pragma unroll 1
    for (Index first = Warp() * kTurn; first < kernel_.inner; first += kWarps * kTurn) {
#pragma unroll
      for (int step = 0; step < kTurn; step += kStep) Multiply(first + step + QuadLane() * kVector);
    }
    LeaveSums();
    SyncBlock();
    if (stores) store.Store(kernel_, at, JoinSums());
  }

 private:
  using Value = typename Kernel::Value;
  using Sum = typename Kernel::Sum;
  static constexpr int kRows = Kernel::kTileRows;
  static constexpr int kColumns = Kernel::kTileColumns;
  static constexpr int kSegmentsPerRow = kColumns / kSegmentLength;
  static constexpr int kWarps = Kernel::kThreads / kWarpSize;
  static constexpr int kVector = Kernel::kVector;
  static constexpr int kStep = 4 * kVector;
  static constexpr int kTurn = Kernel::kTileInner;
  static constexpr bool kOnTensorCores = Kernel::kOnTensorCores;
  static constexpr int kGroups = kOnTensorCores ? kRows / 8 : kRows;  // Of rows that share sums.

  using Values = Vector<Value, kVector>;
  using Words = Vector<u32, sizeof(Values) / 4>;
  using Shared = Sum[kWarps][kRows][kColumns];

  // A quad is four lanes. A thread's columns are Quad() and Quad() + 8, and on tensor cores so are
  // its rows.
  static DEVICE int Quad() { return Lane() / 4; }
  static DEVICE int QuadLane() { return Lane() % 4; }

  // Past the outer end, results are dropped, so any element will do. Past the inner end are zeros.
  template <typename Operand>
  DEVICE Words Load(Index outer, Index outer_size, Index inner) const {
    if (kernel_.inner % kTurn != 0 && inner >= kernel_.inner) return {};
    Values values;
    kernel_.Load(tile_.batch, Min<Index>(outer, outer_size - 1), inner, Operand{}, values);
    return Bitcast<Words>(values);
  }

  DEVICE Words LoadRow(int row, Index inner) const {
    return Load<typename Kernel::A>(tile_.row + row, kernel_.rows, inner);
  }

  DEVICE Words LoadColumn(int column, Index inner) const {
    return Load<typename Kernel::B>(tile_.column + column, kernel_.columns, inner);
  }

  DEVICE void Multiply(Index inner) {
    const Words left = LoadColumn(Quad(), inner);
    const Words right = LoadColumn(Quad() + 8, inner);
#pragma unroll
    for (int i = 0; i < kGroups; ++i) {
      if constexpr (kOnTensorCores) {
        MultiplyFragments(accumulator_[i], left, right, LoadRow(8 * i + Quad(), inner));
      } else {
        MultiplyScalars(accumulator_[i], left, right, LoadRow(i, inner));
      }
    }
  }

  // The columns are the rows of the tensor cores' product, which takes 16 of those.
  static DEVICE void MultiplyFragments(Sum (&sums)[4], const Words& left, const Words& right,
                                       const Words& row) {
#pragma unroll
    for (int i = 0; i < kVector / 2; i += 2) {
      MmaSync<Value>(sums, {left[i], right[i], left[i + 1], right[i + 1]}, row[i], row[i + 1]);
    }
  }

  // Each column has two sums, which take turns.
  static DEVICE void MultiplyScalars(Sum (&sums)[4], const Words& left, const Words& right,
                                     const Words& row) {
    const Values columns[] = {Bitcast<Values>(left), Bitcast<Values>(right)};
    const Values x = Bitcast<Values>(row);
#pragma unroll
    for (int i = 0; i < 2 * kVector; ++i) {
      Sum& sum = sums[i % 2 * 2 + i / 2 % 2];
      sum = MultiplyAdd(Cast<Sum>(columns[i % 2][i / 2]), Cast<Sum>(x[i / 2]), sum);
    }
  }

  DEVICE void LeaveSums() const {
    auto& own = SharedAs<Kernel, Shared>()[Warp()];
#pragma unroll
    for (int i = 0; i < kGroups; ++i) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const Sum* pair = &accumulator_[i][2 * half];
        const int column = Quad() + 8 * half;
        if constexpr (kOnTensorCores) {
          own[8 * i + 2 * QuadLane()][column] = pair[0];
          own[8 * i + 2 * QuadLane() + 1][column] = pair[1];
        } else {
          Sum sum = Add(pair[0], pair[1]);
          sum = Add(sum, ShuffleXor(sum, 1));
          sum = Add(sum, ShuffleXor(sum, 2));
          if (QuadLane() == 0) own[i][column] = sum;
        }
      }
    }
  }

  static DEVICE Vector<Sum, kSegmentLength> JoinSums() {
    const Shared& parts = SharedAs<Kernel, Shared>();
    Vector<Sum, kSegmentLength> segment = {};
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) {
      const Sum* part =
          &parts[warp][Thread() / kSegmentsPerRow][Thread() % kSegmentsPerRow * kSegmentLength];
#pragma unroll
      for (int i = 0; i < kSegmentLength; ++i) segment[i] = Add(segment[i], part[i]);
    }
    return segment;
  }

  const Kernel& kernel_;
  const Origin tile_;
  Sum accumulator_[kGroups][4] = {};
};

template <typename Kernel>
DEVICE void MatmulGemv(const Kernel& kernel, Index block) {
  Gemv<Kernel>(kernel, block).Run();
}
