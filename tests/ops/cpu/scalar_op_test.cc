// Pins the scalar ops where C++ leaves them undefined, or where libraries disagree.
#include <cmath>
#include <cstring>
#include <limits>
#include <vector>

#include "gtest/gtest.h"
#include "ops/cpu/evaluate.h"
#include "ops/cpu/host_tensor.h"
#include "tests/ops/support/bounds.h"
#include "tests/ops/support/read_element.h"
#include "tests/ops/support/tensors.h"

namespace shapevm::test {
namespace {

using enum DType;
using enum ScalarOp;

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr int64_t kLowest = std::numeric_limits<int64_t>::min();
constexpr int64_t kHighest = std::numeric_limits<int64_t>::max();

Tensor Apply(ScalarOp op, DType result, const std::vector<Tensor>& operands) {
  return cpu::Evaluate({primitive::Elementwise{op}, result, operands[0].shape()}, operands).value();
}

Tensor Integer(DType dtype, int64_t value) {
  Tensor tensor = cpu::Allocate(dtype, {}).value();
  std::memcpy(tensor.data(), &value, SizeOf(dtype));
  return tensor;
}

Tensor Number(DType dtype, double value) { return TensorOf(dtype, {}, {value}); }

// Tells -0 from 0, and takes any NaN for any other.
testing::AssertionResult Holds(const Tensor& scalar, double expected) {
  const double actual = ReadElement<double>(scalar, 0);
  return testing::AssertionResult(Interval{expected, expected}.Contains(actual))
         << actual << " is not " << expected;
}

TEST(ScalarOp, IntegersWrapAndNeverTrap) {
  const struct {
    ScalarOp op;
    DType dtype;
    std::vector<int64_t> operands;
    int64_t expected;
  } rows[] = {
      {kAdd, kI8, {127, 1}, -128},
      {kAdd, kI64, {kHighest, 1}, kLowest},
      {kSub, kU8, {0, 1}, 255},
      {kSub, kI64, {0, kLowest}, kLowest},
      {kMul, kU16, {65535, 65535}, 1},
      {kMul, kI64, {kHighest, 2}, -2},
      {kNeg, kI64, {kLowest}, kLowest},
      {kNeg, kU32, {1}, 4294967295},
      {kAbs, kI16, {-32768}, -32768},
      {kAbs, kU64, {-1}, -1},
      {kDiv, kI32, {-7, 2}, -3},
      {kDiv, kI32, {-2147483648, -1}, -2147483648},
      {kDiv, kI64, {kLowest, -1}, kLowest},
      {kDiv, kI64, {5, 0}, 0},
      {kDiv, kU64, {-1, 2}, kHighest},
      {kDiv, kU64, {5, -1}, 0},
      {kRem, kI32, {-7, 2}, -1},
      {kRem, kI32, {7, -2}, 1},
      {kRem, kI64, {kLowest, -1}, 0},
      {kRem, kU8, {5, 0}, 0},
      {kRem, kU64, {5, -1}, 5},
      {kPow, kI64, {3, 39}, 4052555153018976267},
      {kPow, kI8, {3, 5}, -13},
      {kPow, kI32, {0, 0}, 1},
      {kPow, kI32, {2, -1}, 0},
      {kPow, kI32, {0, -1}, 0},
      {kPow, kI32, {1, -5}, 1},
      {kPow, kI8, {-1, -5}, -1},
      {kPow, kI64, {-1, kLowest}, 1},
      {kShiftLeft, kI8, {1, 7}, -128},
      {kShiftLeft, kI32, {1, 32}, 0},
      {kShiftLeft, kU64, {1, 64}, 0},
      {kShiftLeft, kI16, {1, -1}, 0},
      {kShiftRight, kI8, {-128, 2}, -32},
      {kShiftRight, kI32, {-5, 32}, -1},
      {kShiftRight, kI64, {-5, -1}, -1},
      {kShiftRight, kI64, {5, 64}, 0},
      {kShiftRight, kU8, {255, 8}, 0},
      {kShiftRight, kU64, {-1, 63}, 1},
      {kNot, kU8, {1}, 254},
      {kAnd, kI16, {12, -6}, 8},
      {kOr, kU32, {12, 10}, 14},
      {kXor, kI64, {12, -1}, -13},
      {kMin, kU64, {-1, 3}, 3},
      {kMax, kI64, {-1, 3}, 3},
      {kNot, kBool, {2}, 0},
      {kNot, kBool, {0}, 1},
      {kAnd, kBool, {2, 4}, 1},
      {kXor, kBool, {2, 4}, 0},
  };
  for (const auto& [op, dtype, operands, expected] : rows) {
    std::vector<Tensor> tensors;
    tensors.reserve(operands.size());
    for (const int64_t operand : operands) tensors.push_back(Integer(dtype, operand));
    EXPECT_EQ(ReadElement<int64_t>(Apply(op, dtype, tensors), 0), expected)
        << Name(op) << " " << Name(dtype) << ToString(operands);
  }
}

TEST(ScalarOp, FloatsKeepNanAndTheSignOfZero) {
  const struct {
    ScalarOp op;
    std::vector<double> operands;
    double expected;
  } rows[] = {
      {kMin, {0.0, -0.0}, -0.0},  {kMin, {-0.0, 0.0}, -0.0}, {kMax, {0.0, -0.0}, 0.0},
      {kMax, {-0.0, 0.0}, 0.0},   {kMin, {kNan, 1}, kNan},   {kMin, {-kInf, kNan}, kNan},
      {kMax, {kNan, kInf}, kNan}, {kMax, {1, kNan}, kNan},   {kMin, {-2, 3}, -2},
      {kMax, {-2, -3}, -2},       {kNeg, {0.0}, -0.0},       {kAbs, {-0.0}, 0.0},
      {kSub, {0.0, 0.0}, 0.0},    {kSub, {-0.0, 0.0}, -0.0}, {kAdd, {kInf, -kInf}, kNan},
      {kMul, {-3, 0}, -0.0},      {kDiv, {1, -0.0}, -kInf},  {kRem, {-7.5, 2}, -1.5},
      {kRem, {1, 0}, kNan},       {kPow, {-2, 3}, -8},       {kPow, {kNan, 0}, 1},
      {kRound, {2.5}, 2},         {kRound, {3.5}, 4},        {kRound, {-0.5}, -0.0},
      {kFloor, {-0.5}, -1},       {kCeil, {-0.5}, -0.0},     {kSqrt, {-1}, kNan},
  };
  for (const DType dtype : {kF16, kBF16, kF32, kF64}) {
    for (const auto& [op, operands, expected] : rows) {
      std::vector<Tensor> tensors;
      tensors.reserve(operands.size());
      for (const double operand : operands) tensors.push_back(Number(dtype, operand));
      EXPECT_TRUE(Holds(Apply(op, dtype, tensors), expected)) << Name(op) << " " << Name(dtype);
    }
  }
}

TEST(ScalarOp, EachFunctionIsTheOneItNames) {
  const struct {
    ScalarOp op;
    double operand;
    double expected;
  } rows[] = {
      {kSqrt, 0.5, 0.70710678119},  {kExp, 0.5, 1.64872127070},   {kExpm1, 0.5, 0.64872127070},
      {kLog, 0.5, -0.69314718056},  {kLog1p, 0.5, 0.40546510811}, {kSin, 0.5, 0.47942553860},
      {kCos, 0.5, 0.87758256189},   {kTan, 0.5, 0.54630248984},   {kAsin, 0.5, 0.52359877560},
      {kAcos, 0.5, 1.04719755120},  {kAtan, 0.5, 0.46364760900},  {kSinh, 0.5, 0.52109530549},
      {kCosh, 0.5, 1.12762596521},  {kTanh, 0.5, 0.46211715726},  {kAsinh, 0.5, 0.48121182506},
      {kAcosh, 1.5, 0.96242365012}, {kAtanh, 0.5, 0.54930614433}, {kErf, 0.5, 0.52049987781},
  };
  for (const auto& [op, operand, expected] : rows) {
    EXPECT_NEAR(ReadElement<double>(Apply(op, kF64, {Number(kF64, operand)}), 0), expected, 1e-11);
    EXPECT_FLOAT_EQ(ReadElement<double>(Apply(op, kF32, {Number(kF32, operand)}), 0), expected);
  }
}

TEST(ScalarOp, ComparesAndSelects) {
  const Tensor a = TensorOf(kF16, {4}, {1, 2, kNan, -0.0});
  const Tensor b = TensorOf(kF16, {4}, {2, 1, kNan, 0.0});
  EXPECT_EQ(ToDoubles(Apply(kEqual, kBool, {a, b})), (std::vector<double>{0, 0, 0, 1}));
  EXPECT_EQ(ToDoubles(Apply(kLess, kBool, {a, b})), (std::vector<double>{1, 0, 0, 0}));
  EXPECT_EQ(ToDoubles(Apply(kLessEqual, kBool, {a, b})), (std::vector<double>{1, 0, 0, 1}));
  EXPECT_TRUE(Holds(Apply(kLess, kBool, {Integer(kU64, 1), Integer(kU64, -1)}), 1));
  EXPECT_TRUE(Holds(Apply(kEqual, kBool, {Integer(kBool, 1), Integer(kBool, 7)}), 1));
  const Tensor chosen =
      Apply(kSelect, kI64, {Integer(kBool, 2), Integer(kI64, kHighest), Integer(kI64, 0)});
  EXPECT_EQ(ReadElement<int64_t>(chosen, 0), kHighest);
}

TEST(Cast, FloatsTruncateAndSaturate) {
  const struct {
    double value;
    DType to;
    int64_t expected;
  } rows[] = {
      {-2.75, kI32, -2},
      {300, kI8, 127},
      {-300, kI8, -128},
      {-1, kU8, 0},
      {300, kU8, 255},
      {0x1p31, kI32, 2147483647},
      {0x1p31, kU32, 2147483648},
      {0x1p63, kI64, kHighest},
      {-kInf, kI64, kLowest},
      {0x1p63, kU64, kLowest},
      {0x1p64, kU64, -1},
      {kNan, kI32, 0},
      {kNan, kU64, 0},
      {kNan, kBool, 1},
      {0.25, kBool, 1},
      {-0.0, kBool, 0},
  };
  for (const DType from : {kBF16, kF32, kF64}) {
    for (const auto& [value, to, expected] : rows) {
      EXPECT_EQ(ReadElement<int64_t>(Apply(kCast, to, {Number(from, value)}), 0), expected)
          << value << " to " << Name(to);
    }
  }
}

TEST(Cast, IntegersWrapOrRoundOnce) {
  EXPECT_TRUE(Holds(Apply(kCast, kI8, {Integer(kI32, 200)}), -56));
  EXPECT_TRUE(Holds(Apply(kCast, kU16, {Integer(kI8, -1)}), 65535));
  EXPECT_TRUE(Holds(Apply(kCast, kBool, {Integer(kI32, 256)}), 1));
  EXPECT_TRUE(Holds(Apply(kCast, kF32, {Integer(kU64, -1)}), 0x1p64));
  // By way of double, this would round to a tie and then down.
  const int64_t above_tie = (int64_t{1} << 60) + (int64_t{1} << 36) + 1;
  EXPECT_TRUE(Holds(Apply(kCast, kF32, {Integer(kI64, above_tie)}), 0x1p60 + 0x1p37));
}

TEST(Cast, HalvesRoundToEvenFromF32) {
  const struct {
    DType half;
    double value;
    uint16_t bits;
  } rows[] = {
      {kF16, 1 + 0x1p-11, 0x3c00},
      {kF16, 1 + 0x3p-11, 0x3c02},
      {kF16, 1 + 0x1p-11 + 0x1p-40, 0x3c00},
      {kF16, 65519, 0x7bff},
      {kF16, 65520, 0x7c00},
      {kF16, 0x1p-24, 0x0001},
      {kF16, -0x1p-25, 0x8000},
      {kBF16, 1 + 0x1p-8, 0x3f80},
      {kBF16, 1 + 0x3p-8, 0x3f82},
      {kBF16, 0x1p-133, 0x0001},
      {kBF16, -kInf, 0xff80},
  };
  for (const auto& [half, value, bits] : rows) {
    const Tensor rounded = Apply(kCast, half, {Number(kF64, value)});
    EXPECT_EQ(ReadElement<int64_t>(Apply(kBitcast, kU16, {rounded}), 0), bits) << value;
    EXPECT_EQ(cpu::RoundToHalf(half, static_cast<float>(value)), bits) << value;
  }
  EXPECT_EQ(cpu::WidenHalf(kF16, 0x0001), 0x1p-24);
  EXPECT_EQ(cpu::WidenHalf(kBF16, 0xc040), -3);
  EXPECT_TRUE(std::isnan(cpu::WidenHalf(kBF16, cpu::RoundToHalf(kBF16, kNan))));
}

}  // namespace
}  // namespace shapevm::test
