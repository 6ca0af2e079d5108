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
    for (int i = 0; i < kItems; i += Kernel::kVector) row_.LoadKeys(tile_.Column(i), &keys_[i]);
    if (Tile::Member() == 0) shared_.count = 0;

    const auto [low, high] = Bounds();
    u32 admitted = AtLeast(low);
    int count = TeamCount(admitted);
    if (count > Kernel::kCapacity) Tighten(low, high, admitted, count);
    Collect(admitted);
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

  // Sets of this thread's items are masks.
  DEVICE u32 AtLeast(Key bound) const {
    u32 items = 0;
#pragma unroll
    for (int i = 0; i < kItems; ++i) items |= keys_[i] >= bound ? 1u << i : 0;
    return items;
  }

  // Those whose place in the tile is before `end`.
  static DEVICE u32 Before(u32 end) {
    constexpr int kVector = Kernel::kVector;
    constexpr int kStride = Kernel::kTeam * kVector;
    const int in_last = Min(Max(int(end % kStride) - Tile::FirstPlace(), 0), kVector);
    return u32((u64(1) << (end / kStride * kVector + in_last)) - 1);
  }

  DEVICE int TeamCount(u32 items) {
    u32 sum = WarpSum(PopCount(items));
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
    while (PopCount(Ballot(best >= range.low)) < share)
      range.low = WarpMax(best < range.low ? best : Key(0));

    if constexpr (kWarps > 1) {
      if (Lane() == 0) shared_.bounds[Warp()] = range;
      SyncBlock();
      range = shared_.bounds[Lane() % kWarps];
      range = {~WarpMax(~range.low), WarpMax(range.high)};
    }
    return range;
  }

  // Narrows the admitted items down to at least k and no more than fit: by key, and then by place.
  DEVICE void Tighten(Key low, Key high, u32& admitted, int& count) {
    u32 above = 0;  // Those above `high`.
    // The first probe asks whether ties with `low` are all that is wrong.
    for (Key probe = low + 1; low < high; probe = high - (high - low) / 2) {
      const u32 items = AtLeast(probe);
      count = TeamCount(items);
      if (count < kernel_.kept) {
        high = probe - 1;
        above = items;
      } else {
        low = probe;
        admitted = items;
        if (count <= Kernel::kCapacity) return;
      }
    }

    const u32 with_ties = admitted;
    int too_few = 0;
    int too_many = Tile::kSize;
    do {
      const int end = (too_few + too_many) / 2;
      admitted = above | (with_ties & Before(end));
      count = TeamCount(admitted);
      (count < kernel_.kept ? too_few : too_many) = end;
    } while (count < kernel_.kept || count > Kernel::kCapacity);
  }

  DEVICE void Collect(u32 admitted) const {
    SyncWarp();  // The count is zero by now.
    if (admitted != 0) {
      Entry* next = &shared_.candidates[AtomicAdd<u32>(&shared_.count, PopCount(admitted))];
#pragma unroll
      for (int i = 0; i < kItems; ++i) {
        if (admitted >> i & 1) *next++ = Entry::Of(keys_[i], tile_.Column(i));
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
