// A GEMV, or a matmul of a few rows, whose time is that of reading its weights.
//
// The weights never touch shared memory (weights.cuh). Each warp keeps a *turn* of kSteps steps
// under way, the first of them before the PDL wait. A block's warps divide its columns and its
// inner axis among them. They share the rows, which lie in shared memory: whole, or else a turn at
// a time.
#pragma once

#include "ops/kernels/matmul/chain.cuh"
#include "ops/kernels/matmul/norm.cuh"
#include "ops/kernels/matmul/shared_sums.cuh"

// kInnerSize elements of each row. A quad's threads read one vector each, and a quarter of a warp
// two rows. The padding, and a swizzle of the 16-byte words, put those into different banks. As in
// a SharedTile, words stay within their 128 bytes, which cp.async then moves as one.
template <typename Kernel, int kInnerSize>
class alignas(16) RowTile {
 public:
  using Operand = typename Kernel::A;
  using T = typename Operand::Value;
  using Words = typename WeightStep<Kernel>::Words;
  static constexpr int kOuter = Kernel::kTileRows;
  static constexpr int kInner = kInnerSize;

  // `inner` starts a word.
  DEVICE T* At(int row, u32 inner) {
    return reinterpret_cast<T*>(&rows_[row][Swizzled(row, inner * sizeof(T) / 16)]);
  }

  // What meets this thread's weights in the step that starts at `inner`.
  DEVICE Words Load(int row, u32 inner) const {
    const Word* step = &rows_[row][inner * sizeof(T) / 16];
    Vector<Word, kWords> words;
#pragma unroll
    for (int i = 0; i < kWords; ++i) words[i] = step[Swizzled(row, QuadLane() * kWords + i)];
    return Bitcast<Words>(words);
  }

 private:
  using Word = Vector<u32, 4>;
  static constexpr u32 kWords = sizeof(Words) / 16;  // Of a vector.

  static DEVICE u32 Swizzled(u32 row, u32 word) {
    if constexpr (kWords == 1) return word;
    return word ^ row % 2 ^ word / 8 % (kWords / 2) * 2 % 8;
  }

  Word rows_[kOuter][kInner * sizeof(T) / 16 | 4];
};

template <typename Kernel>
class Gemv {
 public:
  DEVICE Gemv(const Kernel& kernel, Index block)
      : kernel_(kernel),
        shared_(SharedAs<Kernel, Shared>()),
        tile_(TileOrigin(kernel, TileNumber(block))),
        split_(Modulo(block, kSplits)),
        begin_(Quotient(split_ * kernel.rounds, kSplits) * kRound),
        end_(Min<Index>(Quotient((split_ + 1) * kernel.rounds, kSplits) * kRound, kernel.inner)) {}

  DEVICE void Run() {
    Sums sums(kernel_, tile_, split_, shared_.parts);
    if constexpr (Kernel::kNormSums > 0) {
      RowNorm<Kernel> norm(kernel_);
      norm.Fetch();
      Begin(sums);
      norm.Fill(shared_.rows[0], shared_.norm_sums);
    } else {
      Begin(sums);
      FillRows(0, begin_);
    }

    int stage = 0;
#pragma unroll 1
    for (Index first = begin_; first < end_; first += kTurn, stage ^= kStages - 1) {
      if (kStages > 1 || first == begin_) {
        CpAsyncWait<0>();
        SyncBlock();
      }
      if (kStages > 1 && first + kTurn < end_) FillRows(stage ^ 1, first + kTurn);
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        const Index inner = first + StepInTurn(step);
        if (inner < end_) Multiply(step, inner, stage, kStages > 1 ? StepInTurn(step) : inner);
        Fetch(step, inner + kTurn);
      }
    }

    SyncBlock();  // The sums take the place of the rows.
    Leave(sums);
    sums.Finish();
    if constexpr (kIsChain) Chain<Kernel>::Finish(kernel_, tile_.batch);
  }

 private:
  using Value = typename Kernel::B::Value;
  using Sum = typename Kernel::Sum;
  using Step = WeightStep<Kernel>;
  using Words = typename Step::Words;
  using Sums = SharedSums<Kernel, Kernel::kInnerWarps>;
  static constexpr int kRows = Kernel::kTileRows;
  static constexpr int kRound = Kernel::kInnerWarps * Step::kInner;  // One step of each warp.
  static constexpr int kTurn = Kernel::kTileInner;
  static constexpr int kSteps = Kernel::kSteps;
  static constexpr int kSlices = Kernel::kSlices;  // Of a warp, with 16 columns each.
  static constexpr int kStages = Kernel::kStages;
  static constexpr int kSplits = Kernel::kSplits;
  static constexpr bool kIsChain = Kernel::kChainStride > 0;
  static constexpr bool kOnTensorCores = Kernel::kOnTensorCores;
  static constexpr int kGroups = kOnTensorCores ? (kRows + 7) / 8 : kRows;  // Rows that share sums.

  struct Shared {
    union {
      RowTile<Kernel, Kernel::kSpan> rows[kStages];
      typename Sums::Parts parts;
    };
    NormSums norm_sums;
    u64 ticket;
  };

  DEVICE Index TileNumber(Index block) const {
    if constexpr (kIsChain) {
      PdlWaitAndLaunchDependents();
      return Chain<Kernel>::TakeTicket(kernel_, shared_.ticket);
    }
    return Quotient(block, kSplits);
  }

  static DEVICE int Part() { return Warp() % Kernel::kInnerWarps; }
  static DEVICE int StepInTurn(int step) { return step * kRound + Part() * Step::kInner; }
  static DEVICE int Column(int slice) {
    return (Warp() / Kernel::kInnerWarps * kSlices + slice) * 16;
  }

  DEVICE OperandOrigin OriginOf(int slice, Index inner) const {
    return {tile_.batch, tile_.column + Column(slice), inner};
  }

  DEVICE void Begin(Sums& sums) {
    if constexpr (!kIsChain && !Kernel::B::kPrefetches) PdlWaitAndLaunchDependents();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) Fetch(step, begin_ + StepInTurn(step));
    if constexpr (kIsChain) {
      Chain<Kernel>::WaitForEarlier(kernel_, tile_.batch);
    } else if constexpr (Kernel::B::kPrefetches) {
      PdlWaitAndLaunchDependents();
    }
    sums.Begin();
  }

  DEVICE void Fetch(int step, Index inner) {
    if (inner >= end_) return;
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice)
      weights_[step][slice].Fetch(kernel_, OriginOf(slice, inner));
  }

  DEVICE void FillRows(int stage, Index inner) const {
    if constexpr (Kernel::kNormSums == 0) {
      FillTile<Kernel::kThreads>(kernel_, shared_.rows[stage],
                                 {tile_.batch, tile_.row, inner, kSplits == 1});
      CpAsyncCommit();
    }
  }

  // The step lies at `place` in the stage's rows.
  DEVICE void Multiply(int step, Index inner, int stage, int place) {
    Words columns[kSlices][2];
#pragma unroll
    for (int i = 0; i < 2 * kSlices; ++i)
      columns[i / 2][i % 2] = weights_[step][i / 2].Take(kernel_, OriginOf(i / 2, inner), i % 2);
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      const int row = kOnTensorCores ? (8 * group + Quad()) % kRows : group;
      const Words words = shared_.rows[stage].Load(row, place);
#pragma unroll
      for (int slice = 0; slice < kSlices; ++slice)
        AddProducts(accumulator_[slice][group], columns[slice], words);
    }
  }

  // Without tensor cores, each column has two sums, which take turns.
  static DEVICE void AddProducts(Sum (&sums)[4], const Words (&columns)[2], const Words& row) {
    constexpr int kVector = Kernel::B::kVector;
    if constexpr (kOnTensorCores) {
      const auto& [left, right] = columns;
#pragma unroll
      for (int i = 0; i < kVector / 2; i += 2)
        MmaSync<Value>(sums, {left[i], right[i], left[i + 1], right[i + 1]}, row[i], row[i + 1]);
    } else {
      using Values = typename Step::Values;
      const Values weights[] = {Bitcast<Values>(columns[0]), Bitcast<Values>(columns[1])};
      const Values x = Bitcast<Values>(row);
#pragma unroll
      for (int i = 0; i < 2 * kVector; ++i) {
        Sum& sum = sums[i % 2 * 2 + i / 2 % 2];
        sum = MultiplyAdd(Cast<Sum>(weights[i % 2][i / 2]), Cast<Sum>(x[i / 2]), sum);
      }
    }
  }

  DEVICE void Leave(const Sums& sums) const {
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) {
      if constexpr (kOnTensorCores) {
        sums.LeaveFragments(Part(), Column(slice), accumulator_[slice]);
      } else {
#pragma unroll
        for (int i = 0; i < 2 * kRows; ++i) {
          const Sum* pair = &accumulator_[slice][i / 2][i % 2 * 2];
          Sum sum = Add(pair[0], pair[1]);
          sum = Add(sum, ShuffleXor(sum, 1));
          sum = Add(sum, ShuffleXor(sum, 2));
          if (QuadLane() == 0) sums.Leave(Part(), i / 2, Column(slice) + Quad() + i % 2 * 8, sum);
        }
      }
    }
  }

  const Kernel& kernel_;
  Shared& shared_;
  const Origin tile_;
  const int split_;
  const Index begin_;
  const Index end_;
  Step weights_[kSteps][kSlices];
  Sum accumulator_[kSlices][kGroups][4] = {};
};

template <typename Kernel>
DEVICE void MatmulGemv(const Kernel& kernel, Index block) {
  Gemv<Kernel>(kernel, block).Run();
}
