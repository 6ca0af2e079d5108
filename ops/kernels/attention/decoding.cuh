// Attention of a few queries, as in a decoder's step (flash decoding).
//
// A block has up to 8 queries, and its warps take turns at the keys, 16 at a time. Each key and
// value is used once, so it goes straight to registers. The warps' sums are joined in shared
// memory. Those of a split's blocks are joined within their cluster, or else by a row program.
#pragma once

#include "ops/kernels/attention/softmax.cuh"
#include "ops/kernels/matmul/epilogue.cuh"

#if __CUDA_ARCH__ >= 900
#include "ops/kernels/mbarrier.cuh"
#else
template <int kBlocks, int kThreads>
class ClusterExchange {};
#endif

template <typename Kernel>
class DecodingAttention {
 public:
  DEVICE DecodingAttention(const Kernel& kernel, Index block)
      : kernel_(kernel),
        shared_(SharedAs<Kernel, Shared>()),
        part_(Modulo(block, kernel.parts)),
        batch_(Quotient(Quotient(block, kernel.parts), kernel.row_tiles)),
        first_row_(Modulo(Quotient(block, kernel.parts), kernel.row_tiles) * kRows),
        softmax_(kernel, batch_, first_row_) {}

  DEVICE void Run() {
    const Index stride = kernel_.parts * kWarps * kKeys;
    Index key = (Warp() * kernel_.parts + part_) * kKeys;
    if constexpr (kCluster > 1) {
      if (Thread() == 0) shared_.exchange.Initialize();
      SyncWarp();
      ClusterArriveRelaxed();
    }
    if (key < Min<Index>(kernel_.keys, kPrefetchedKeys)) Prefetch(key);
    if constexpr (kCluster > 1) ClusterWait();
    PdlWaitAndLaunchDependents();

    softmax_.FindLimits();
    end_ = softmax_.limit(0);
#pragma unroll
    for (int mask = 4; mask < kWarpSize; mask *= 2) end_ = Max(end_, ShuffleXor(end_, mask));
    LoadKeys(key);
    LoadValues(key);
    LoadQueries();

#pragma unroll 1
    for (; key < end_; key += stride) {
      typename Softmax::Scores scores = {};
      MultiplyKeys(scores);
      LoadKeys(key + stride);
      if (softmax_.Update(key, scores)) Rescale();
      MultiplyValues(scores);
      if (kernel_.keys <= Softmax::kFewKeys) {
        Softmax::KeepRemainders(scores);
        MultiplyValues(scores);
      }
      LoadValues(key + stride);
    }
    Leave();
    SyncBlock();
    Join();
  }

 private:
  using K = typename Kernel::K;
  using V = typename Kernel::V;
  using Value = typename V::Value;
  using Softmax = OnlineSoftmax<Kernel, 1>;
  using Word = Vector<u32, 4>;  // Of 8 halves.
  static constexpr int kWarps = Kernel::kThreads / kWarpSize;
  static constexpr int kCluster = Kernel::kCluster;
  static constexpr int kRows = Kernel::kTileRows;
  static constexpr int kKeys = Kernel::kTileKeys;
  static constexpr int kDepth = Kernel::kTileDepth;
  static constexpr int kColumns = Kernel::kTileColumns;
  static constexpr int kKeyWords = kDepth / 32;      // Of a key, in each thread of a quad.
  static constexpr int kValueWords = kColumns / 64;  // Of a value, in each of the 8 quads.
  static constexpr int kPrefetchedKeys = 512;        // A cache may well hold nothing beyond these.
  static constexpr int kSegments = kRows * kColumns / 4;

  // Four columns of a row's sums over some of the keys, which are relative to their `maximum`.
  struct Partial {
    Vector<f32, 4> sums;
    f32 maximum;
    f32 total;
  };

  struct Shared {
    Word queries[kRows][kDepth / 8];
    Vector<f32, 4> sums[kWarps][kSegments];
    Vector<f32, 4> inbox[kCluster > 1 ? kSegments : 1][2];
    ClusterExchange<kCluster, Kernel::kThreads> exchange;
    f32 maxima[kWarps][kRows];
    f32 totals[kWarps][kRows];
  };

  template <typename Operand>
  DEVICE Word Load(Index outer, Index inner) const {
    Vector<Value, 8> values;
    kernel_.Load(batch_, outer, inner, Operand{}, values);
    return Bitcast<Word>(values);
  }

  // While the kernel before still runs, a cache can already come in from memory.
  DEVICE void Prefetch(Index first) const {
    const Index key = Min<Index>(first + Lane() / 2, kernel_.keys - 1);
#pragma unroll
    for (int i = 0; i < Kernel::kTileDepth || i < kColumns; i += 32) {
      const int place = i + Lane() % 2 * 16;
      if (place < kernel_.depth) Prefetch<K>(key, place);
      if (place < kernel_.columns) Prefetch<V>(place, key);
    }
  }

  template <typename Operand>
  DEVICE void Prefetch(Index outer, Index inner) const {
    if constexpr (Operand::kIsPlain) {
      Index index;
      bool present;
      kernel_.Locate(batch_, outer, inner, Operand{}, index, present);
      if (present) PrefetchL2(kernel_.Base(Operand{}) + index);
    }
  }

  // The block computes each query once, since that may take a rotary embedding.
  DEVICE void LoadQueries() {
#pragma unroll 1
    for (int i = Thread(); i < kRows * kDepth / 8; i += Kernel::kThreads) {
      const int row = i / (kDepth / 8);
      const int word = i % (kDepth / 8);
      shared_.queries[row][word] =
          kernel_.depth == kDepth || 8 * word < kernel_.depth
              ? Load<typename Kernel::Q>(Min<Index>(first_row_ + row, kernel_.rows - 1), 8 * word)
              : Word{};
    }
    SyncBlock();
#pragma unroll
    for (int i = 0; i < kKeyWords; ++i)
      queries_[i] = shared_.queries[Min(Quad(), kRows - 1)][4 * i + QuadLane()];
  }

  // Keys past the end are hidden, and repeat the last. A cache may hold anything there.
  DEVICE void LoadKeys(Index first) {
    if (first >= end_) return;
#pragma unroll
    for (int i = 0; i < 2 * kKeyWords; ++i) {
      const Index key = Min<Index>(first + i / kKeyWords * 8 + Quad(), end_ - 1);
      const int depth = i % kKeyWords * 32 + 8 * QuadLane();
      keys_[i] = kernel_.depth == kDepth || depth < kernel_.depth ? Load<K>(key, depth) : Word{};
    }
  }

  // A thread has the values of the four keys whose probabilities it has.
  DEVICE void LoadValues(Index first) {
    if (first >= end_) return;
#pragma unroll
    for (int i = 0; i < 4 * kValueWords; ++i) {
      const Index key = Min<Index>(first + 2 * QuadLane() + i % 2 + i % 4 / 2 * 8, end_ - 1);
      values_[i / 4][i % 4] =
          Load<V>(Min<Index>(i / 4 * 64 + 8 * Quad(), kernel_.columns - 8), key);
    }
  }

  // Tensor cores do not mind the order along the depth, if queries and keys share it.
  DEVICE void MultiplyKeys(typename Softmax::Scores& scores) const {
#pragma unroll
    for (int i = 0; i < 2 * kKeyWords; ++i) {
      const Word& query = queries_[i / 2];
      const Word& key = keys_[i % 2 * kKeyWords + i / 2];
#pragma unroll
      for (int j = 0; j < 4; j += 2)
        MmaSync<Value>(scores[0][i % 2], {query[j], 0, query[j + 1], 0}, key[j], key[j + 1]);
    }
  }

  // The values are the left operand, so that no accumulator is wasted on 8 more rows. A thread's
  // sums are of its own columns, in the rows 2 * QuadLane() and the next.
  DEVICE void MultiplyValues(const typename Softmax::Scores& scores) {
    constexpr u32 kLow = 0x5410;
    constexpr u32 kHigh = 0x7632;
    typename Softmax::Probabilities probabilities;
    Softmax::PackProbabilities(scores, probabilities);
#pragma unroll
    for (int i = 0; i < 4 * kValueWords; ++i) {
      const auto pair = [&](int key, u32 halves) {
        return PermuteBytes(values_[i / 4][key][i % 4], values_[i / 4][key + 1][i % 4], halves);
      };
      MmaSync<Value>(accumulator_[i],
                     {pair(0, kLow), pair(0, kHigh), pair(2, kLow), pair(2, kHigh)},
                     probabilities[0][0][0], probabilities[0][0][2]);
    }
  }

  DEVICE void Rescale() {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const f32 factor = Shuffle(softmax_.factor(0), 4 * (2 * QuadLane() + row));
#pragma unroll
      for (auto& fragment : accumulator_) {
        fragment[row] *= factor;
        fragment[row + 2] *= factor;
      }
    }
  }

  DEVICE void Leave() const {
    const f32 total = softmax_.Total(0);
    if (QuadLane() == 0 && Quad() < kRows) {
      shared_.maxima[Warp()][Quad()] = softmax_.maximum(0);
      shared_.totals[Warp()][Quad()] = total;
    }
#pragma unroll
    for (int i = 0; i < 4 * kValueWords; ++i) {
      const int row = 2 * QuadLane() + i % 2;
      const auto& first = accumulator_[i / 2 * 2];
      const auto& second = accumulator_[i / 2 * 2 + 1];
      if (row < kRows) {
        shared_.sums[Warp()][row * (kColumns / 4) + i / 4 * 16 + 2 * Quad() + i % 4 / 2] = {
            first[i % 2], first[i % 2 + 2], second[i % 2], second[i % 2 + 2]};
      }
    }
  }

  // Joins kCount partials, in their order.
  template <int kCount, typename Get>
  DEVICE Partial Combine(Get get) const {
    Partial all = {{}, Softmax::kLeastMax, 0};
#pragma unroll
    for (int i = 0; i < kCount; ++i) all.maximum = Max(all.maximum, get(i).maximum);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const Partial each = get(i);
      const f32 weight = softmax_.Weight(each.maximum, all.maximum);
      all.total = MultiplyAdd(each.total, weight, all.total);
#pragma unroll
      for (int j = 0; j < 4; ++j) all.sums[j] = MultiplyAdd(each.sums[j], weight, all.sums[j]);
    }
    return all;
  }

  // Each block of a cluster finishes an equal share of the segments.
  DEVICE void Join() const {
    constexpr int kShare = kSegments / kCluster;
    if constexpr (kCluster > 1) shared_.exchange.Expect(sizeof shared_.inbox);
#pragma unroll 1
    for (int segment = Thread(); segment < kSegments; segment += Kernel::kThreads) {
      const int row = segment / (kColumns / 4);
      const Partial block = Combine<kWarps>([&](int warp) {
        return Partial{shared_.sums[warp][segment], shared_.maxima[warp][row],
                       shared_.totals[warp][row]};
      });
      if constexpr (kCluster > 1) {
        auto& place = shared_.inbox[part_ * kShare + segment % kShare];
        const f32 scale[4] = {block.maximum, block.total};
        shared_.exchange.Send(segment / kShare, &place[0], block.sums.items);
        shared_.exchange.Send(segment / kShare, &place[1], scale);
      } else {
        Store(segment, block);
      }
    }
    if constexpr (kCluster > 1) {
      shared_.exchange.Wait();
#pragma unroll 1
      for (int i = Thread(); i < kShare; i += Kernel::kThreads) {
        Store(part_ * kShare + i, Combine<kCluster>([&](int block) {
                const auto& [sums, scale] = shared_.inbox[block * kShare + i];
                return Partial{sums, scale[0], scale[1]};
              }));
      }
    }
  }

  DEVICE void Store(int segment, Partial partial) const {
    Origin at = {batch_, first_row_ + segment / (kColumns / 4), segment % (kColumns / 4) * 4};
    if (at.row >= kernel_.rows) return;
    if constexpr (Kernel::kIsSplit) {
      at.batch += part_ * kernel_.batches;
      if (at.column == 0) kernel_.StoreRow(at.batch, at.row, partial.maximum, partial.total);
    } else {
      const auto normalize = softmax_.NormalizerOf(at.row, partial.maximum, partial.total);
#pragma unroll
      for (f32& sum : partial.sums.items) sum = normalize(sum);
    }
    SegmentStore<Kernel, 4> store;
    store.Fetch(kernel_, at);
    store.Store(kernel_, at, partial.sums);
  }

  const Kernel& kernel_;
  Shared& shared_;
  const Index part_;
  const Index batch_;
  const Index first_row_;
  Softmax softmax_;
  Index end_;  // Of the keys that any of the rows sees.

  Word queries_[kKeyWords];
  Word keys_[2 * kKeyWords];
  Word values_[kValueWords][4];
  f32 accumulator_[4 * kValueWords][4] = {};
};

template <typename Kernel>
DEVICE void AttentionDecoding(const Kernel& kernel, Index block) {
  DecodingAttention<Kernel>(kernel, block).Run();
}
