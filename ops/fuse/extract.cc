#include "ops/fuse/extract.h"

#include <algorithm>

namespace shapevm {

Extract Extractor::Run(absl::Span<const NodeId> outputs, absl::FunctionRef<bool(NodeId)> is_cut) {
  std::vector<NodeId> kept;
  const auto keep = [&](NodeId id) {
    if (std::exchange(new_ids_[id], 0) == kAbsent) kept.push_back(id);
  };
  for (const NodeId id : outputs) keep(id);
  for (size_t next = 0; next < kept.size(); ++next) {
    if (is_cut(kept[next])) continue;
    for (const NodeId operand : region_.node(kept[next]).operands) keep(operand);
  }
  std::ranges::sort(kept);

  Extract extract;
  extract.nodes.reserve(kept.size());
  for (const NodeId id : kept) {
    new_ids_[id] = static_cast<NodeId>(extract.nodes.size());
    const Node& node = region_.node(id);
    if (is_cut(id) || node.Is<primitive::Input>()) {
      extract.nodes.push_back(
          {primitive::Input{static_cast<int>(extract.inputs.size())}, node.dtype, node.shape});
      extract.inputs.push_back(id);
    } else {
      for (NodeId& operand : extract.nodes.emplace_back(node).operands) operand = new_ids_[operand];
    }
  }
  for (const NodeId id : outputs) extract.outputs.push_back(new_ids_[id]);
  for (const NodeId id : kept) new_ids_[id] = kAbsent;
  return extract;
}

}  // namespace shapevm
