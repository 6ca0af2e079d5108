// Bounds scalar ops. Nearly all are monotonic on each side of zero, and so is rounding, so their
// extremes lie where each operand is at an end of its interval or at zero.
#include <algorithm>
#include <cmath>
#include <vector>

#include "ops/cpu/evaluate.h"
#include "tests/ops/support/bound_rules.h"
#include "tests/ops/support/tensors.h"

namespace shapevm::test {
namespace {

bool CrossesZero(Interval x) {
  return !std::isnan(x.low) && std::signbit(x.low) != std::signbit(x.high);
}

// Tensors that together hold each element's ends, and both zeros if it has them.
std::vector<Tensor> Samples(const Bounds& operand) {
  const Intervals& intervals = operand.intervals;
  std::vector<Tensor> samples;
  const auto add = [&](double (*choose)(Interval)) {
    std::vector<double> values(intervals.size());
    std::transform(intervals.begin(), intervals.end(), values.begin(), choose);
    samples.push_back(
        TensorOf(ComputeType(operand.value.dtype), operand.value.shape(), std::move(values)));
  };
  add([](Interval x) { return x.low; });
  if (!std::all_of(intervals.begin(), intervals.end(), [](Interval x) { return x.exact(); })) {
    add([](Interval x) { return x.high; });
  }
  if (std::any_of(intervals.begin(), intervals.end(), CrossesZero)) {
    add([](Interval x) { return CrossesZero(x) ? -0.0 : x.low; });
    add([](Interval x) { return CrossesZero(x) ? 0.0 : x.low; });
  }
  return samples;
}

// The hull of the op's results on all combinations of samples. Halves stay in f32.
Intervals HullOfSamples(Node node, ScalarOp op, Operands operands) {
  if (op != ScalarOp::kCast) node.dtype = ComputeType(node.dtype);
  Intervals hull;
  const auto include = [&](absl::Span<const Tensor> samples) {
    const Intervals points = Bounds::Exactly(cpu::Evaluate(node, samples).value()).intervals;
    if (hull.empty()) hull = points;
    for (size_t i = 0; i < hull.size(); ++i) hull[i] = hull[i].Hull(points[i]);
  };
  const std::vector<Tensor> seconds =
      operands.size() == 2 ? Samples(*operands[1]) : std::vector<Tensor>();
  for (const Tensor& first : Samples(*operands[0])) {
    if (seconds.empty()) include({first});
    for (const Tensor& second : seconds) include({first, second});
  }
  return hull;
}

// Whether the samples show all that the op can give. `b` repeats `a` for an op of one operand.
bool SamplesSuffice(ScalarOp op, Interval a, Interval b) {
  const auto keeps_sign = [&](double (*slope)(double)) {
    return a.exact() || (a.high - a.low < 1 && slope(a.low) * slope(a.high) > 0);
  };
  switch (op) {
    case ScalarOp::kSin:
    case ScalarOp::kTan:
      return keeps_sign([](double x) { return std::cos(x); });
    case ScalarOp::kCos:
      return keeps_sign([](double x) { return std::sin(x); });
    case ScalarOp::kRem:
      return a.exact() && b.exact();
    case ScalarOp::kPow:
      return b.exact() || !std::signbit(a.low);
    case ScalarOp::kEqual:
      return !(a.low < a.high || b.low < b.high) || a.high < b.low || b.high < a.low;
    default:
      return true;
  }
}

// An error of a few units in the last place never changes a sign.
Interval AllowLibmError(DType dtype, Interval x) {
  const auto nudge = [&](double value, bool away_from_zero) {
    const double size = std::min(std::abs(value), Largest(dtype));
    const double error = kLibmUlps * Epsilon(dtype) * std::max(size, Smallest(dtype));
    return std::copysign(away_from_zero ? size + error : std::max(size - error, 0.0), value);
  };
  return {nudge(x.low, std::signbit(x.low)), nudge(x.high, !std::signbit(x.high))};
}

// x == x, which holds for all of an interval or for none of it.
bool IsNanTest(const Node& node, ScalarOp op) {
  return op == ScalarOp::kEqual && node.operands[0] == node.operands[1];
}

void BoundFloatOp(const Node& node, ScalarOp op, Operands operands, Intervals& result) {
  result = HullOfSamples(node, op, operands);
  for (size_t i = 0; i < result.size(); ++i) {
    const bool is_masked = op == ScalarOp::kExp && operands[0]->intervals[i].high ==
                                                       -std::numeric_limits<double>::infinity();
    if (UsesLibm(op) && !is_masked) result[i] = AllowLibmError(node.dtype, result[i]);
    if (!SamplesSuffice(op, operands.front()->intervals[i], operands.back()->intervals[i]) ||
        (!IsFloat(node.dtype) && !result[i].exact())) {
      result[i] = Interval::Unknown();
    }
  }
}

}  // namespace

void BoundElementwise(const Node& node, Operands operands, Intervals& result) {
  const ScalarOp op = node.As<primitive::Elementwise>()->op;
  const Intervals& first = operands[0]->intervals;
  if (op == ScalarOp::kSelect) {
    for (size_t i = 0; i < result.size(); ++i) {
      result[i] = first[i].unknown() ? first[i] : operands[first[i].low != 0 ? 1 : 2]->intervals[i];
    }
    return;
  }

  if (op == ScalarOp::kBitcast) {
    for (size_t i = 0; i < result.size(); ++i) {
      if (!first[i].exact() || std::isnan(first[i].low)) result[i] = Interval::Unknown();
    }
  } else if (IsFloat(operands[0]->value.dtype) && !IsNanTest(node, op)) {
    BoundFloatOp(node, op, operands, result);
  }
  for (const Bounds* operand : operands) {
    for (size_t i = 0; i < result.size(); ++i) {
      if (operand->intervals[i].unknown()) result[i] = Interval::Unknown();
    }
  }
}

}  // namespace shapevm::test
