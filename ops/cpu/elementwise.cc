// Applies scalar ops to whole tensors.
#include <array>
#include <cmath>
#include <concepts>
#include <functional>
#include <type_traits>

#include "absl/container/inlined_vector.h"
#include "ops/cpu/arithmetic.h"
#include "ops/cpu/elements.h"
#include "ops/cpu/primitives.h"
#include "ops/cpu/walk.h"

namespace shapevm::cpu {
namespace {

template <typename T>
bool IsNegative(T a) {
  if constexpr (std::is_signed_v<T>) return a < 0;
  return false;
}

// Dividing the lowest number by -1 would trap.
template <typename T>
bool IsMinusOne(T a) {
  return std::is_signed_v<T> && a == static_cast<T>(-1);
}

template <typename T>
T Quotient(T a, T b) {
  if (b == 0) return 0;
  return IsMinusOne(b) ? Negate(a) : a / b;
}

template <typename T>
T Remainder(T a, T b) {
  return b == 0 || IsMinusOne(b) ? 0 : a % b;
}

template <typename T>
T Power(T base, T exponent) {
  if (IsNegative(exponent) && base != 1 && !IsMinusOne(base)) return 0;
  // Powers of 1 and -1 depend only on the exponent's lowest bit, so its sign does no harm.
  T power = 1;
  for (auto bits = static_cast<uint64_t>(exponent); bits != 0; bits /= 2) {
    if (bits % 2 == 1) power = Multiply(power, base);
    base = Multiply(base, base);
  }
  return power;
}

// A narrower type needs no bound of its own: a count from its width to 63 shifts its bits out too.
template <typename T>
T ShiftLeft(T a, T count) {
  return static_cast<uint64_t>(count) < 64 ? a << count : 0;
}

template <typename T>
T ShiftRight(T a, T count) {
  if (static_cast<uint64_t>(count) < 64) return a >> count;
  return IsNegative(a) ? ~T{0} : 0;
}

// A run of each operand. The result replaces the first, and a bool is 0 or 1.
template <typename T>
struct Lanes {
  template <typename Function>
  void Map(Function function) {
    auto& [a, b, c] = operands;
    const int64_t size = count;
    for (int64_t i = 0; i < size; ++i) {
      if constexpr (std::is_invocable_v<Function, T>) {
        a[i] = function(a[i]);
      } else if constexpr (std::is_invocable_v<Function, T, T>) {
        a[i] = function(a[i], b[i]);
      } else {
        a[i] = function(a[i], b[i], c[i]);
      }
    }
  }

  // One loop serves every function that is a call into libm anyway.
  [[gnu::noinline]] void Call(T (*function)(T)) { Map(function); }

  std::array<Chunk<T>, 3> operands;
  int64_t count;
};

// clang-format off
template <std::floating_point T>
void ApplyTyped(ScalarOp op, Lanes<T>& lanes) {
  using enum ScalarOp;
  switch (op) {
    case kAbs: return lanes.Map([](T a) { return std::abs(a); });
    case kDiv: return lanes.Map(std::divides<T>());
    case kRem: return lanes.Map([](T a, T b) { return std::fmod(a, b); });
    case kPow: return lanes.Map([](T a, T b) { return std::pow(a, b); });
    case kFloor: return lanes.Call([](T a) { return std::floor(a); });
    case kCeil: return lanes.Call([](T a) { return std::ceil(a); });
    case kRound: return lanes.Call([](T a) { return std::rint(a); });
    case kSqrt: return lanes.Call([](T a) { return std::sqrt(a); });
    case kExp: return lanes.Call([](T a) { return std::exp(a); });
    case kExpm1: return lanes.Call([](T a) { return std::expm1(a); });
    case kLog: return lanes.Call([](T a) { return std::log(a); });
    case kLog1p: return lanes.Call([](T a) { return std::log1p(a); });
    case kSin: return lanes.Call([](T a) { return std::sin(a); });
    case kCos: return lanes.Call([](T a) { return std::cos(a); });
    case kTan: return lanes.Call([](T a) { return std::tan(a); });
    case kAsin: return lanes.Call([](T a) { return std::asin(a); });
    case kAcos: return lanes.Call([](T a) { return std::acos(a); });
    case kAtan: return lanes.Call([](T a) { return std::atan(a); });
    case kSinh: return lanes.Call([](T a) { return std::sinh(a); });
    case kCosh: return lanes.Call([](T a) { return std::cosh(a); });
    case kTanh: return lanes.Call([](T a) { return std::tanh(a); });
    case kAsinh: return lanes.Call([](T a) { return std::asinh(a); });
    case kAcosh: return lanes.Call([](T a) { return std::acosh(a); });
    case kAtanh: return lanes.Call([](T a) { return std::atanh(a); });
    case kErf: return lanes.Call([](T a) { return std::erf(a); });
    default: return;  // No other op takes floats.
  }
}

template <std::integral T>
void ApplyTyped(ScalarOp op, Lanes<T>& lanes) {
  using enum ScalarOp;
  switch (op) {
    case kAbs: return lanes.Map([](T a) { return IsNegative(a) ? Negate(a) : a; });
    case kDiv: return lanes.Map(Quotient<T>);
    case kRem: return lanes.Map(Remainder<T>);
    case kPow: return lanes.Map(Power<T>);
    case kNot: return lanes.Map(std::bit_not<T>());
    case kAnd: return lanes.Map(std::bit_and<T>());
    case kOr: return lanes.Map(std::bit_or<T>());
    case kXor: return lanes.Map(std::bit_xor<T>());
    case kShiftLeft: return lanes.Map(ShiftLeft<T>);
    case kShiftRight: return lanes.Map(ShiftRight<T>);
    default: return;  // No other op takes integers.
  }
}

template <typename T>
void Apply(ScalarOp op, DType dtype, Lanes<T>& lanes) {
  using enum ScalarOp;
  if (op == kNot && dtype == DType::kBool) return lanes.Map(std::logical_not<T>());
  switch (op) {
    case kNeg: return lanes.Map([](T a) { return Negate(a); });
    case kAdd: return lanes.Map([](T a, T b) { return Add(a, b); });
    case kSub: return lanes.Map([](T a, T b) { return Add(a, Negate(b)); });
    case kMul: return lanes.Map([](T a, T b) { return Multiply(a, b); });
    case kMin: return lanes.Map([](T a, T b) { return Min(a, b); });
    case kMax: return lanes.Map([](T a, T b) { return Max(a, b); });
    case kEqual: return lanes.Map(std::equal_to<T>());
    case kLess: return lanes.Map(std::less<T>());
    case kLessEqual: return lanes.Map(std::less_equal<T>());
    case kSelect: return lanes.Map([](T condition, T a, T b) { return condition != 0 ? a : b; });
    default: return ApplyTyped(op, lanes);
  }
}
// clang-format on

}  // namespace

void Elementwise(ScalarOp op, absl::Span<const Tensor> operands, const Tensor& result) {
  absl::InlinedVector<const View*, 4> views = {&result.view};
  for (const Tensor& operand : operands) views.push_back(&operand.view);

  const DType dtype = operands.back().dtype;
  WithComputeType(dtype, [&]<typename T>(T) {
    ForEachRun(views, [&](const Run* runs, int64_t count) {
      Lanes<T> lanes;
      lanes.count = count;
      for (size_t i = 0; i < operands.size(); ++i) {
        Load(operands[i], runs[i + 1], count, lanes.operands[i].data());
      }
      Apply(op, dtype, lanes);
      Store(result, runs[0], count, lanes.operands[0].data());
    });
  });
}

}  // namespace shapevm::cpu
