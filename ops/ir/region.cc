#include "ops/ir/region.h"

#include <type_traits>
#include <utility>

#include "absl/hash/hash.h"
#include "base/hash.h"
#include "base/overloaded.h"

namespace shapevm {
namespace {

size_t HashParameters(const Primitive& primitive) {
  using namespace primitive;  // NOLINT(google-build-using-namespace)
  return std::visit(
      Overloaded{
          [](const Input& p) { return HashWords(p.index); },
          [](const Literal& p) { return absl::HashOf(p.bytes); },
          [](const Elementwise& p) { return HashWords(p.op); },
          [](const Restride& p) { return HashWords(p.starts, p.axes, p.steps); },
          [](const Pad& p) { return HashWords(p.before); },
          [](const Concat& p) { return HashWords(p.axis); },
          [](const Gather& p) { return HashWords(p.from_end); },
          [](const Reduce& p) { return HashWords(p.combiner, p.axes); },
          [](const Scan& p) { return HashWords(p.combiner, p.axis, p.exclusive, p.reverse); },
          [](const TopK& p) { return HashWords(p.axis, p.largest); },
          [](const Scatter& p) { return HashWords(p.combiner, p.unique); },
          [](const Attention& p) {
            return absl::HashOf(p.score_type, p.scale, p.softcap, p.causal, p.left_window,
                                p.right_window, p.past);
          },
          [](const Dequantize& p) { return HashWords(p.bits, p.axis, p.block); },
          [](const Convolution& p) { return HashWords(p.strides, p.dilations, p.before); },
          [](const Deinterleave& p) { return HashWords(p.parity); },
          [](const Scores& p) { return HashWords(p.attention); },
          [](const Attend& p) { return HashWords(p.guard); },
          []<typename P>(const P&) {
            static_assert(std::is_empty_v<P>);
            return size_t{0};
          }},
      primitive);
}

}  // namespace

View primitive::Restride::Apply(const View& source, const Shape& shape) const {
  View view{shape, Dims(shape.size()), source.offset};
  for (size_t axis = 0; axis < starts.size(); ++axis) {
    view.offset += starts[axis] * source.strides[axis];
  }
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    // An axis of size 1 never takes its step, which may be too large to multiply.
    if (axes[axis] >= 0 && shape[axis] > 1) {
      view.strides[axis] = steps[axis] * source.strides[axes[axis]];
    }
  }
  return view;
}

size_t Node::Hash() const {
  return HashWords(primitive.index(), HashParameters(primitive), dtype, shape, operands);
}

Region::Region(std::vector<Node> nodes, std::vector<NodeId> outputs)
    : hash_(HashWords(outputs)), nodes_(std::move(nodes)), outputs_(std::move(outputs)) {
  for (const Node& node : nodes_) hash_ = HashWords(hash_, node.Hash());
}

}  // namespace shapevm
