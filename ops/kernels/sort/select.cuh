// Finds the few best entries of a tile without sorting it. The team is a warp or the whole block.
//
// The k-th best of the threads' own maxima bounds the answer from below, and as a rule few entries
// reach that bound. Only those are ranked. Where too many do, as in sorted rows or among ties,
// bisection tightens the bound first, in a number of steps that the key's width limits.
#pragma once

#include "ops/kernels/sort/entry.cuh"

DEVICE u64 WarpMax(u64 key) {
  const u32 high = WarpMax(u32(key >> 32));
  return u64(high) << 32 | WarpMax(u32(key >> 32) == high ? u32(key) : 0u);
}

template <typename Kernel>
class Selection {
 public:
  DEVICE Selection(const Kernel& kernel, Index block)
      : kernel_(kernel),
        tile_(kernel, block),
        row_(kernel, tile_.row),
        shared_(SharedAs<Kernel, Shared[Kernel::kThreads / Kernel::kTeam]>()[Tile::Team()]) {}

  DEVICE void Run() {
#pragma unroll
    for (int i = 0; i < kItems; i += Kernel::kVector)
      row_.LoadKeys(tile_.first + Tile::Place(i), &keys_[i]);
    if (Tile::Member() == 0) shared_.count = 0;

    const auto [low, high] = Bounds();
    const Cut cut{low, Tile::kSize};
    const int own = CountOwn(cut);
    int count = TeamSum(own);
    if (count <= Kernel::kCapacity) {
      Collect(cut, own);
    } else {
      const Cut tight = Tighten(low, high, count);
      Collect(tight, CountOwn(tight));
    }
    Rank(count);
  }

 private:
  using Key = typename Kernel::Key;
  using Entry = ::Entry<Key>;
  using Tile = ::Tile<Kernel>;
  static constexpr int kItems = Kernel::kItems;
  static constexpr int kWarps = Kernel::kTeam / kWarpSize;

  struct KeyRange {
    Key low;
    Key high;
  };

  struct Shared {
    Entry candidates[Kernel::kCapacity];
    KeyRange bounds[kWarps];
    u32 sums[2][kWarps];
    u32 count;
  };

  // Admits the entries above `key`, and those equal to it that lie before `end`.
  struct Cut {
    Key key;
    int end;
  };

  DEVICE bool Admits(Cut cut, int item) const {
    if (cut.end == Tile::kSize || Tile::Place(item) < cut.end) return keys_[item] >= cut.key;
    return keys_[item] > cut.key;
  }

  DEVICE int CountOwn(Cut cut) const {
    int count = 0;
#pragma unroll
    for (int i = 0; i < kItems; ++i) count += Admits(cut, i);
    return count;
  }

  DEVICE int TeamSum(int own) {
    u32 sum = WarpSum(own);
    if constexpr (kWarps > 1) {
      u32(&sums)[kWarps] = shared_.sums[turn_ ^= 1];
      if (Lane() == 0) sums[Warp()] = sum;
      SyncBlock();
      sum = WarpSum(Lane() < kWarps ? sums[Lane()] : 0);
    }
    return sum;
  }

  // The k-th best key lies in this range.
  DEVICE KeyRange Bounds() const {
    Key best = 0;
#pragma unroll
    for (int i = 0; i < kItems; ++i) best = Max(best, keys_[i]);

    // Each warp vouches for its share of the k.
    const Key highest = WarpMax(best);
    KeyRange range{highest, highest};
    const int share = (kernel_.kept + kWarps - 1) / kWarps;
    while (CountBits(Ballot(best >= range.low)) < share)
      range.low = WarpMax(best < range.low ? best : Key(0));

    if constexpr (kWarps > 1) {
      if (Lane() == 0) shared_.bounds[Warp()] = range;
      SyncBlock();
      range = shared_.bounds[Lane() % kWarps];
      range = {~WarpMax(~range.low), WarpMax(range.high)};
    }
    return range;
  }

  // Finds a cut that admits at least k entries and no more than fit, and updates their count.
  DEVICE Cut Tighten(Key low, Key high, int& count) {
    // The first probe asks whether ties with `low` are all that is wrong.
    for (Key probe = low + 1; low < high; probe = high - (high - low) / 2) {
      const int admitted = TeamSum(CountOwn({probe, Tile::kSize}));
      if (admitted < kernel_.kept) {
        high = probe - 1;
        continue;
      }
      low = probe;
      count = admitted;
      if (count <= Kernel::kCapacity) return {low, Tile::kSize};
    }

    int too_few = 0;
    int too_many = Tile::kSize;
    while (true) {
      const Cut cut{low, (too_few + too_many) / 2};
      count = TeamSum(CountOwn(cut));
      if (count >= kernel_.kept && count <= Kernel::kCapacity) return cut;
      (count < kernel_.kept ? too_few : too_many) = cut.end;
    }
  }

  DEVICE void Collect(Cut cut, int own) const {
    SyncWarp();  // The count is zero by now.
    if (own > 0) {
      Entry* next = &shared_.candidates[AtomicAdd<u32>(&shared_.count, own)];
#pragma unroll
      for (int i = 0; i < kItems; ++i) {
        if (Admits(cut, i)) *next++ = Entry::Of(keys_[i], tile_.first + Tile::Place(i));
      }
    }
    Tile::Sync();
  }

  DEVICE void Rank(int count) const {
    for (int i = Tile::Member(); i < count; i += Kernel::kTeam) {
      const Entry entry = shared_.candidates[i];
      int rank = 0;
#pragma unroll 4
      for (int j = 0; j < count; ++j) rank += shared_.candidates[j].Beats(entry);
      // Among equal keys, an earlier stage's order is the order of the columns.
      if (rank < tile_.kept) {
        row_.Write(tile_.first_result + rank, Kernel::kFirst ? entry : row_.Read(entry.column()));
      }
    }
  }

  const Kernel& kernel_;
  const Tile tile_;
  const StageRow<Kernel> row_;
  Shared& shared_;
  Key keys_[kItems];
  int turn_ = 0;  // Sums alternate between two buffers, and so need one barrier each.
};

template <typename Kernel>
DEVICE void SelectBest(const Kernel& kernel, Index block) {
  Selection<Kernel>(kernel, block).Run();
}
