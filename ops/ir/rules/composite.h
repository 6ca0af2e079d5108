// Records the composite primitives, and gives their meaning in small ones, on every device.
#pragma once

#include "absl/types/span.h"
#include "ops/ir/builder.h"

namespace shapevm::rules {

// Here a Node gives the primitive and its result, and `operands` stands for its own.

// Records the node, or else its meaning where the recorder can settle that at once: if a tensor is
// empty, or all are known.
Array Compose(const Node& node, absl::Span<const Array> operands);

// Records the node's meaning.
Array Decompose(const Node& node, absl::Span<const Array> operands);

// The meanings, each in the file of its topic. A device's own expansion builds on them.

Array Dequantize(const Node& node, absl::Span<const Array> operands);

// A Linear's matrices in x's type, as [..., inner, columns]: its one, or those of the `experts`.
Array LinearWeights(const Node& node, absl::Span<const Array> operands,
                    const Array* experts = nullptr);
Array Linear(const Node& node, absl::Span<const Array> operands);

// One step after another.
Array Recurrence(const Node& node, absl::Span<const Array> operands);

// A convolution is a matrix product over a view of its windows. Along the inner axis of that,
// either the channels run fastest or the positions in the window.
enum class Fastest : uint8_t { kChannels, kPositions };
Array ConvolveByMatmul(const Node& node, const Array& x, const Array& weights, Fastest fastest);

// With one channel a group, a matrix product would have almost nothing to sum.
Array ConvolveDepthwise(const Node& node, const Array& x, const Array& weights);

// x with the zeros that the windows reach.
Array PadForConvolution(const Node& node, const Array& x, const Array& weights);

// Attention in steps, on stacks of matrices [batch, key heads, group]. The query heads that share a
// key head form a group, along which keys and values have size 1.
class AttentionSteps {
 public:
  AttentionSteps(const Node& node, absl::Span<const Array> operands)
      : node_(node), attention_(*node.As<primitive::Attention>()), operands_(operands) {}

  Array Queries() const;
  Array Keys() const;  // Transposed.
  Array Values() const;
  Array Sinks() const;    // One for each row of scores.
  Array Product() const;  // Of the queries and the keys, in at least f32.

  // The scores, from the product. Each step includes those before it.
  Array Scaled(const Array& product) const;
  Array Capped(const Array& product) const;
  Array Masked(const Array& product) const;
  Array Probabilities(const Array& product) const;

  // The node's result, from the product of the probabilities and the values.
  Array Result(const Array& mixed) const;

  // All of the steps.
  Array Run() const;

 private:
  const Node& node_;
  const primitive::Attention& attention_;
  absl::Span<const Array> operands_;
};

}  // namespace shapevm::rules
