// An operand's tile in shared memory, as tensor cores read it.
#pragma once

#include "ops/kernels/matmul/operand.cuh"

enum MmaSide { kLeft, kRight };

// A *line* is 128 bytes, which run along the inner axis if the tile is K-major. Its 16-byte words
// are swizzled by its number, so that eight lines of one word cover all banks. TMA writes this
// layout and wgmma reads it. A tile that is wider than a line is a series of TMA boxes.
template <typename Source, int kOuterSize, int kInnerSize>
class alignas(1024) SharedTile {
 public:
  using Operand = Source;
  using T = typename Operand::Value;
  static constexpr int kOuter = kOuterSize;
  static constexpr int kInner = kInnerSize;
  static constexpr bool kKMajor = Operand::kKMajor;
  static constexpr u32 kLineSize = 128 / sizeof(T);
  static constexpr int kBoxes = ((kKMajor ? kInner : kOuter) + kLineSize - 1) / kLineSize;
  static constexpr int kBoxBytes = (kKMajor ? kOuter : kInner) * 128;

  // In bytes, before the swizzle.
  static DEVICE u32 Offset(u32 outer, u32 inner) {
    const u32 place = kKMajor ? inner : outer;
    return place / kLineSize * kBoxBytes + (kKMajor ? outer : inner) * 128 +
           place % kLineSize * sizeof(T);
  }

  DEVICE T* At(int outer, int inner) {
    const u32 place = kKMajor ? inner : outer;
    const int line = kKMajor ? outer : inner;
    return reinterpret_cast<T*>(
        &boxes_[place / kLineSize][line][place % kLineSize * sizeof(T) ^ (line & 7) * 16]);
  }

  // Loads 16 outer elements by 32 bytes of inner ones, as four matrices for mma.sync. Its registers
  // must be neighbors, so the outer half varies fastest in a left operand, and the inner half in a
  // right one.
  //
  // Fragments start at multiples of their size, so the lane's own share of the address is the same
  // for all. Keeping it apart saves a register for each.
  template <MmaSide kSide>
  DEVICE void LoadFragment(u32 (&to)[4], int outer, int inner) {
    constexpr bool kLinesFirst = kKMajor == (kSide == kLeft);
    const u32 lane = Lane();
    const u32 own_line = lane % 8 + (kLinesFirst ? lane / 8 % 2 : lane / 16) * 8;
    const u32 own_word = (kLinesFirst ? lane / 16 : lane / 8 % 2) ^ lane % 8;
    const u32 place = kKMajor ? inner : outer;
    const int own = (own_line * 128 + own_word * 16) ^ place % kLineSize * sizeof(T);
    LdMatrix<!kKMajor>(
        to, reinterpret_cast<u8*>(&boxes_[place / kLineSize][kKMajor ? outer : inner]) + own);
    if constexpr (Operand::kRoundsToTf32 && Operand::kUsesCpAsync) {
#pragma unroll
      for (u32& word : to) word = RoundToTf32(Bitcast<f32>(word));
    }
  }

 private:
  u8 boxes_[kBoxes][kBoxBytes / 128][128];
};

// Adds a * one half of the 16 columns of b, as LoadFragment gives them.
template <typename T>
DEVICE void MultiplyFragment(f32 (&sums)[4], const u32 (&a)[4], const u32 (&b)[4], int half) {
  if constexpr (kIsHalf<T>) {
    MmaSync<T>(sums, a, b[2 * half], b[2 * half + 1]);
  } else {
    MmaSyncTf32(sums, a, b[2 * half], b[2 * half + 1]);
  }
}
