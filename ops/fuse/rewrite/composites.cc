// Expands composite nodes into the forms that the GPU's kernels run best.
#include "base/math.h"
#include "ops/cpu/expand.h"
#include "ops/fuse/rewrite/rewrite.h"
#include "ops/ir/rules/arithmetic.h"
#include "ops/ir/rules/composite.h"
#include "ops/ir/rules/layout.h"

namespace shapevm {
namespace {

// Tensor cores are fed in 16-byte words of halves. With few channels, as in an image, a word is a
// piece of a wide window's line, or else whole pixels, padded with zeros.
Array ConvolveInWords(const Node& node, Array x, Array weights) {
  constexpr int64_t kHalvesInWord = 8;
  const auto& convolution = *node.As<primitive::Convolution>();
  const int64_t missing = RoundUp(weights.size(1), kHalvesInWord) - weights.size(1);
  const bool has_lines_of_words = convolution.dilations.back() == 1 &&
                                  weights.size(-1) % kHalvesInWord == 0 &&
                                  convolution.strides.back() % kHalvesInWord == 0;
  if (missing > 0 && has_lines_of_words) {
    return rules::ConvolveByMatmul(node, x, weights, rules::Fastest::kPositions);
  }
  if (IsHalf(x.dtype()) && convolution.groups == 1 && ElementCount(weights.sizes(2)) > 1) {
    const Array zero = rules::Scalar(x.builder(), x.dtype(), 0);
    x = rules::PadAxis(x, 1, 0, missing, zero);
    weights = rules::PadAxis(weights, 1, 0, missing, zero);
  }
  return rules::ConvolveByMatmul(node, x, weights, rules::Fastest::kChannels);
}

// Scores and Attend stand for the two products and the softmax. The steps between them stay.
Array FlashAttention(NodeId id, const Node& node, absl::Span<const Array> operands) {
  using Guard = primitive::Attend::Guard;
  const rules::AttentionSteps steps(node, operands);
  const Array queries = steps.Queries();
  const auto multiply = [&](Primitive product, const Array& a, const Array& b) {
    return a.builder().Apply(std::move(product), DType::kF32,
                             rules::Join({a.sizes(0, 4), b.sizes(4)}),
                             {a, rules::BroadcastTo(b, rules::Join({a.sizes(0, 3), b.sizes(3)}))});
  };
  // FuseAttention numbers its own Scores from 0 up.
  const Array scores = steps.Masked(multiply(primitive::Scores{~id}, queries, steps.Keys()));
  const Guard guard =
      node.As<primitive::Attention>()->HasMasking() ? Guard::kMaskedRows : Guard::kNone;
  return steps.Result(multiply(primitive::Attend{guard}, scores, steps.Values()));
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Region>> ExpandForGpu(const Region& region,
                                                           const RewriteOptions& options) {
  return cpu::ExpandComposites(region, [&](NodeId id, absl::Span<const Array> operands) {
    const Node& node = region.node(id);
    if (node.Is<primitive::Convolution>()) return ConvolveInWords(node, operands[0], operands[1]);

    // The host would fold the product of known queries and keys, but cannot compute Scores.
    if (node.Is<primitive::Attention>() && !(operands[0].known() && operands[1].known()) &&
        HasFlashKernel(region, node, options)) {
      return FlashAttention(id, node, operands);
    }
    return rules::Decompose(node, operands);
  });
}

}  // namespace shapevm
