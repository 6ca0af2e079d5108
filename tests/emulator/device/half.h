// Converts between f32 and the 16-bit floats as the GPU does, with F16C where it is enabled.
#pragma once

namespace shapevm::emulator {

inline constexpr unsigned short kHalfNan = 0x7fff;

inline unsigned BitsOf(float value) { return __builtin_bit_cast(unsigned, value); }
inline float FloatOf(unsigned bits) { return __builtin_bit_cast(float, bits); }

inline float WidenF16(unsigned short half) {
#ifdef __F16C__
  using Halves = short __attribute__((vector_size(16)));
  return __builtin_ia32_vcvtph2ps(Halves{static_cast<short>(half)})[0];
#else
  const unsigned sign = (half & 0x8000u) << 16;
  const unsigned magnitude = half & 0x7fffu;
  if (magnitude >= 0x7c00) return FloatOf(sign | 0x7f800000 | magnitude << 13);
  if (magnitude >= 0x0400) return FloatOf(sign | ((magnitude << 13) + ((127 - 15) << 23)));
  return FloatOf(sign | BitsOf(static_cast<float>(magnitude) * 0x1p-24f));
#endif
}

inline unsigned short NarrowToF16(float value) {
  if (__builtin_isnan(value)) return kHalfNan;
  const unsigned sign = BitsOf(value) >> 16 & 0x8000;
  const float magnitude = __builtin_fabsf(value);
  if (magnitude >= 0x1p16f) return sign | 0x7c00;
  // Next to 0.5, f32's last place is that of a subnormal f16, so the addition does the rounding.
  if (magnitude < 0x1p-14f) return sign | (BitsOf(magnitude + 0.5f) - BitsOf(0.5f));
  const unsigned rebiased = BitsOf(magnitude) - ((127 - 15) << 23);
  return sign | (rebiased + 0xfff + (rebiased >> 13 & 1)) >> 13;
}

inline float WidenBF16(unsigned short half) { return FloatOf(unsigned{half} << 16); }

inline unsigned short NarrowToBF16(float value) {
  if (__builtin_isnan(value)) return kHalfNan;
  const unsigned bits = BitsOf(value);
  return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

}  // namespace shapevm::emulator
