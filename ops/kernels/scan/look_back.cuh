// Passes running totals along a chain of tiles, in one launch and with the same bits every time.
#pragma once

#include "ops/kernels/prelude.cuh"

// What a tile has published so far. Each word holds 32 bits of the value beside the stage, so a
// reader needs no fence. All zero means nothing yet.
template <typename T>
struct Link {
  enum Stage : u32 { kNothing, kOwnTotal, kRunningTotal };
  static constexpr int kWords = sizeof(Word<T>) / 4;

  DEVICE void Publish(Stage stage, T value) {
    const u64 bits = Bitcast<Bits<T>>(value);
#pragma unroll
    for (int i = 0; i < kWords; ++i)
      StoreRelaxed(&words[i], u64(stage) << 32 | u32(bits >> 32 * i));
  }

  DEVICE Stage Read(T& value) const {
    const u64 low = LoadRelaxed(&words[0]);
    const u64 high = kWords == 1 ? low : LoadRelaxed(&words[kWords - 1]);
    value = FromBits<T>(Word<T>(high << 32 | u32(low)));
    return low >> 32 == high >> 32 ? Stage(low >> 32) : kNothing;
  }

  u64 words[kWords];
};

// Publishes this tile's total, and returns the total of all tiles before it. A whole warp calls it,
// with kLanes neighboring lanes for each chain, and each lane watches kDepth tiles.
//
// It folds from left to right, starting at the nearest running total. Every running total was made
// that way too, so the result does not depend on which one was ready first.
template <typename Combiner, int kLanes, int kDepth, typename T>
DEVICE T LookBack(Link<T>* chain, Index tile, T own_total) {
  const int lane = Lane() % kLanes;
  const int first_lane = Lane() - lane;
  if (lane == 0) chain[tile].Publish(Link<T>::kOwnTotal, own_total);

  T values[kDepth];
  u32 is_running[kDepth];  // A bit for each lane of the chain.
  bool ready = false;
  while (Ballot(!ready) != 0) {
    u32 stages[kDepth];
#pragma unroll
    for (int i = 0; i < kDepth; ++i) {
      const Index watched = tile - (kDepth - i) * kLanes + lane;
      values[i] = Combiner::Identity();
      stages[i] = watched < 0 ? Link<T>::kRunningTotal : chain[watched].Read(values[i]);
    }
    ready = false;
#pragma unroll
    for (int i = 0; i < kDepth; ++i) {
      constexpr u32 kMask = ~0u >> (kWarpSize - kLanes);
      is_running[i] = Ballot(stages[i] == Link<T>::kRunningTotal) >> first_lane & kMask;
      const u32 is_missing = Ballot(stages[i] == Link<T>::kNothing) >> first_lane & kMask;
      // Of two disjoint masks, the larger has the higher bit, and so the nearer tile.
      if (is_running[i] != is_missing) ready = is_running[i] > is_missing;
    }
  }

  // What lies before the nearest running total is already in it.
  bool superseded = false;
#pragma unroll
  for (int i = kDepth - 1; i >= 0; --i) {
    if (superseded || is_running[i] >> lane > 1) values[i] = Combiner::Identity();
    superseded |= is_running[i] != 0;
  }
  T before = Combiner::Identity();
#pragma unroll
  for (int i = 0; i < kDepth; ++i) {
#pragma unroll
    for (int j = 0; j < kLanes; ++j)
      before = Combiner::Join(before, Shuffle(values[i], first_lane + j));
  }
  if (lane == 0) chain[tile].Publish(Link<T>::kRunningTotal, Combiner::Join(before, own_total));
  return before;
}
