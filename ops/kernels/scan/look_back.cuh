// Decoupled look-back: passes prefixes along a chain of tiles, with the same bits every time.
#pragma once

#include "ops/kernels/prelude.cuh"

// What a tile has published so far. Each word holds 32 bits of the value beside the stage, so a
// reader needs no fence. All zero means nothing yet.
template <typename T>
struct TileStatus {
  enum Stage : u32 { kInvalid, kAggregate, kInclusivePrefix };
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
    return low >> 32 == high >> 32 ? Stage(low >> 32) : kInvalid;
  }

  u64 words[kWords];
};

// Publishes this tile's aggregate, and returns its exclusive prefix. A whole warp calls it, with
// kLanes neighboring lanes for each chain, and each lane watches one earlier tile.
//
// It folds from left to right, starting at the nearest inclusive prefix. Each of those was made
// that way too, so the result does not depend on which one was ready first.
template <typename Combiner, int kLanes, typename T>
DEVICE T LookBack(TileStatus<T>* chain, Index tile, T aggregate) {
  using Status = TileStatus<T>;
  const int lane = Lane() % kLanes;
  const int first_lane = Lane() - lane;
  if (lane == 0) chain[tile].Publish(Status::kAggregate, aggregate);

  T value;
  u32 is_prefix;  // A bit for each lane of the chain.
  bool ready = false;
  while (Ballot(!ready) != 0) {
    const Index watched = tile - kLanes + lane;
    value = Combiner::Identity();
    const u32 stage = watched < 0 ? Status::kInclusivePrefix : chain[watched].Read(value);
    constexpr u32 kMask = ~0u >> (kWarpSize - kLanes);
    is_prefix = Ballot(stage == Status::kInclusivePrefix) >> first_lane & kMask;
    const u32 is_invalid = Ballot(stage == Status::kInvalid) >> first_lane & kMask;
    // Of two disjoint masks, the larger has the higher bit, and so the nearer tile.
    ready = is_prefix > is_invalid;
  }

  // What lies before the nearest inclusive prefix is already in it.
  if (is_prefix >> lane > 1) value = Combiner::Identity();
  T before = Combiner::Identity();
#pragma unroll
  for (int i = 0; i < kLanes; ++i) before = Combiner::Join(before, Shuffle(value, first_lane + i));
  if (lane == 0) chain[tile].Publish(Status::kInclusivePrefix, Combiner::Join(before, aggregate));
  return before;
}
