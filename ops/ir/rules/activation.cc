// Activation functions.

#include <numbers>
#include <utility>
#include <vector>

#include "ops/ir/rules/arithmetic.h"
#include "ops/ir/rules/topics.h"

namespace shapevm::rules {
namespace {

Array Logistic(const Array& x) { return 1 / (1 + Exp(-x)); }
Array Expm1(const Array& x) { return Unary(ScalarOp::kExpm1, x); }

Array Sigmoid(const Array& x, const OpCall&) { return Logistic(x); }
Array Softsign(const Array& x, const OpCall&) { return x / (1 + Abs(x)); }
Array HardSwish(const Array& x, const OpCall&) { return x * Clamp(x * (1.0 / 6) + 0.5, 0, 1); }

// In this form exp cannot overflow.
Array Softplus(const Array& x, const OpCall&) {
  return Max(x, 0) + Unary(ScalarOp::kLog1p, Exp(-Abs(x)));
}

Array Mish(const Array& x, const OpCall& call) { return x * Tanh(Softplus(x, call)); }

Array Swish(const Array& x, const OpCall& call) {
  const double alpha = call.Float("alpha");
  return x * Logistic(alpha == 1 ? x : x * alpha);
}

Array HardSigmoid(const Array& x, const OpCall& call) {
  return Clamp(x * call.Float("alpha") + call.Float("beta"), 0, 1);
}

Array LeakyRelu(const Array& x, const OpCall& call) {
  return Where(x < 0, x * call.Float("alpha"), x);
}

Array ThresholdedRelu(const Array& x, const OpCall& call) {
  return Where(x > call.Float("alpha"), x, 0);
}

Array Elu(const Array& x, const OpCall& call) {
  return Where(x < 0, Expm1(x) * call.Float("alpha"), x);
}

Array Selu(const Array& x, const OpCall& call) { return Elu(x, call) * call.Float("gamma"); }

Array Celu(const Array& x, const OpCall& call) {
  const double alpha = call.Float("alpha");
  return Where(x < 0, Expm1(x / alpha) * alpha, x);
}

Array Gelu(const Array& x, const OpCall& call) {
  constexpr double kSqrtTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Array step = call.String("approximate") == "tanh"
                         ? Tanh((x + Pow(x, 3) * 0.044715) * kSqrtTwoOverPi)
                         : Unary(ScalarOp::kErf, x * (1 / std::numbers::sqrt2));
  return x * 0.5 * (step + 1);
}

template <Array (*kFunction)(const Array&, const OpCall&)>
void OnFloats(OpCall& call) {
  const Array x = call.FloatOperand("x");
  call.Return(Cast(kFunction(Widen(x), call), x.dtype()));
}

void ReluRule(OpCall& call) { call.Return(Max(call.Operand("x"), 0)); }

void PreluRule(OpCall& call) {
  const Array x = call.Operand("x");
  call.Return(Where(x < 0, x * call.Operand("slope"), x));
}

void ShrinkRule(OpCall& call) {
  const Array given = call.Operand("x");
  const Array x = AsFloat(given);
  const double threshold = call.Float("threshold");
  const double bias = call.Float("bias");
  const Array y = Where(x < -threshold, x + bias, Where(x > threshold, x - bias, 0));
  call.Return(Cast(y, given.dtype()));
}

Op Activation(absl::string_view name, void (*rule)(OpCall&), absl::string_view summary,
              std::vector<AttributeSpec> attributes = {}) {
  return {name, "x", "y", std::move(attributes), Family::kMap, summary, rule};
}

}  // namespace

std::vector<Op> ActivationOps() {
  return {
      Activation("relu", ReluRule, "max(x, 0)."),
      Activation("leaky_relu", OnFloats<LeakyRelu>, "alpha * x below 0, else x.",
                 {Float("alpha", 0.01)}),
      {"prelu", "x, slope", "y", {}, Family::kMap, "slope * x below 0, else x.", PreluRule},
      Activation("thresholded_relu", OnFloats<ThresholdedRelu>, "x above alpha, else 0.",
                 {Float("alpha", 1)}),
      Activation("elu", OnFloats<Elu>, "alpha * expm1(x) below 0, else x.", {Float("alpha", 1)}),
      Activation("selu", OnFloats<Selu>, "gamma * elu(x).",
                 {Float("alpha", 1.6732632423543772), Float("gamma", 1.0507009873554805)}),
      Activation("celu", OnFloats<Celu>, "alpha * expm1(x / alpha) below 0, else x.",
                 {Float("alpha", 1)}),
      Activation("gelu", OnFloats<Gelu>, "x times the normal distribution function at x.",
                 {Choice("approximate", {"none", "tanh"})}),
      Activation("sigmoid", OnFloats<Sigmoid>, "1 / (1 + exp(-x))."),
      Activation("hard_sigmoid", OnFloats<HardSigmoid>, "clamp(alpha * x + beta, 0, 1).",
                 {Float("alpha", 0.2), Float("beta", 0.5)}),
      Activation("swish", OnFloats<Swish>, "x * sigmoid(alpha * x).", {Float("alpha", 1)}),
      Activation("hard_swish", OnFloats<HardSwish>, "x * clamp(x / 6 + 0.5, 0, 1)."),
      Activation("softplus", OnFloats<Softplus>, "log(1 + exp(x))."),
      Activation("softsign", OnFloats<Softsign>, "x / (1 + abs(x))."),
      Activation("mish", OnFloats<Mish>, "x * tanh(softplus(x))."),
      Activation("shrink", ShrinkRule, "0 within the threshold, else x moved `bias` toward 0.",
                 {Float("threshold", 0.5), Float("bias", 0)}),
  };
}

}  // namespace shapevm::rules
