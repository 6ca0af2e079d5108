// Turns a vector of packed integers into (level - zero point) * scale, in two or three instructions
// each. The results are those of the plain formula in f32, bit for bit.
//
// Nothing is converted. A level's byte goes into the mantissa of a power of two in which the
// level's lowest bit counts 1, and an exact addition takes that power and the zero point off.
#pragma once

#include "ops/kernels/scalar.cuh"

// Levels of kBits bits, lowest first. Signed ones are whole bytes. The zero point is an integer of
// at most 255 in magnitude.
template <int kBits, typename Byte, int kBytes>
class Levels {
 public:
  static constexpr int kCount = 8 * kBytes / kBits;

  DEVICE Levels(const Vector<Byte, kBytes>& bytes, f32 zero_point)
      : words_(Bitcast<Vector<u32, kBytes / 4>>(bytes)),
        zero_point_(kIsSigned<Byte> ? zero_point + 128 : zero_point) {}

  DEVICE Vector<f32, kCount> Times(f32 scale) const {
    Vector<f32, kCount> values;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const u32 masked = WordOf(i) & Mask(i) * 0x01010101;
      const f32 power = 1 << (23 - Shift(i));
      const f32 raised =
          Bitcast<f32>(PermuteBytes(Bitcast<u32>(power), masked, 0x3214 | ByteOf(i)));
      values[i] = (raised - (power + zero_point_)) * scale;
    }
    return values;
  }

  DEVICE Vector<f16, kCount> Times(f16 scale) const {
    constexpr u32 kPowers = 0x4c545c64;  // The high bytes of 2^10, 2^8, 2^6 and 2^4.
    Vector<u32, kCount / 2> pairs;
#pragma unroll
    for (int i = 0; i < kCount; i += 2) {
      const u32 places =
          0x0404 | ByteOf(i) | Shift(i) / 2 << 4 | ByteOf(i + 1) << 8 | Shift(i + 1) / 2 << 12;
      const u32 mask = 0xff00ff00 | Mask(i) | Mask(i + 1) << 16;
      const u32 raised = PermuteBytes(kPowers, WordOf(i), places) & mask;
      const u32 offsets =
          PackF16(-(1024 >> Shift(i)) - zero_point_, -(1024 >> Shift(i + 1)) - zero_point_);
      pairs[i / 2] = AddAndMultiplyF16Pairs(raised, offsets, scale.bits * 0x10001u);
    }
    return Bitcast<Vector<f16, kCount>>(pairs);
  }

 private:
  // Where level i lies.
  DEVICE u32 WordOf(int i) const {
    return words_[i * kBits / 32] ^ (kIsSigned<Byte> ? 0x80808080 : 0);
  }
  static DEVICE u32 ByteOf(int i) { return i * kBits / 8 % 4; }
  static DEVICE int Shift(int i) { return i * kBits % 8; }
  static DEVICE u32 Mask(int i) { return ((1u << kBits) - 1) << Shift(i); }

  const Vector<u32, kBytes / 4> words_;
  const f32 zero_point_;
};

template <int kBits, typename Byte, int kBytes, typename Scale>
DEVICE auto Dequantize(const Vector<Byte, kBytes>& bytes, f32 zero_point, Scale scale) {
  return Levels<kBits, Byte, kBytes>(bytes, zero_point).Times(scale);
}
