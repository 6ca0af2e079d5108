// Sorts a tile with a bitonic network, as far as possible within each thread's registers.
#pragma once

#include "ops/kernels/sort/entry.cuh"

// Member m ends with the ranks from m * kItems on. Each merge first compares an entry with its
// mirror image, so that every comparison sends the better entry the same way.
template <typename Kernel>
class BitonicSort {
 public:
  DEVICE void Run(const Kernel& kernel, Index block) {
    const Tile tile(kernel, block);
    const StageRow<Kernel> row(kernel, tile.row);
#pragma unroll
    for (int i = 0; i < kItems; i += Kernel::kVector) {
      Key keys[Kernel::kVector];
      const Index column = tile.Column(i);
      row.LoadKeys(column, keys);
#pragma unroll
      for (int j = 0; j < Kernel::kVector; ++j) items_[i + j] = Entry::Of(keys[j], column + j);
    }

    SortOwn<kItems>();
#pragma unroll 1
    for (int members = 2; members <= Kernel::kTeam; members *= 2) {
      CompareWithMember<true>(members - 1, members / 2);
#pragma unroll 1
      for (int mask = members / 4; mask > 0; mask /= 2) CompareWithMember<false>(mask, mask);
      FinishMerge<kItems / 2>();
    }

    // Through shared memory, neighboring threads get neighboring ranks.
    Share();
    const int first_thread = Thread() - Tile::Member();
#pragma unroll 4
    for (u32 rank = Tile::Member(); rank < tile.kept; rank += Kernel::kTeam) {
      row.Write(tile.first_result + rank, Shared()[first_thread + rank / kItems][rank % kItems]);
    }
  }

 private:
  using Key = typename Kernel::Key;
  using Entry = ::Entry<Key>;
  using Tile = ::Tile<Kernel>;
  static constexpr int kItems = Kernel::kItems;

  // The padding spreads the threads over all banks.
  static DEVICE auto& Shared() { return SharedAs<Kernel, Entry[Kernel::kThreads][kItems + 1]>(); }

  DEVICE void Share() const {
    Tile::Sync();
#pragma unroll
    for (int i = 0; i < kItems; ++i) Shared()[Thread()][i] = items_[i];
    Tile::Sync();
  }

  template <int kMask>
  DEVICE void CompareOwn() {
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      if (i > (i ^ kMask)) continue;
      const Entry a = items_[i];
      const Entry b = items_[i ^ kMask];
      const bool swap = b.Beats(a);
      items_[i] = Either(swap, b, a);
      items_[i ^ kMask] = Either(swap, a, b);
    }
  }

  template <int kDistance>
  DEVICE void FinishMerge() {
    if constexpr (kDistance > 0) {
      CompareOwn<kDistance>();
      FinishMerge<kDistance / 2>();
    }
  }

  // Sorts each run of kRun items.
  template <int kRun>
  DEVICE void SortOwn() {
    if constexpr (kRun > 1) {
      SortOwn<kRun / 2>();
      CompareOwn<kRun - 1>();
      FinishMerge<kRun / 4>();
    }
  }

  // The partner differs in the bits of `mask`, of which `top_bit` is the highest.
  template <bool kMirrored>
  DEVICE void CompareWithMember(int mask, int top_bit) {
    const bool keeps_worse = (Thread() & top_bit) != 0;
    if (Kernel::kTeam <= kWarpSize || mask < kWarpSize) {
      CompareAll<kMirrored>(keeps_worse, [&](int i) { return ShuffleXor(items_[i], mask); });
    } else {
      Share();
      CompareAll<kMirrored>(keeps_worse, [&](int i) { return Shared()[Thread() ^ mask][i]; });
    }
  }

  template <bool kMirrored, typename Fetch>
  DEVICE void CompareAll(bool keeps_worse, Fetch fetch) {
#pragma unroll
    for (int i = 0; i < kItems / 2; ++i) {
      const int mirror = kItems - 1 - i;
      const Entry first = fetch(kMirrored ? mirror : i);
      const Entry second = fetch(kMirrored ? i : mirror);
      items_[i] = Either(first.Beats(items_[i]) != keeps_worse, first, items_[i]);
      items_[mirror] = Either(second.Beats(items_[mirror]) != keeps_worse, second, items_[mirror]);
    }
  }

  // By value and by field, so that the items stay in registers.
  static DEVICE Entry Either(bool first, Entry a, Entry b) {
    return {first ? a.inverted_column : b.inverted_column, first ? a.key : b.key};
  }

  Entry items_[kItems];
};

template <typename Kernel>
DEVICE void SortTile(const Kernel& kernel, Index block) {
  BitonicSort<Kernel>().Run(kernel, block);
}
