#include "ops/fuse/layout.h"

namespace shapevm {
namespace {

Layout LayoutOf(const Node& node, const std::vector<Layout>& layouts, const Boundary& boundary) {
  if (const auto* input = node.As<primitive::Input>()) {
    return {node.shape, boundary.inputs[input->index].strides};
  }
  if (node.Is<primitive::Literal, primitive::Number, primitive::Iota, primitive::Scatter,
              primitive::Matmul, primitive::Copy, primitive::Deinterleave, primitive::Chain,
              primitive::Scores, primitive::Attend>()) {
    return Layout::Contiguous(node.shape);
  }
  const Layout* source = &layouts[node.operands[0]];
  if (const auto* restride = node.As<primitive::Restride>()) {
    return restride->Apply(*source, node.shape);
  }
  if (node.Is<primitive::Reshape>()) {
    return source->Reshaped(node.shape).value_or(Layout::Contiguous(node.shape));
  }
  if (node.Is<primitive::Gather>() && source->shape.size() != node.shape.size()) {
    return Layout::Contiguous(node.shape);
  }
  if (node.Is<primitive::Elementwise, primitive::Concat>()) {
    for (const NodeId operand : node.operands) {
      if (Typical(layouts[operand].DistinctCount()) > Typical(source->DistinctCount()))
        source = &layouts[operand];
    }
  }
  return Layout::Dense(node.shape, source->AxisOrder());
}

}  // namespace

std::vector<Layout> ChooseLayouts(const Region& region, const Boundary& boundary) {
  std::vector<bool> is_output(region.nodes().size());
  for (const NodeId output : region.outputs()) is_output[output] = true;

  std::vector<Layout> layouts;
  layouts.reserve(region.nodes().size());
  for (const Node& node : region.nodes()) {
    const bool fixed = is_output[layouts.size()] && !node.Is<primitive::Input>();
    layouts.push_back(fixed ? Layout::Contiguous(node.shape) : LayoutOf(node, layouts, boundary));
  }
  return layouts;
}

}  // namespace shapevm
