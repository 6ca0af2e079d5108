// 3xTF32: products of f32 with f32's accuracy, from three products of tf32 (Ootomo and Yokota,
// 2022).
//
// Each operand is a high part plus a low one. The result is high * high, plus a *correction* of
// high * low and low * high. Tensor cores truncate as they add, so the caller keeps the correction
// in a sum of its own, and adds the high products of each step outside the core.
#pragma once

#include "ops/kernels/prelude.cuh"

// Low parts are scaled up, so that those of tiny numbers keep their digits.
constexpr f32 kLowScale = 2048;

// A tf32 near the value. No number becomes zero or infinite, so the high products alone give every
// infinity and NaN that f32's would. One multiply-add raises the value by 0.35 to 0.7 of a tf32's
// last place, and a subnormal by a whole one, before its last bits are dropped.
DEVICE f32 HighPart(f32 value) {
  constexpr u32 kDropped = (1 << 13) - 1;
  constexpr f32 kRaise = 1 + 0.7f / 2048;
  const f32 least = copysignf(Bitcast<f32>(kDropped), value);
  return Bitcast<f32>(Bitcast<u32>(MultiplyAddTowardZero(value, kRaise, least)) & ~kDropped);
}

DEVICE f32 LowPart(f32 value, f32 high) { return (value - high) * kLowScale; }

// A fragment of an operand, as tensor cores take it from registers. `highs` may be `fragment`.
DEVICE void SplitIntoTf32(const u32 (&fragment)[4], u32 (&highs)[4], u32 (&lows)[4]) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const f32 value = Bitcast<f32>(fragment[i]);
    const f32 high = HighPart(value);
    highs[i] = Bitcast<u32>(high);
    lows[i] = Bitcast<u32>(LowPart(value, high));
  }
}

// The first kThreads threads leave the high parts of `tiles` in place, and put the low ones in
// `lows`. Both are in shared memory, in any one layout.
template <int kThreads, typename Tiles>
DEVICE void SplitIntoTf32(Tiles& tiles, Tiles& lows) {
  using Word = Vector<f32, 4>;
  constexpr int kWords = sizeof(Tiles) / sizeof(Word);
  constexpr int kTurns = (kWords + kThreads - 1) / kThreads;
  constexpr int kBatch = 4;  // Loads that are under way together.
  Word* high = reinterpret_cast<Word*>(&tiles) + Thread();
  Word* low = reinterpret_cast<Word*>(&lows) + Thread();
  const auto exists = [](int turn) {
    return turn < kWords / kThreads || (turn < kTurns && Thread() < kWords % kThreads);
  };
#pragma unroll
  for (int first = 0; first < kTurns; first += kBatch) {
    Word words[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (exists(first + i)) words[i] = high[(first + i) * kThreads];
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (!exists(first + i)) continue;
      Word rounded;
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        rounded[j] = HighPart(words[i][j]);
        words[i][j] = LowPart(words[i][j], rounded[j]);
      }
      high[(first + i) * kThreads] = rounded;
      low[(first + i) * kThreads] = words[i];
    }
  }
}

// An infinite operand makes the correction NaN, whatever the sum.
DEVICE f32 Corrected(f32 sum, f32 correction) {
  return fabsf(correction) < -Lowest<f32>() ? MultiplyAdd(correction, 1 / kLowScale, sum) : sum;
}
