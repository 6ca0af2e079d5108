// Lowers the random operators.

#include <bit>
#include <cstdint>
#include <optional>

#include "absl/strings/match.h"
#include "frontend/lower/lowerings.h"

namespace shapevm::onnx {
namespace {

using enum AttributeProto::Type;

void ForwardSeed(Lowering& node) {
  if (const AttributeProto* seed = node.Find("seed", kFloat)) {
    node.Set("seed", int64_t{std::bit_cast<uint32_t>(seed->f)});
  }
}

// The node has a shape as an attribute, or else an input to take the shape and the type from.
void FinishDistribution(Lowering& node, float first, float second) {
  const bool is_like = absl::EndsWith(node.proto().op_type, "Like");
  const std::optional<DType> dtype = node.Type("dtype");
  const auto typed = [&](float number) {
    const Register scalar = node.FloatScalar(number);
    return is_like && !dtype ? node.Op("cast_like", {scalar, node.Input(0)})
                             : node.Cast(scalar, dtype.value_or(DType::kF32));
  };
  if (!is_like) node.Require("shape", kInts);
  const Register shape = is_like ? node.Op("shape", {node.Input(0)}) : node.Ints("shape");
  ForwardSeed(node);
  node.Finish({shape, typed(first), typed(second)});
}

}  // namespace

void LowerBernoulli(Lowering& node) {
  const Register x = node.Input(0);
  const auto wide = [&](Register value) { return node.Cast(value, DType::kF64); };
  ForwardSeed(node);
  node.Finish({node.Op("shape", {x}), wide(node.Scalar(0)), wide(node.Scalar(1))});
  const Register heads = node.Op("less", {node.outputs()[0], wide(x)});
  const std::optional<DType> dtype = node.Type("dtype");
  node.outputs() = {dtype ? node.Cast(heads, *dtype) : node.Op("cast_like", {heads, x})};
}

void LowerDropout(Lowering& node) {
  node.Ignore("ratio");  // Opsets that have it as an attribute cannot train.
  const Register x = node.Input(0);
  const Register ratio = node.Input(1) == kNoRegister ? node.FloatScalar(0.5) : node.Input(1);
  const Register training = node.Input(2) == kNoRegister ? node.Boolean(false) : node.Input(2);
  if (node.Find("seed", kInt) != nullptr) node.Set("seed", node.Int("seed"));
  node.Finish(node.op(), {x, ratio, training}, 2);
  if (node.opset() < 10) node.outputs()[1] = node.Op("cast_like", {node.outputs()[1], x});
}

void LowerMultinomial(Lowering& node) {
  ForwardSeed(node);
  node.Finish({node.Input(0)});
  const DType dtype = node.Type("dtype").value_or(DType::kI32);
  node.outputs()[0] = node.Cast(node.outputs()[0], dtype);
}

void LowerRandomNormal(Lowering& node) {
  FinishDistribution(node, node.Float("mean", 0), node.Float("scale", 1));
}

void LowerRandomUniform(Lowering& node) {
  FinishDistribution(node, node.Float("low", 0), node.Float("high", 1));
}

}  // namespace shapevm::onnx
