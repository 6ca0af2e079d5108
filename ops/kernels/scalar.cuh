// The ScalarOps, as ops/ir/scalar_op.h defines them.
#pragma once

#include "ops/kernels/intrinsics.cuh"

template <typename To, typename From>
DEVICE To Bitcast(From value) {
  static_assert(sizeof(To) == sizeof(From));
  union {
    From from;
    To to;
  } both = {value};
  return both.to;
}

template <typename T>
using Bits = If<sizeof(T) == 1, u8, If<sizeof(T) == 2, u16, Word<T>>>;

template <typename T>
DEVICE T FromBits(Word<T> bits) {
  return Bitcast<T>(Bits<T>(bits));
}

template <typename T>
DEVICE T Highest() {
  if constexpr (kIsFloat<T>) {
    return T(Bitcast<f32>(0x7f800000));
  } else {
    return T(Bits<T>(~0ull) >> kIsSigned<T>);
  }
}

template <typename T>
DEVICE T Lowest() {
  return kIsFloat<T> || kIsSigned<T> ? T(-Highest<T>() - 1) : T(0);
}

DEVICE f32 Widen(bf16 value) { return Bitcast<f32>(u32(value.bits) << 16); }

template <typename To, typename From>
DEVICE To Cast(From value) {
  if constexpr (kSame<To, From>) {
    return value;
  } else if constexpr (kIsHalf<From>) {
    return Widen(value);
  } else if constexpr (kSame<To, f16>) {
    return RoundToF16(value);
  } else if constexpr (kSame<To, bf16>) {
    return RoundToBF16(value);
  } else if constexpr (kSame<To, f32> && (kSame<From, u8> || kSame<From, i8>)) {
    // The GPU converts integers at an eighth of its rate. At 2^23, a float's lowest bit counts 1.
    constexpr u32 kOffset = kIsSigned<From> ? 128 : 0;
    return Bitcast<f32>(u8(value) ^ (0x4b000000 | kOffset)) - f32((1 << 23) + kOffset);
  } else if constexpr (kIsFloat<From> && !kIsFloat<To> && !kSame<To, bool>) {
    if (value >= From(Highest<To>())) return Highest<To>();
    if (value <= From(Lowest<To>())) return Lowest<To>();
    return value == value ? To(value) : To(0);
  } else {
    return To(value);
  }
}

// The type in which T's arithmetic is defined to wrap around.
template <typename T>
using Wrapping = If<kIsFloat<T>, T, Word<T>>;

template <typename T>
DEVICE T Neg(T a) {
  return T(-Wrapping<T>(a));
}

template <typename T>
DEVICE T Add(T a, T b) {
  return T(Wrapping<T>(a) + Wrapping<T>(b));
}

template <typename T>
DEVICE T Sub(T a, T b) {
  return T(Wrapping<T>(a) - Wrapping<T>(b));
}

template <typename T>
DEVICE T Mul(T a, T b) {
  return T(Wrapping<T>(a) * Wrapping<T>(b));
}

// a * b + c, rounded once.
template <typename T>
DEVICE T MultiplyAdd(T a, T b, T c) {
  if constexpr (kSame<T, f32>) return fmaf(a, b, c);
  if constexpr (kSame<T, f64>) return fma(a, b, c);
  return Add(Mul(a, b), c);
}

template <typename T>
DEVICE T Abs(T a) {
  if constexpr (kSame<T, f32>) return fabsf(a);
  if constexpr (kSame<T, f64>) return fabs(a);
  return kIsSigned<T> && a <= 0 ? Neg(a) : a;
}

template <typename T>
DEVICE T Div(T a, T b) {
  if constexpr (!kIsFloat<T>) {
    if (b == 0) return 0;
    if (kIsSigned<T> && b == T(-1)) return Neg(a);
  }
  return a / b;
}

template <typename T>
DEVICE T Rem(T a, T b) {
  if constexpr (kIsFloat<T>) {
    return kSame<T, f32> ? T(fmodf(a, b)) : T(fmod(f64(a), f64(b)));
  } else {
    return b == 0 || (kIsSigned<T> && b == T(-1)) ? 0 : a % b;
  }
}

template <typename T>
DEVICE T Pow(T base, T exponent) {
  if constexpr (kIsFloat<T>) {
    // Norms and activations raise to these constants, and the branches then fold away.
    if (exponent == 2) return base * base;
    if (exponent == 3) return base * base * base;
    return kSame<T, f32> ? T(powf(base, exponent)) : T(pow(f64(base), f64(exponent)));
  } else {
    if (kIsSigned<T> && exponent <= T(-1) && base != 1 && base != T(-1)) return 0;
    T power = 1;
    for (Bits<T> rest = exponent; rest != 0; rest >>= 1) {
      if (rest & 1) power = Mul(power, base);
      base = Mul(base, base);
    }
    return power;
  }
}

#define SHAPEVM_LIBM(Name, function)                    \
  template <typename T>                                 \
  DEVICE T Name(T a) {                                  \
    if constexpr (kSame<T, f32>) return function##f(a); \
    if constexpr (kSame<T, f64>) return function(a);    \
  }
SHAPEVM_LIBM(Floor, floor)
SHAPEVM_LIBM(Ceil, ceil)
SHAPEVM_LIBM(Round, rint)
SHAPEVM_LIBM(Sqrt, sqrt)
SHAPEVM_LIBM(Exp, exp)
SHAPEVM_LIBM(Expm1, expm1)
SHAPEVM_LIBM(Log, log)
SHAPEVM_LIBM(Log1p, log1p)
SHAPEVM_LIBM(Sin, sin)
SHAPEVM_LIBM(Cos, cos)
SHAPEVM_LIBM(Tan, tan)
SHAPEVM_LIBM(Asin, asin)
SHAPEVM_LIBM(Acos, acos)
SHAPEVM_LIBM(Atan, atan)
SHAPEVM_LIBM(Sinh, sinh)
SHAPEVM_LIBM(Cosh, cosh)
SHAPEVM_LIBM(Tanh, tanh)
SHAPEVM_LIBM(Asinh, asinh)
SHAPEVM_LIBM(Acosh, acosh)
SHAPEVM_LIBM(Atanh, atanh)
SHAPEVM_LIBM(Erf, erf)
#undef SHAPEVM_LIBM

// erf(x) + 1 in a third of erf's instructions, and as close: within 2e-7. The polynomial is a
// minimax fit of log2(erfc(a)) / a, weighted by the error that it causes.
DEVICE f32 ErfPlusOne(f32 x) {
  constexpr f32 kCoefficients[] = {2.41986694e-4f, -8.49912816e-4f, -1.76900101e-3f, 2.90640704e-2f,
                                   -0.148817912f,  -0.918353558f,   -1.6279124f};
  const f32 a = Abs(x);
  f32 slope = -2.03076306e-5f;
#pragma unroll
  for (const f32 coefficient : kCoefficients) slope = MultiplyAdd(slope, a, coefficient);
  const f32 tail = FastExp2(slope * a);
  return x < 0 ? tail : 2 - tail;
}

// 1 / (1 + x) for an x that is not negative, as in a sigmoid. It takes a division's Newton step but
// not its branch, which would keep a thread's elements from overlapping. Working on a quarter keeps
// the reciprocal normal.
DEVICE f32 InverseOfOnePlus(f32 x) {
  const f32 quarter = MultiplyAdd(x, 0.25f, 0.25f);
  const f32 guess = FastReciprocal(quarter);
  const f32 inverse = MultiplyAdd(guess, MultiplyAdd(-quarter, guess, 1.0f), guess);
  return guess == 0 ? 0 : inverse * 0.25f;
}

template <typename T>
DEVICE T Not(T a) {
  if constexpr (kSame<T, bool>) {
    return !a;
  } else {
    return T(~a);
  }
}

#define SHAPEVM_OPERATOR(Result, Name, symbol) \
  template <typename T>                        \
  DEVICE Result Name(T a, T b) {               \
    return a symbol b;                         \
  }
SHAPEVM_OPERATOR(T, And, &)
SHAPEVM_OPERATOR(T, Or, |)
SHAPEVM_OPERATOR(T, Xor, ^)
SHAPEVM_OPERATOR(bool, Equal, ==)
SHAPEVM_OPERATOR(bool, Less, <)
SHAPEVM_OPERATOR(bool, LessEqual, <=)
#undef SHAPEVM_OPERATOR

template <typename T>
DEVICE T ShiftLeft(T a, T count) {
  return Bits<T>(count) < 8 * sizeof(T) ? T(Word<T>(a) << count) : T(0);
}

template <typename T>
DEVICE T ShiftRight(T a, T count) {
  if (Bits<T>(count) < 8 * sizeof(T)) return a >> count;
  return kIsSigned<T> ? a >> (8 * sizeof(T) - 1) : 0;
}

template <typename T>
DEVICE T Max(T a, T b) {
  if constexpr (kSame<T, f32>) return MaxOrNan(a, b);
  if constexpr (kSame<T, f64>) {
    if (a == b) return Bitcast<f64>(Bitcast<u64>(a) & Bitcast<u64>(b));  // 0 over -0.
  }
  return a > b || a != a ? a : b;
}

template <typename T>
DEVICE T Min(T a, T b) {
  if constexpr (kSame<T, f32>) return MinOrNan(a, b);
  if constexpr (kSame<T, f64>) return -Max(-a, -b);
  return a < b ? a : b;
}

template <typename T>
DEVICE T Select(bool condition, T a, T b) {
  return condition ? a : b;
}
