#include "ops/fuse/extract.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"

namespace shapevm {

Extract ExtractRegion(absl::Span<const Node> nodes, absl::Span<const NodeId> outputs,
                      absl::FunctionRef<bool(NodeId)> is_cut) {
  absl::flat_hash_map<NodeId, NodeId> new_ids;
  std::vector<NodeId> kept;
  for (std::vector<NodeId> pending(outputs.begin(), outputs.end()); !pending.empty();) {
    const NodeId id = pending.back();
    pending.pop_back();
    if (!new_ids.try_emplace(id).second) continue;
    kept.push_back(id);
    if (!is_cut(id))
      pending.insert(pending.end(), nodes[id].operands.begin(), nodes[id].operands.end());
  }
  std::ranges::sort(kept);

  std::vector<Node> new_nodes;
  std::vector<NodeId> inputs;
  for (const NodeId id : kept) {
    new_ids[id] = static_cast<NodeId>(new_nodes.size());
    Node& node = new_nodes.emplace_back(nodes[id]);
    if (is_cut(id) || node.Is<primitive::Input>()) {
      node.primitive = primitive::Input{static_cast<int>(inputs.size())};
      node.operands.clear();
      inputs.push_back(id);
    }
    for (NodeId& operand : node.operands) operand = new_ids[operand];
  }
  std::vector<NodeId> new_outputs;
  for (const NodeId id : outputs) new_outputs.push_back(new_ids[id]);
  return {Region(std::move(new_nodes), std::move(new_outputs)), std::move(inputs)};
}

}  // namespace shapevm
