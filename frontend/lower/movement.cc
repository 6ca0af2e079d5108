// Lowers the operators that make, move and index tensors.

#include "frontend/lower/lowerings.h"

namespace shapevm::onnx {

using enum AttributeProto::Type;

void LowerBlockShuffle(Lowering& node) {
  node.Set("order", node.Choice("mode", {{"DCR", "blocks_first"}, {"CRD", "channels_first"}}));
  node.Finish();
}

void LowerCenterCropPad(Lowering& node) {
  node.Finish({node.Input(0), node.Input(1), node.Ints("axes")});
}

void LowerCompress(Lowering& node) {
  const Register flat = node.Vector({-1});
  const Register positions =
      node.Op("squeeze", {node.Op("nonzero", {node.Input(1)}), node.Scalar(0)});
  const bool has_axis = node.Find("axis", kInt) != nullptr;
  node.Finish({has_axis ? node.Input(0) : node.Reshape(node.Input(0), flat), positions});
}

void LowerConstant(Lowering& node) {
  Registers& value = node.outputs();
  if (const auto* a = node.Find("value", kTensor)) value.push_back(node.Load(*a->tensor));
  if (const auto* a = node.Find("value_int", kInt)) value.push_back(node.Scalar(a->i));
  if (const auto* a = node.Find("value_ints", kInts)) value.push_back(node.Vector(a->ints));
  if (const auto* a = node.Find("value_float", kFloat)) value.push_back(node.FloatScalar(a->f));
  if (const auto* a = node.Find("value_floats", kFloats)) {
    value.push_back(node.FloatVector(a->floats));
  }
  if (const auto* a = node.Find("sparse_value", kSparseTensor)) {
    value.push_back(node.Load(*a->sparse_tensor));
  }
  if (value.size() != 1) node.Fail("it needs one numeric value, but has ", value.size());
}

void LowerConstantOfShape(Lowering& node) {
  const AttributeProto* value = node.Find("value", kTensor);
  node.Finish({node.Input(0), value ? node.Load(*value->tensor) : node.FloatScalar(0)});
}

void LowerEyeLike(Lowering& node) {
  const std::optional<DType> dtype = node.Type("dtype");
  node.Set("type", dtype.value_or(DType::kBool));
  node.Finish({node.Op("shape", {node.Input(0)})});
  if (!dtype) node.outputs() = {node.Op("cast_like", {node.outputs()[0], node.Input(0)})};
}

void LowerPad(Lowering& node) {
  if (node.opset() >= 11) return node.Finish();
  node.Finish({node.Input(0), node.Ints("pads"), node.FloatScalar(node.Float("value", 0))});
}

void LowerScatter(Lowering& node) {
  node.Set(
      "combine",
      node.Choice("reduction",
                  {{"none", "replace"}, {"add", "sum"}, {"mul", "product"}, "min", "max", "mean"}));
  node.Finish();
}

void LowerSlice(Lowering& node) {
  if (node.opset() >= 10) return node.Finish();
  node.Finish({node.Input(0), node.Ints("starts"), node.Ints("ends"), node.Ints("axes")});
}

void LowerSplit(Lowering& node) {
  const int parts = static_cast<int>(node.proto().outputs.size());  // Omitted ones count too.
  if (const int64_t stated = node.Int("num_outputs", parts); stated != parts) {
    node.Fail("num_outputs is ", stated, ", but it has ", parts, " outputs");
  }
  node.Finish(node.op(), {node.Input(0), node.IntsOrInput("split", 1)}, parts);
}

void LowerTranspose(Lowering& node) { node.Finish({node.Input(0), node.Ints("perm")}); }

void LowerWithAxes(Lowering& node) { node.Finish({node.Input(0), node.IntsOrInput("axes", 1)}); }

}  // namespace shapevm::onnx
