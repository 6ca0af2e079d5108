// Lowers Fourier transforms, their windows and the mel filters.

#include "frontend/lower/lowerings.h"

namespace shapevm::onnx {
namespace {

void FinishCosineWindow(Lowering& node, double a0, double a1, double a2) {
  node.Set("a0", a0);
  node.Set("a1", a1);
  node.Set("a2", a2);
  LowerWithOutputType(node);
}

}  // namespace

void LowerBlackmanWindow(Lowering& node) { FinishCosineWindow(node, 0.42, 0.5, 0.08); }

void LowerDft(Lowering& node) {
  if (node.opset() >= 20) return node.Finish();
  node.Finish({node.Input(0), node.Input(1), node.Scalar(node.Int("axis", 1))});
}

void LowerHammingWindow(Lowering& node) {
  if (node.opset() < 29) return FinishCosineWindow(node, 25.0 / 46, 21.0 / 46, 0);
  FinishCosineWindow(node, node.Float("alpha", 0.54F), node.Float("beta", 0.46F), 0);
}

void LowerWithOutputType(Lowering& node) {
  node.Set("type", node.Type("output_datatype").value_or(DType::kF32));
  node.Finish();
}

}  // namespace shapevm::onnx
