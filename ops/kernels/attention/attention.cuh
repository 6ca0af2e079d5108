// Flash attention. Each warp takes 16 or 32 queries through the keys, a tile at a time, with an
// online softmax.
//
// One tile's scores are multiplied along with the values of the tile before. Where queries are few,
// blocks split the keys (split-KV), and a row program joins what they store. They take turns at the
// tiles, so all have a share of a cache that is only partly filled.
// A block skips the tiles past its rows' limits, and those outside the spans of its mask.
#pragma once

#include "ops/kernels/attention/softmax.cuh"
#include "ops/kernels/matmul/epilogue.cuh"
#include "ops/kernels/matmul/shared_tile.cuh"

// The Core fills the tiles of keys and values. It starts the two products, and Finish waits for
// them.
template <typename Kernel, typename Core>
class FlashAttention {
 public:
  DEVICE FlashAttention(const Kernel& kernel, Index block)
      : kernel_(kernel),
        shared_(SharedAs<Kernel, Shared>()),
        tile_(TileOf(kernel, Quotient(block, kernel.parts))),
        part_(Modulo(block, kernel.parts)),
        softmax_(kernel, tile_.batch, tile_.row + kWarpRows * Warp()) {}

  DEVICE void Run() {
    Index key = part_ * kKeys;
    Core::Begin(kernel_);
    // Never true, but without it ptxas puts off a general kernel's divisions until after the wait.
    if (tile_.batch >= kernel_.batches) return;
    PdlWaitAndLaunchDependents();
    FillTile<kThreads>(kernel_, shared_.queries, {tile_.batch, tile_.row, 0});
    if constexpr (Kernel::kHasSpans) key = FindStart();
    Core::Fill(kernel_, shared_.keys[0], {tile_.batch, key, 0}, 0);
    CpAsyncCommit();
    softmax_.FindLimits();
    end_ = FindEnd();
    LoadAhead(key, 0);

    CpAsyncWait<1>();
    Core::FenceCpAsync();
    Core::Sync();

    // The first tile is not peeled off, since the softmax takes long to compile.
    u32 turn = 0;  // Counts the tiles.
#pragma unroll 1
    while (true) {
      MultiplyKeys(turn);
      if (Core::kIsAsynchronous && turn > 0) {
        MultiplyValues(turn - 1);
        if (!Lags()) LoadAhead(key, turn);
      }
      Core::Finish(scores_, accumulator_);
      KeepPace(key, turn);
      if (softmax_.Update(key, scores_) && turn > 0) Rescale();
      Softmax::PackProbabilities(scores_, probabilities_);
      key = Next(key);
      if (Kernel::kBuffers == 1 || key >= end_) break;

      ++turn;
      if (!Lags()) Await();
      if constexpr (!Core::kIsAsynchronous) {  // The next scores can then have these registers.
        LoadAhead(key, turn);
        MultiplyValues(turn - 1);
      }
    }

    if (!Lags()) Await();
    MultiplyLastValues(turn);
    Store();
  }

 private:
  using K = typename Kernel::K;
  using V = typename Kernel::V;
  static constexpr int kThreads = Kernel::kThreads;
  static constexpr int kRows = Kernel::kTileRows;
  static constexpr int kKeys = Kernel::kTileKeys;
  static constexpr int kColumns = Kernel::kTileColumns;
  static constexpr int kWarpRows = kRows * kWarpSize / kThreads;
  static constexpr int kThreadRows = kWarpRows / 8;
  using Softmax = OnlineSoftmax<Kernel, kThreadRows>;

  struct Shared {
    SharedTile<typename Kernel::Q, kRows, Kernel::kTileDepth> queries;
    SharedTile<K, kKeys, Kernel::kTileDepth> keys[Kernel::kBuffers];
    SharedTile<V, kColumns, kKeys> values[Kernel::kBuffers];
  };

  // Under a causal mask the last queries take longest, so they go first.
  static DEVICE Origin TileOf(const Kernel& kernel, Index number) {
    const Rasterized place(number, kernel.batches, kernel.row_tiles);
    return {place.row, (kernel.row_tiles - 1 - place.column) * kRows, 0};
  }

  // The first key of the block's next tile.
  DEVICE Index Next(Index key) const {
    return key + (Kernel::kIsSplit ? kernel_.parts : 1) * kKeys;
  }

  // The most tiles that `count` gives for a row of the block. Each warp works it out for itself.
  template <typename Count>
  DEVICE Index MostTiles(Count count) const {
    u32 tiles = 0;
#pragma unroll
    for (int row = 0; row < kRows; row += kWarpSize) {
      tiles =
          Max<u32>(tiles, count(Min<Index>(tile_.row + (row + Lane()) % kRows, kernel_.rows - 1)));
    }
    return WarpMax(tiles);
  }

  // A block whose rows see nothing still takes one tile, the last.
  DEVICE Index FindStart() const {
    const Index last = Quotient(kernel_.keys - 1, kKeys);
    const auto before_last = [&](Index row) {
      return Max<Index>(0, last - Quotient(softmax_.SpanOf(row).first, kKeys));
    };
    return (last - MostTiles(before_last)) * kKeys;
  }

  DEVICE Index FindEnd() const {
    if constexpr (!Kernel::kHasLimit && !Kernel::kHasSpans) return kernel_.keys;
    const auto before_limit = [&](Index row) {
      return Quotient(softmax_.LimitOf(row) + kKeys - 1, kKeys);
    };
    return Min<Index>(kernel_.keys, MostTiles(before_limit) * kKeys);
  }

  // Starts on the values of the tile at `key`, and on the keys of the next.
  DEVICE void LoadAhead(Index key, u32 turn) {
    if (Kernel::kBuffers > 1 && Next(key) < end_) {
      Core::Fill(kernel_, shared_.keys[(turn + 1) % Kernel::kBuffers], {tile_.batch, Next(key), 0},
                 turn + 1);
    }
    Core::Fill(kernel_, shared_.values[turn % Kernel::kBuffers], {tile_.batch, 0, key}, turn);
    CpAsyncCommit();
  }

  // Past this, the threads' copies have landed, and the older buffers are free.
  static DEVICE void Await() {
    if constexpr (!K::kUsesTma || !V::kUsesTma) {
      CpAsyncWait<0>();
      Core::FenceCpAsync();
    }
    Core::Sync();
  }

  DEVICE void MultiplyKeys(u32 turn) {
    Core::template AwaitTile<K>(turn);
    Core::MultiplyKeys(scores_, shared_.queries, shared_.keys[turn % Kernel::kBuffers]);
  }

  DEVICE void MultiplyValues(u32 turn) {
    Core::template AwaitTile<V>(turn);
    Core::MultiplyValues(accumulator_, probabilities_, shared_.values[turn % Kernel::kBuffers]);
  }

  // With few keys, the same code runs again for the remainders of their probabilities.
  DEVICE void MultiplyLastValues(u32 turn) {
    bool has_remainders = kIsHalf<typename V::Value> && kernel_.keys <= Softmax::kFewKeys;
#pragma unroll 1
    while (true) {
      MultiplyValues(turn);
      Core::Finish(scores_, accumulator_);
      if (!has_remainders) return;
      has_remainders = false;
      Softmax::KeepRemainders(scores_);
      Softmax::PackProbabilities(scores_, probabilities_);
    }
  }

  // Ping-pong scheduling: a second warpgroup meets the first between its products and its softmax,
  // not before its products. Each then has the tensor cores while the other works on its softmax.
  static DEVICE bool Lags() { return Kernel::kBuffers > 1 && Core::IsSecondWarpgroup(); }

  DEVICE void KeepPace(Index key, u32 turn) {
    if (!Lags()) return;
    Await();
    if (Next(key) < end_) LoadAhead(Next(key), turn + 1);
  }

  // Applies a function to the sums of the thread's row i.
  template <typename Function>
  DEVICE void Transform(int i, Function function) {
#pragma unroll
    for (int j = 0; j < kColumns / 4; ++j) {
      f32& sum = accumulator_[i / 2][j / 2][i % 2 * 2 + j % 2];
      sum = function(sum);
    }
  }

  DEVICE void Rescale() {
#pragma unroll
    for (int i = 0; i < kThreadRows; ++i)
      Transform(i, [&](f32 sum) { return sum * softmax_.factor(i); });
  }

  DEVICE void Store() {
    Origin warp = tile_.Moved(kWarpRows * Warp(), 0);
    if constexpr (Kernel::kIsSplit) warp.batch += part_ * kernel_.batches;
#pragma unroll
    for (int i = 0; i < kThreadRows; ++i) {
      const f32 total = softmax_.Total(i);
      if constexpr (!Kernel::kIsSplit) {
        Transform(i, softmax_.NormalizerOf(softmax_.Row(i), softmax_.maximum(i), total));
      } else if (QuadLane() == 0 && softmax_.OwnRow(i) < kernel_.rows) {
        kernel_.StoreRow(warp.batch, softmax_.Row(i), softmax_.maximum(i), total);
      }
    }
#pragma unroll
    for (int i = 0; i < Softmax::kSlices; ++i)
      StoreFragments<false>(kernel_, warp.Moved(16 * i, 0), accumulator_[i]);
  }

  const Kernel& kernel_;
  Shared& shared_;
  const Origin tile_;
  const Index part_;
  Softmax softmax_;
  Index end_;  // Of the keys that the block goes through.

  typename Softmax::Scores scores_;
  // NVRTC before 12.9 would serialize wgmma if these entered the loop undefined (warning C7513).
  typename Softmax::Probabilities probabilities_ = {};
  f32 accumulator_[Softmax::kSlices][kColumns / 8][4] = {};
};
