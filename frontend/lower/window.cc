// Lowers convolutions, pools and resizing.

#include <limits>

#include "frontend/lower/lowerings.h"

namespace shapevm::onnx {
namespace {

using enum AttributeProto::Type;

// One axis of MaxRoiPool's bins.
struct Bins {
  Register covers;    // bool [regions, bins, length]
  Register is_empty;  // bool [regions, bins, 1]
};

// `first` and `last` are each region's own pixels, as f32 [regions, 1, 1].
Bins DivideRegions(Lowering& node, Register first, Register last, int64_t count, Register length) {
  const auto to_f32 = [&](Register x) { return node.Cast(x, DType::kF32); };
  const auto count_to = [&](Register limit) {
    return to_f32(node.Op("range", {node.Scalar(0), limit}));
  };
  const Register one = node.FloatScalar(1);
  const Register extent =
      node.Op("max", {node.Op("add", {node.Op("sub", {last, first}), one}), one});
  const Register step = node.Op("div", {extent, to_f32(node.Scalar(count))});
  const auto edge = [&](absl::string_view rounding, Register bin) {
    const Register at = node.Op("add", {node.Op(rounding, {node.Op("mul", {bin, step})}), first});
    return node.Op("clamp", {at, node.FloatScalar(0), to_f32(length)});
  };
  const Register bin = node.Op("unsqueeze", {count_to(node.Scalar(count)), node.Scalar(1)});
  const Register begin = edge("floor", bin);
  const Register end = edge("ceil", node.Op("add", {bin, one}));
  const Register pixel = count_to(length);
  return {node.Op("and", {node.Op("less_equal", {begin, pixel}), node.Op("less", {pixel, end})}),
          node.Op("less_equal", {end, begin})};
}

}  // namespace

void ForwardWindow(Lowering& node) {
  node.Forward("strides");
  node.Forward("dilations");
  node.Forward("pads");
  node.Set("padding", node.Choice("auto_pad", {{"NOTSET", "explicit"},
                                               {"SAME_UPPER", "same_upper"},
                                               {"SAME_LOWER", "same_lower"},
                                               {"VALID", "valid"}}));
}

void LowerConv(Lowering& node) {
  node.Ignore("kernel_shape");  // It repeats the weights' shape.
  ForwardWindow(node);
  node.Finish();
}

void LowerPool(Lowering& node) {
  node.Forward({"kernel_shape", "window"});
  node.Forward("ceil_mode");
  ForwardWindow(node);
  node.Finish();
}

void LowerMaxPool(Lowering& node) {
  if (node.Int("storage_order", 0)) node.Set("index_order", "column_major");
  LowerPool(node);
}

// The bins' sizes depend on data, so each is a masked maximum: over columns, then over rows.
void LowerMaxRoiPool(Lowering& node) {
  const AttributeProto* pooled = node.Require("pooled_shape", kInts);
  if (!pooled || pooled->ints.size() != 2) return node.Fail("pooled_shape needs two sizes");
  const Register x = node.Input(0);
  const Register regions = node.Cast(node.Input(1), DType::kF32);
  const auto unsqueeze = [&](Register value, absl::Span<const int64_t> axes) {
    return node.Op("unsqueeze", {value, node.Vector(axes)});
  };
  const auto column = [&](int64_t index) {
    return node.Op("gather", {regions, node.Scalar(index)}, {{"axis", 1}});
  };
  const Register scale = node.FloatScalar(node.Float("spatial_scale", 1));
  const auto corner = [&](int64_t index) {  // Halfway cases round away from zero.
    const Register at = node.Op("mul", {column(index), scale});
    const Register size = node.Op("add", {node.Op("abs", {at}), node.FloatScalar(0.5)});
    return unsqueeze(node.Op("mul", {node.Op("floor", {size}), node.Op("sign", {at})}), {1, 2});
  };
  const Bins rows = DivideRegions(node, corner(2), corner(4), pooled->ints[0], node.SizeOf(x, 2));
  const Bins columns =
      DivideRegions(node, corner(1), corner(3), pooled->ints[1], node.SizeOf(x, 3));

  const auto like_x = [&](float value) {
    return node.Op("cast_like", {node.FloatScalar(value), x});
  };
  // From [regions, channels, other, length] to [regions, channels, bins, other].
  const auto pool_last_axis = [&](Register values, const Bins& bins) {
    const Register masked =
        node.Op("where", {unsqueeze(bins.covers, {1, 3}), unsqueeze(values, {2}),
                          like_x(-std::numeric_limits<float>::infinity())});
    const Register maxima = node.Op("reduce_max", {masked, node.Scalar(-1)});
    return node.Op("where", {unsqueeze(bins.is_empty, {1}), like_x(0), maxima});
  };
  const Register images = node.Op("gather", {x, node.Cast(column(0), DType::kI64)});
  node.outputs() = {pool_last_axis(pool_last_axis(images, columns), rows)};
}

void LowerResize(Lowering& node) {
  if (node.opset() < 11) return LowerUpsample(node);
  node.Forward("mode");
  node.Set("coordinates",
           node.Choice("coordinate_transformation_mode", {"half_pixel",
                                                          "half_pixel_symmetric",
                                                          "pytorch_half_pixel",
                                                          "align_corners",
                                                          "asymmetric",
                                                          {"tf_half_pixel_for_nn", "shifted"},
                                                          {"tf_crop_and_resize", "crop"}}));
  node.Set("rounding", node.Choice("nearest_mode", {{"round_prefer_floor", "half_down"},
                                                    {"round_prefer_ceil", "half_up"},
                                                    "floor",
                                                    "ceil"}));
  node.Set("aspect", node.Choice("keep_aspect_ratio_policy",
                                 {"stretch", {"not_larger", "fit"}, {"not_smaller", "cover"}}));
  node.Finish({node.Input(0), node.Input(2), node.Input(3), node.Input(1), node.Ints("axes")});
}

void LowerUpsample(Lowering& node) {
  node.Set("mode", node.Choice("mode", {"nearest", "linear", {"bilinear", "linear"}}));
  node.Set("coordinates", "asymmetric");
  node.Set("rounding", "directed");
  const AttributeProto* scales = node.Find("scales", kFloats);
  node.Finish({node.Input(0), scales ? node.FloatVector(scales->floats) : node.Input(1)});
}

}  // namespace shapevm::onnx
