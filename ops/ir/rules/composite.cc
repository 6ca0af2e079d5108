#include "ops/ir/rules/composite.h"

#include <algorithm>

namespace shapevm::rules {

Array Compose(const Node& node, absl::Span<const Array> operands) {
  const bool is_empty =
      !IsValidShape(node.shape) || node.count() == 0 ||
      std::ranges::any_of(operands, [](const Array& x) { return x.count() == 0; });
  if (is_empty || (std::ranges::all_of(operands, &Array::known) && !node.IsOpen() &&
                   node.count() <= Recorder::kMaxFolded)) {
    return Decompose(node, operands);
  }
  // A node would round a half whose rounding is deferred. Only these two do so anyway.
  if (!node.Is<primitive::Convolution, primitive::Recurrence>() &&
      std::ranges::any_of(operands, &Array::unrounded)) {
    return Decompose(node, operands);
  }
  return operands[0].builder().Apply(node.primitive, node.dtype, node.shape, operands);
}

Array Decompose(const Node& node, absl::Span<const Array> operands) {
  if (node.Is<primitive::Attention>()) return AttentionSteps(node, operands).Run();
  if (node.Is<primitive::Dequantize>()) return Dequantize(node, operands);
  if (node.Is<primitive::Linear>()) return Linear(node, operands);
  if (node.Is<primitive::Recurrence>()) return Recurrence(node, operands);
  if (operands[1].size(1) == 1) return ConvolveDepthwise(node, operands[0], operands[1]);
  return ConvolveByMatmul(node, operands[0], operands[1], Fastest::kChannels);
}

}  // namespace shapevm::rules
