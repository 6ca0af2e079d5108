// Lowers attention, softmax, dropout and the normalizations.

#include <array>

#include "frontend/lowerings.h"

namespace shapevm::onnx {

using enum AttributeProto::Type;

void LowerAttention(Lowering& node) {
  node.Forward({"left_window_size", "left_window"});
  node.Forward({"right_window_size", "right_window"});
  if (const std::optional<DType> type = node.Type("softmax_precision")) {
    node.Set("softmax_type", *type);
  }
  constexpr std::array kStages = {"scaled", "capped", "masked", "softmax"};
  const int64_t stage = node.Int("qk_matmul_output_mode", 0);
  if (stage < 0 || stage >= std::ssize(kStages)) {
    return node.Fail("qk_matmul_output_mode must be from 0 to 3, but is ", stage);
  }
  node.Set("scores", kStages[stage]);
  node.Finish();
}

void LowerBatchNormalization(Lowering& node) {
  if (node.opset() < 14 && node.proto().OutputsWanted() > 1) {
    return node.Fail("its training outputs are supported from opset 14 on");
  }
  if (node.Int("spatial", 1)) return node.Finish();

  // Every element of a sample has its own statistics, as if it were a channel.
  const Register x = node.Input(0);
  Registers operands = {node.Op("flatten", {x})};
  for (int i = 1; i <= 4; ++i) operands.push_back(node.Reshape(node.Input(i), node.Vector({-1})));
  node.Finish(operands);
  node.outputs()[0] = node.Reshape(node.outputs()[0], node.Op("shape", {x}));
}

void LowerDropout(Lowering& node) {
  node.Ignore("seed");
  node.Ignore("ratio");
  const Register x = node.Input(0);
  const Register ratio = node.Input(1);
  if (const Register training = node.Input(2); training != kNoRegister) {
    Register keeps_all = node.Op("not", {training});
    if (ratio != kNoRegister) {
      const Register drops = node.Op("cast", {ratio}, {{"to", DType::kBool}});
      keeps_all = node.Op("or", {keeps_all, node.Op("not", {drops})});
    }
    node.Op("require", {keeps_all},
            {{"message", "random dropout is not supported; export the model in eval mode"}});
  }
  node.outputs() = {node.Op("identity", {x})};
  if (node.proto().OutputsWanted() > 1) {
    const Register mask = node.Op("full", {node.Op("shape", {x}), node.Boolean(true)});
    node.outputs().push_back(node.opset() < 10 ? node.Op("cast_like", {mask, x}) : mask);
  }
}

void LowerLayerNormalization(Lowering& node) {
  const DType statistics = node.Type("stash_type").value_or(DType::kF32);
  node.Finish();
  for (Register& output : absl::MakeSpan(node.outputs()).subspan(1)) {
    output = node.Op("cast", {output}, {{"to", statistics}});
  }
}

void LowerMeanVarianceNormalization(Lowering& node) {
  const Register axes = node.Ints("axes");
  node.Finish({node.Input(0), axes == kNoRegister ? node.Vector({0, 2, 3}) : axes});
}

// Before opset 13, these operators treat all the axes from `axis` on as one.
void LowerSoftmax(Lowering& node) {
  const int64_t axis = node.Int("axis", node.opset() < 13 ? 1 : -1);
  if (node.opset() >= 13 || axis == -1) {
    node.Set("axis", axis);
    return node.Finish();
  }
  const Register x = node.Input(0);
  const Register rows = node.Op(node.op(), {node.Op("flatten", {x}, {{"axis", axis}})});
  node.outputs() = {node.Reshape(rows, node.Op("shape", {x}))};
}

void LowerStashed(Lowering& node) {
  node.Ignore("stash_type");  // Statistics are always f32, or f64 for f64.
  node.Finish();
}

}  // namespace shapevm::onnx
