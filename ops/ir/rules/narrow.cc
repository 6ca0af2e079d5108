#include "ops/ir/rules/narrow.h"

#include <cmath>
#include <limits>

#include "ops/ir/rules/layout.h"

namespace shapevm::rules {
namespace {

using Specials = NarrowType::Specials;

constexpr double kNotANumber = std::numeric_limits<double>::quiet_NaN();
constexpr int kF32MantissaBits = 23;
constexpr int kF32Bias = 127;
constexpr int64_t kF32ExponentMask = int64_t{0xff} << kF32MantissaBits;
constexpr int kF64MantissaBits = 52;

// The number that the lowest bits of an integer spell.
Array LowInteger(const Array& x, const NarrowType& type) {
  const Array bits = Cast(x, type.carrier);
  if (IsUnsigned(type.carrier)) return bits & ((1 << type.bits) - 1);
  return MoveDown(MoveUp(bits, 8 - type.bits), 8 - type.bits);
}

// `code` is u32. With its fields moved to those of an f32, subnormals too are only a factor off.
Array DecodeFloat(const Array& code, const NarrowType& type) {
  const int sign_bit = type.bits - 1;
  const Array fields = MoveUp(code & ((1 << sign_bit) - 1), kF32MantissaBits - type.mantissa_bits);
  const Array sign = MoveUp(MoveDown(code, sign_bit), 31);
  Array x = Reinterpret(sign | fields, DType::kF32) * std::ldexp(1.0, kF32Bias - type.bias);
  if (type.specials == Specials::kNone) return x;
  if (type.specials == Specials::kNanAtNegativeZero) {
    return Where(Equal(code, 1 << sign_bit), kNotANumber, x);
  }
  if (type.specials == Specials::kNan) return Where(Abs(x) > type.largest, kNotANumber, x);
  const double infinite = std::ldexp(1.0, type.bias + 1);
  return Where(Abs(x) < infinite, x, Where(Abs(x) > infinite, kNotANumber, x * kInfinity));
}

// `code` is u32. The lowest power is subnormal in f32.
Array DecodePower(const Array& code, const NarrowType& type) {
  const Array x = Max(Reinterpret(MoveUp(code, kF32MantissaBits), DType::kF32), type.lowest);
  return Where(x > type.largest, kNotANumber, x);
}

// An f64 stays one, so that it is rounded once.
Array RoundFloat(const Array& given, const NarrowType& type, bool saturates) {
  const Array x = Clamp(AsFloat(given), 2 * type.lowest, 2 * type.largest);
  const Array exponent = Reinterpret(Cast(x, DType::kF32), DType::kU32) & kF32ExponentMask;
  const Array binade = Max(Reinterpret(exponent, DType::kF32), std::ldexp(1.0, 1 - type.bias));
  const Array step = Cast(binade * std::ldexp(1.0, -type.mantissa_bits), x.dtype());
  Array y = Cast(Unary(ScalarOp::kRound, x / step) * step, DType::kF32);
  if (type.specials == Specials::kNanAtNegativeZero) y = Where(Equal(y, 0), 0, y);
  if (type.specials == Specials::kNone) y = Where(IsNan(y), 0, y);
  if (saturates || type.specials == Specials::kNone) return Clamp(y, type.lowest, type.largest);
  const double overflow = type.specials == Specials::kInfinityAndNan ? kInfinity : kNotANumber;
  return Where(Abs(y) > type.largest, y * overflow, y);
}

// In f64, where every one of the powers is normal.
Array RoundToPower(const Array& given, const NarrowType& type, bool saturates,
                   PowerRounding rounding) {
  constexpr int64_t kUnit = int64_t{1} << kF64MantissaBits;
  const Array x = Abs(Cast(given, DType::kF64));
  Array bits = Reinterpret(Clamp(x, type.lowest, 2 * type.largest), DType::kU64);
  if (rounding == PowerRounding::kUp) bits = bits + (kUnit - 1);
  if (rounding == PowerRounding::kNearest) bits = bits + kUnit / 2;
  const Array y = Reinterpret(bits & -kUnit, DType::kF64);
  const Array is_valid = saturates ? !IsNan(x) : (x >= type.lowest) & (y <= type.largest);
  return Cast(Where(is_valid, Min(y, type.largest), kNotANumber), DType::kF32);
}

}  // namespace

Array Reinterpret(const Array& x, DType dtype) {
  return x.builder().Apply(primitive::Elementwise{ScalarOp::kBitcast}, dtype, x.shape(), {x});
}

// The first step on the bytes has a larger result than they are. Constant folding therefore stores
// no step, and weights stay packed.
Array UnpackNarrow(const Array& bytes, const NarrowType& type) {
  const int per_byte = 8 / type.bits;
  Array code = bytes;
  if (per_byte > 1) {
    const Array shifts = Cast(Iota(bytes.builder(), per_byte) * type.bits, DType::kU8);
    code = Reshape(MoveDown(Unsqueeze(bytes, bytes.rank()), shifts),
                   Join({bytes.sizes(0, bytes.rank() - 1), {bytes.size(-1) * per_byte}}));
  }
  if (IsInteger(type.carrier)) return LowInteger(code, type);
  code = Cast(code, DType::kU32);
  return type.mantissa_bits == 0 ? DecodePower(code, type) : DecodeFloat(code, type);
}

Array UnpackLevels(const Array& levels, int64_t bits) {
  return bits >= 8 ? levels : UnpackNarrow(levels, *FindNarrowType(bits == 2 ? "uint2" : "uint4"));
}

Array Narrow(const Array& x, const NarrowType& type, bool saturates, PowerRounding rounding) {
  if (IsInteger(type.carrier)) {
    return LowInteger(IsFloat(x.dtype()) ? Cast(Unary(ScalarOp::kRound, x), DType::kI32) : x, type);
  }
  if (type.mantissa_bits == 0) return RoundToPower(x, type, saturates, rounding);
  return RoundFloat(x.dtype() == DType::kBool ? Cast(x, DType::kF32) : x, type, saturates);
}

}  // namespace shapevm::rules
