// Operations on single elements.
#pragma once

#include <cstdint>

#include "absl/strings/string_view.h"

namespace shapevm {

// Operands and result share one type, unless a line says otherwise. Integers wrap around.
enum class ScalarOp : uint8_t {
  // Any type to any other. Floats truncate and saturate into integers, with NaN as 0; integers wrap
  // into narrower ones; anything but zero is true. Halves round once from f32, and other types
  // reach them through f32.
  kCast,
  kBitcast,  // Between types of one size, other than bool.

  // Numbers.
  kNeg,
  kAbs,
  kAdd,
  kSub,
  kMul,
  kDiv,  // Integers truncate, and give 0 for a divisor of 0.
  kRem,  // Has the sign of the dividend. Integers give 0 for a divisor of 0.
  kPow,  // A negative integer exponent gives 0, unless the base is 1 or -1.

  // Floats.
  kFloor,
  kCeil,
  kRound,  // Halfway cases go to the even neighbor.
  kSqrt,
  kExp,
  kExpm1,
  kLog,
  kLog1p,
  kSin,
  kCos,
  kTan,
  kAsin,
  kAcos,
  kAtan,
  kSinh,
  kCosh,
  kTanh,
  kAsinh,
  kAcosh,
  kAtanh,
  kErf,

  // Bitwise on integers, logical on bool.
  kNot,
  kAnd,
  kOr,
  kXor,

  // Integers. A count outside [0, bits) shifts every bit out; signed types shift in their sign.
  kShiftLeft,
  kShiftRight,

  // Any type.
  kMin,        // NaN if either operand is.
  kMax,        // NaN if either operand is.
  kEqual,      // Gives bool.
  kLess,       // Gives bool.
  kLessEqual,  // Gives bool.
  kSelect,     // (bool, if true, if false).
};

// In snake case: "less_equal".
absl::string_view Name(ScalarOp op);

// How a reduction, a scan or a scatter joins two elements. Sums and products take numbers, and run
// in f32 for halves. The others take any type, and treat NaN as the extreme.
enum class Combiner : uint8_t {
  kSum,
  kProduct,
  kMin,
  kMax,
  kArgMin,  // Reductions only. Ties go to the lower position.
  kArgMax,
  kReplace,  // Scatters only.
};

constexpr bool IsArg(Combiner combiner) {
  return combiner == Combiner::kArgMin || combiner == Combiner::kArgMax;
}

// In snake case: "arg_max".
absl::string_view Name(Combiner combiner);

}  // namespace shapevm
