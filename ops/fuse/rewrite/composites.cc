// Expands composite nodes into the forms that the GPU's kernels run best.
#include <algorithm>

#include "base/math.h"
#include "ops/cpu/expand.h"
#include "ops/fuse/rewrite/experts.h"
#include "ops/fuse/rewrite/rewrite.h"
#include "ops/fuse/unpacking.h"
#include "ops/ir/rules/arithmetic.h"
#include "ops/ir/rules/composite.h"
#include "ops/ir/rules/layout.h"

namespace shapevm {
namespace {

// Groups of up to so many channels and filters would leave a matmul's tiles almost empty.
constexpr int64_t kMaxStencilGroup = 4;

// One thread of a stencil sums a whole window.
constexpr int64_t kMaxStencilWindow = 1024;

// So many filters of a single channel are worth a matmul, whose result lies channels-last.
constexpr int64_t kMinMatmulFilters = 16;

bool SuitsStencil(const Node& node, const Array& weights) {
  const int64_t groups = node.As<primitive::Convolution>()->groups;
  if (groups == 1 || ComputeType(node.dtype) != DType::kF32) return false;
  const bool has_small_groups =
      weights.size(1) == 1 ||
      (weights.size(1) <= kMaxStencilGroup && weights.size(0) <= kMaxStencilGroup * groups);
  return has_small_groups && ElementCount(weights.sizes(1)) <= kMaxStencilWindow;
}

Array ConvolveByStencil(const Node& node, const Array& x, const Array& weights) {
  const auto& [groups, strides, dilations, before] = *node.As<primitive::Convolution>();
  return x.builder().Apply(primitive::Stencil{groups, strides, dilations}, node.dtype, node.shape,
                           {rules::PadForConvolution(node, x, weights), weights});
}

// Tensor cores are fed in 16-byte words. With few channels, as in an image, a word is whole pixels,
// padded with zeros. Wide windows, and those that do not overlap, are read in pieces of their
// lines.
Array ConvolveInWords(const Node& node, Array x, Array weights) {
  const int64_t word = std::max(1, 16 / SizeOf(x.dtype()));
  const auto& convolution = *node.As<primitive::Convolution>();
  const int64_t missing = RoundUp(weights.size(1), word) - weights.size(1);
  const int64_t piece = weights.size(-1) == convolution.strides.back() ? CeilDiv(word, 4) : word;
  const bool has_whole_pieces = convolution.dilations.back() == 1 && weights.size(-1) > 1 &&
                                weights.size(-1) % piece == 0 &&
                                convolution.strides.back() % piece == 0;
  if (missing > 0 && has_whole_pieces) {
    return rules::ConvolveByMatmul(node, x, weights, rules::Fastest::kPositions);
  }
  if ((IsHalf(x.dtype()) || x.dtype() == DType::kF32) && convolution.groups == 1 &&
      ElementCount(weights.sizes(2)) > 1) {
    const Array zero = rules::Scalar(x.builder(), x.dtype(), 0);
    x = rules::PadAxis(x, 1, 0, missing, zero);
    weights = rules::PadAxis(weights, 1, 0, missing, zero);
  }
  return rules::ConvolveByMatmul(node, x, weights, rules::Fastest::kChannels);
}

// A chain takes two launches, so it pays from three steps on.
Array RecurInChain(const Node& node, absl::Span<const Array> operands) {
  const auto& recurrence = *node.As<primitive::Recurrence>();
  if (!node.shape[1].is_open() && node.shape[1] < 3) return rules::Decompose(node, operands);
  const int64_t hidden = node.shape.back();
  const int64_t padded = RoundUp(hidden, kGemvGranularity);
  const auto pad = [&](const Array& x, int axis, int64_t gates) {
    if (padded == hidden) return x;
    const Array zero = rules::Scalar(x.builder(), x.dtype(), 0);
    Shape shape = x.shape();
    shape[axis] = gates * padded;
    return rules::Reshape(rules::PadAxis(rules::SplitAxis(x, axis, gates, hidden), axis + 1, 0,
                                         padded - hidden, zero),
                          shape);
  };
  std::vector<Array> own(operands.begin(), operands.end());
  own[0] = pad(own[0], 3, recurrence.gates());
  own[1] = pad(pad(own[1], 1, recurrence.gates()), 2, 1);
  own[2] = pad(own[2], 3, 1);
  if (recurrence.cell == primitive::Recurrence::Cell::kGru) own[3] = pad(own[3], 2, 3);
  Shape shape = node.shape;
  shape.back() = padded;
  return rules::Slice(
      own[0].builder().Apply(primitive::Chain{recurrence, hidden}, node.dtype, shape, own), 4, 0,
      hidden);
}

// Scores and Attend stand for the two products and the softmax. The steps between them stay.
Array FlashAttention(NodeId id, const Node& node, absl::Span<const Array> operands) {
  using Guard = primitive::Attend::Guard;
  const rules::AttentionSteps steps(node, operands);
  const Array queries = steps.Queries();
  const auto multiply = [&](Primitive product, std::vector<Array> factors) {
    const Array& a = factors[0];
    Array& b = factors[1];
    b = rules::BroadcastTo(b, rules::Join({a.sizes(0, 3), b.sizes(3)}));
    return a.builder().Apply(std::move(product), DType::kF32,
                             rules::Join({a.sizes(0, 4), b.sizes(4)}), factors);
  };
  // FuseAttention numbers its own Scores from 0 up.
  const Array scores = steps.Masked(multiply(primitive::Scores{~id}, {queries, steps.Keys()}));
  const auto& attention = *node.As<primitive::Attention>();
  std::vector<Array> mixed = {scores, steps.Values()};
  if (attention.has_sinks) mixed.push_back(steps.Sinks());
  const Guard guard = attention.HasMasking() ? Guard::kMaskedRows : Guard::kNone;
  return steps.Result(multiply(primitive::Attend{guard}, std::move(mixed)));
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Region>> ExpandForGpu(const Region& region,
                                                           const RewriteOptions& options) {
  return cpu::ExpandComposites(region, [&](NodeId id, absl::Span<const Array> operands) {
    const Node& node = region.node(id);

    // The host would fold the product of known operands, but cannot compute a Stencil or Scores.
    const bool folds = operands[0].known() && operands[1].known();
    if (node.Is<primitive::Convolution>()) {
      const Array& weights = operands[1];
      if (!folds && SuitsStencil(node, weights))
        return ConvolveByStencil(node, operands[0], weights);
      if (weights.size(1) > 1 ||
          weights.size(0) >= kMinMatmulFilters * node.As<primitive::Convolution>()->groups)
        return ConvolveInWords(node, operands[0], weights);
    }
    if (node.Is<primitive::Recurrence>() && !std::ranges::all_of(operands, &Array::known))
      return RecurInChain(node, operands);
    if (node.Is<primitive::Attention>() && !folds && HasFlashKernel(region, node, options)) {
      return FlashAttention(id, node, operands);
    }
    if (node.Is<primitive::Linear>() && SharesExperts(node, operands))
      return MultiplyByExpert(node, operands);
    return rules::Decompose(node, operands);
  });
}

}  // namespace shapevm
