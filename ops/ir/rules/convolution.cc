// Convolutions, as a matrix product over a view of the input's windows.

#include "ops/ir/rules/convolution.h"

#include <vector>

#include "base/math.h"
#include "ops/ir/rules/arithmetic.h"
#include "ops/ir/rules/composite.h"
#include "ops/ir/rules/layout.h"
#include "ops/ir/rules/topics.h"

namespace shapevm::rules {
namespace {

// [n, groups, channels, places..., positions...].
Array GroupedWindows(const Array& x, int64_t groups, const Window& window) {
  const Array zero = Scalar(x.builder(), x.dtype(), 0);
  return SplitAxis(Windows(x, window, zero), 1, groups, x.size(1) / groups);
}

Window WindowOf(const Node& node, const Array& weights) {
  const auto& [groups, strides, dilations, before] = *node.As<primitive::Convolution>();
  Window window;
  for (int i = 0; i < weights.rank() - 2; ++i) {
    window.push_back(
        {weights.size(2 + i), strides[i], dilations[i], before[i], 0, node.shape[2 + i]});
  }
  return window;
}

void ReturnWithBias(OpCall& call, const Array& x, Array y) {
  if (call.Has("bias")) {
    const Array bias = call.Operand("bias");
    CheckSameType(x, bias);
    call.CheckLength("bias", bias.count(), y.size(1));
    y = y + PlaceAt(Reshape(Cast(bias, y.dtype()), {y.size(1)}), 1, y.rank());
  }
  call.Return(Cast(y, x.dtype()));
}

void ConvRule(OpCall& call) {
  const Array x = call.Operand("x", 3);
  const Array weights = call.Operand("weights", 3);
  const int64_t groups = call.Positive("groups");
  CheckWeights(x, weights, groups, SaturatedProduct(weights.size(1), groups));
  const Window window = FitWindow(call, weights.sizes(2), x.sizes(2));
  if (call.failed()) return;
  ReturnWithBias(call, x, Convolve(x, weights, groups, window));
}

// The sizes of a transposed convolution's result. Settles the window's padding, which crops it.
Shape FitTransposed(OpCall& call, const Shape& space, Window& window) {
  const std::string& padding = call.String("padding");
  Dims extra = call.Ints("output_padding");
  if (extra.empty()) extra.resize(space.size());
  Shape sizes = call.Ints("output_sizes");
  if (sizes.size() == space.size() + 2) sizes = Without(sizes, {0, 1});
  const bool sizes_given = !sizes.empty();
  if (!sizes_given) sizes.resize(space.size());
  call.CheckLength("output_padding", std::ssize(extra), std::ssize(space));
  call.CheckLength("output_sizes", std::ssize(sizes), std::ssize(space));
  if (!IsValidShape(extra) || !IsValidShape(sizes)) {
    call.Fail("output_padding ", ToString(extra), " and output_sizes ", ToString(sizes),
              " must be valid sizes");
  }
  for (size_t axis = 0; axis < window.size() && !call.failed(); ++axis) {
    Slide& slide = window[axis];
    const Size stretched = SaturatedProduct(space[axis], slide.stride);
    const Size full = stretched - slide.stride + slide.span() + extra[axis];
    if (sizes_given || padding == "same_upper" || padding == "same_lower") {
      if (!sizes_given) sizes[axis] = stretched;
      SharePadding(padding, full - sizes[axis], slide);
    } else {
      if (padding == "valid") SharePadding(padding, 0, slide);
      sizes[axis] = full - slide.before - slide.after;
    }
  }
  return sizes;
}

// Puts `dilation` - 1 zeros after each element of `axis`.
Array Dilate(const Array& x, int axis, int64_t dilation, const Array& zero) {
  const Array spread = PadAxis(Unsqueeze(x, axis + 1), axis + 1, 0, dilation - 1, zero);
  return Reshape(spread, Join({x.sizes(0, axis), {x.size(axis) * dilation}, x.sizes(axis + 1)}));
}

// Output position stride * q + phase meets only the weights at stride * j + phase, with input
// q - j. So each phase is a plain convolution with a shorter, flipped filter, and all of them are
// one convolution with more filters. That multiplies by none of the zeros between the inputs.
Array ConvolveTransposed(const Array& x, const Array& weights, int64_t groups,
                         const Window& window) {
  const int axes = x.rank() - 2;
  const Array zero = Scalar(x.builder(), x.dtype(), 0);
  Array filters = SplitAxis(weights, 0, groups, x.size(1) / groups);
  Window plain(axes);
  Shape phases(axes);
  Dims phase_axes;
  Dims tap_axes;
  for (int i = 0; i < axes; ++i) {
    const Slide& slide = window[i];
    const int axis = 3 + 2 * i;
    int64_t length = slide.size;
    if (slide.stride == 1) {
      plain[i].dilation = slide.dilation;
    } else {
      length = slide.span();
      filters = Dilate(filters, axis, slide.dilation, zero);
    }
    const int64_t taps = CeilDiv(length, slide.stride);
    filters = PadAxis(filters, axis, 0, taps * slide.stride - filters.size(axis), zero);
    filters = Flip(SplitAxis(filters, axis, taps, slide.stride), axis);
    plain[i].size = taps;
    plain[i].before = plain[i].span() - 1;
    plain[i].count = x.size(2 + i) + plain[i].before;
    phases[i] = slide.stride;
    tap_axes.push_back(axis);
    phase_axes.push_back(axis + 1);
  }
  filters = Transpose(filters, JoinAxes({{0, 2}, phase_axes, {1}, tap_axes}));
  const Shape planes = {x.size(0), ElementCount(filters.sizes(0, 2))};
  filters =
      Reshape(filters, Join({{ElementCount(filters.sizes(0, 2 + axes))}, filters.sizes(2 + axes)}));

  Array y = Convolve(x, filters, groups, plain);
  y = Reshape(y, Join({planes, phases, y.sizes(2)}));
  Dims interleaved = {0, 1};
  Shape shape = planes;
  for (int axis = 2; axis < x.rank(); ++axis) {
    interleaved.insert(interleaved.end(), {axes + axis, axis});
    shape.push_back(y.size(axes + axis) * y.size(axis));
  }
  return Reshape(Transpose(y, interleaved), shape);
}

void ConvTransposeRule(OpCall& call) {
  const Array x = call.Operand("x", 3);
  const Array weights = call.Operand("weights", 3);
  const int64_t groups = call.Positive("groups");
  CheckWeights(x, weights, groups, weights.size(0));
  Window window = ParseWindow(call, weights.sizes(2), x.rank() - 2);
  const Shape sizes = FitTransposed(call, x.sizes(2), window);
  if (call.failed()) return;

  const Array full = ConvolveTransposed(x, weights, groups, window);
  Shape before(x.rank());
  Shape after(x.rank());
  for (int axis = 2; axis < x.rank(); ++axis) {
    before[axis] = -window[axis - 2].before;
    after[axis] = sizes[axis - 2] - before[axis] - full.size(axis);
  }
  ReturnWithBias(call, x, Pad(full, before, after, Scalar(call, full.dtype(), 0)));
}

// Each pixel gathers from the windows that cover it, so the order of its sum is fixed.
void Col2ImRule(OpCall& call) {
  const Array x = call.Operand("x", 3);
  const Shape sizes = call.ReadInts("sizes");
  const Shape window_sizes = call.ReadInts("window");
  if (!IsValidShape(sizes) || !IsValidShape(window_sizes)) {
    return call.Fail("sizes ", ToString(sizes), " and window ", ToString(window_sizes),
                     " must be valid shapes");
  }
  const Window window = FitWindow(call, window_sizes, sizes);
  if (call.failed()) return;
  Shape places;
  for (const Slide& slide : window) places.push_back(slide.count);
  const int64_t channels = x.size(1) / ElementCount(window_sizes);
  if (!IsValidShape(places) ||
      x.sizes(1) != Shape{channels * ElementCount(window_sizes), ElementCount(places)}) {
    return call.Fail("x of shape ", ToString(x.shape()), " does not hold ", ToString(places),
                     " windows of ", ToString(window_sizes));
  }

  const int axes = static_cast<int>(window.size());
  const Shape shape = Join({{x.size(0), channels}, sizes, window_sizes});
  Array row = Coordinate(call, shape, 1);
  Array column = Scalar(call, DType::kI64, 0);
  Array covered = Scalar(call, DType::kBool, 1);
  for (int axis = 0; axis < axes; ++axis) {
    const Slide& slide = window[axis];
    const Array position = Coordinate(call, shape, 2 + axes + axis);
    const Array start =
        Coordinate(call, shape, 2 + axis) + slide.before - position * slide.dilation;
    const Array place = Clamp(start / slide.stride, 0, slide.count - 1);
    covered = covered & Equal(place * slide.stride, start);
    row = row * slide.size + position;
    column = column * slide.count + place;
  }
  const Array terms = Gather(x, {Coordinate(call, shape, 0), row, column}, shape);
  const Dims positions = Sequence(2 + axes, std::ssize(shape));
  call.Return(Squeeze(Sum(Where(covered, terms, 0), positions), positions));
}

}  // namespace

void CheckWeights(const Array& x, const Array& weights, int64_t groups, int64_t channels) {
  CheckSameType(x, weights);
  if (weights.rank() == x.rank() && weights.size(0) % groups == 0 && x.size(1) == channels) return;
  x.builder().Fail("weights of shape ", ToString(weights.shape()), " with groups=", groups,
                   " do not suit x of shape ", ToString(x.shape()));
}

Array Convolve(const Array& x, const Array& weights, int64_t groups, const Window& window) {
  primitive::Convolution convolution{groups};
  Shape shape = {x.size(0), weights.size(0)};
  for (const Slide& slide : window) {
    convolution.strides.push_back(slide.stride);
    convolution.dilations.push_back(slide.dilation);
    convolution.before.push_back(slide.before);
    shape.push_back(slide.count);
  }
  CheckNumbers(x);
  const DType type = weights.size(1) == 1 ? ComputeType(x.dtype()) : x.dtype();
  return Compose({convolution, type, shape}, {x, weights});
}

Array PadForConvolution(const Node& node, const Array& x, const Array& weights) {
  return PadForWindow(x, WindowOf(node, weights), Scalar(x.builder(), x.dtype(), 0));
}

Array ConvolveDepthwise(const Node& node, const Array& x, const Array& weights) {
  const int64_t groups = node.As<primitive::Convolution>()->groups;
  const int axes = weights.rank() - 2;
  const Array windows = GroupedWindows(x, groups, WindowOf(node, weights));
  const Array filters =
      Reshape(SplitAxis(weights, 0, groups, weights.size(0) / groups),
              Join({{groups, weights.size(0) / groups}, Shape(axes, 1), weights.sizes(2)}));
  const Dims positions = Sequence(3 + axes, windows.rank());
  return Reshape(Sum(Widen(windows) * Widen(filters), positions), node.shape);
}

Array ConvolveByMatmul(const Node& node, const Array& x, const Array& weights, Fastest fastest) {
  const int64_t groups = node.As<primitive::Convolution>()->groups;
  const int axes = weights.rank() - 2;
  const Array windows = GroupedWindows(x, groups, WindowOf(node, weights));
  const Array filters = SplitAxis(weights, 0, groups, weights.size(0) / groups);
  const Shape batch = groups == 1 ? Shape() : Shape{groups};
  const Shape rows = Join({{windows.size(0)}, windows.sizes(3, 3 + axes)});
  const int64_t inner = ElementCount(filters.sizes(2));
  const auto inner_axes = [&](const Dims& positions) {
    return fastest == Fastest::kChannels ? JoinAxes({positions, {2}}) : JoinAxes({{2}, positions});
  };
  const Array a = Transpose(
      windows,
      JoinAxes({{1, 0}, Sequence(3, 3 + axes), inner_axes(Sequence(3 + axes, windows.rank()))}));
  const Array b = Transpose(filters, JoinAxes({{0}, inner_axes(Sequence(3, filters.rank())), {1}}));
  const Array product =
      Matmul(Cast(Reshape(a, Join({batch, {ElementCount(rows), inner}})), node.dtype),
             Cast(Reshape(b, Join({batch, {inner, filters.size(1)}})), node.dtype),
             {.is_convolution = true});
  const Array y = Transpose(Reshape(product, Join({{groups}, rows, {filters.size(1)}})),
                            JoinAxes({{1, 0, 2 + axes}, Sequence(2, 2 + axes)}));
  return Reshape(y, node.shape);
}

std::vector<Op> ConvolutionOps() {
  // clang-format off
  return {
      {"conv", "x, weights, bias?", "y", WindowAttributes({Int("groups", 1)}), Family::kMatmul,
       "Cross-correlation with weights [filters, channels / groups, window...].", ConvRule},
      {"conv_transpose", "x, weights, bias?", "y",
       WindowAttributes({Int("groups", 1), Ints("output_padding"), Ints("output_sizes")}),
       Family::kMatmul, "The gradient of `conv`; weights [channels, filters / groups, window...].",
       ConvTransposeRule},
      {"col2im", "x, sizes, window", "y", {Ints("strides"), Ints("dilations"), Ints("pads")},
       Family::kReduce, "Adds windows [n, channels * window, places] into an image of `sizes`.",
       Col2ImRule},
  };
  // clang-format on
}

}  // namespace shapevm::rules
