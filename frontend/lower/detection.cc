// Lowers non-maximum suppression, and the operators that sample an image.

#include "frontend/lower/lowerings.h"

namespace shapevm::onnx {

void LowerGridSample(Lowering& node) {
  node.Set(
      "mode",
      node.Choice("mode",
                  {"linear", "nearest", "cubic", {"bilinear", "linear"}, {"bicubic", "cubic"}}));
  node.Set("padding",
           node.Choice("padding_mode", {"zeros", {"border", "edge"}, {"reflection", "reflect"}}));
  node.Finish();
}

void LowerNonMaxSuppression(Lowering& node) {
  if (node.Int("center_point_box", 0)) node.Set("format", "center");
  node.Finish();
}

void LowerRoiAlign(Lowering& node) {
  node.Set("mode", node.Choice("mode", {{"avg", "average"}, "max"}));
  const bool centered =
      node.opset() >= 16 && node.Choice("coordinate_transformation_mode",
                                        {"half_pixel", "output_half_pixel"}) == "half_pixel";
  node.Set("half_pixel", int64_t{centered});
  node.Finish();
}

}  // namespace shapevm::onnx
