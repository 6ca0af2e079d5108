#include "ops/fuse/rewrite/editor.h"

#include <cstring>

#include "absl/hash/hash.h"
#include "ops/fuse/extract.h"
#include "ops/fuse/fuse.h"
#include "ops/fuse/lowering.h"

namespace shapevm {

size_t Editor::NodeHash::operator()(const Node& node) const {
  return absl::HashOf(node.primitive.index(), node.dtype, node.shape, node.operands);
}

Editor::Editor(const Region& region)
    : region_(region), nodes_(region.nodes().begin(), region.nodes().end()), users_(nodes_.size()) {
  for (NodeId id = 0; id < original_count(); ++id) {
    for (const NodeId operand : nodes_[id].operands) users_[operand].push_back(id);
  }
  for (const NodeId output : region.outputs()) users_[output].push_back(kOutput);
}

bool Editor::Is(NodeId id, ScalarOp op) const {
  const auto* elementwise = nodes_[id].As<primitive::Elementwise>();
  return elementwise != nullptr && elementwise->op == op;
}

NodeId Editor::Base(NodeId id) const {
  while (IsView(nodes_[id])) id = Operand(id);
  return id;
}

std::optional<double> Editor::AsUniform(NodeId id) const {
  const Node& node = nodes_[Base(id)];
  const auto* literal = node.As<primitive::Literal>();
  if (literal == nullptr || !IsFloat(node.dtype) || !IsUniform(node)) return std::nullopt;
  int64_t bits = 0;
  std::memcpy(&bits, literal->bytes.data(), SizeOf(node.dtype));
  return FloatFromBits(node.dtype, bits);
}

NodeId Editor::Add(Node node) {
  const auto [entry, is_new] = added_.try_emplace(node, static_cast<NodeId>(nodes_.size()));
  if (is_new) nodes_.push_back(std::move(node));
  return entry->second;
}

NodeId Editor::Apply(ScalarOp op, NodeId a, NodeId b) {
  return Add({primitive::Elementwise{op}, nodes_[a].dtype, nodes_[a].shape, {a, b}});
}

NodeId Editor::Cast(NodeId x, DType type) {
  if (nodes_[x].dtype == type) return x;
  return Add({primitive::Elementwise{ScalarOp::kCast}, type, nodes_[x].shape, {x}});
}

NodeId Editor::Scalar(float value, const Shape& shape) {
  std::string bytes(sizeof(value), '\0');
  std::memcpy(bytes.data(), &value, sizeof(value));
  return Spread(Add({primitive::Literal{std::move(bytes)}, DType::kF32}), shape,
                Dims(shape.size(), -1));
}

NodeId Editor::Reshape(NodeId x, const Shape& shape) {
  return nodes_[x].shape == shape ? x : Add({primitive::Reshape{}, nodes_[x].dtype, shape, {x}});
}

NodeId Editor::Spread(NodeId x, const Shape& shape, const Dims& axes) {
  if (shape == nodes_[x].shape && axes == AllAxes(axes.size())) return x;
  primitive::Restride restride{Dims(nodes_[x].shape.size(), 0), axes};
  for (const int64_t axis : axes) restride.steps.push_back(axis < 0 ? 0 : 1);
  return Add({std::move(restride), nodes_[x].dtype, shape, {x}});
}

NodeId Editor::Transpose(NodeId x, const Dims& order) {
  Shape shape;
  for (const int64_t axis : order) shape.push_back(nodes_[x].shape[axis]);
  return Spread(x, shape, order);
}

NodeId Editor::Slice(NodeId x, int axis, int64_t start, int64_t size) {
  Shape shape = nodes_[x].shape;
  primitive::Restride restride{Dims(shape.size(), 0), AllAxes(shape.size()), Dims(shape.size(), 1)};
  restride.starts[axis] = start;
  shape[axis] = size;
  return Add({std::move(restride), nodes_[x].dtype, shape, {x}});
}

NodeId Editor::Rebase(NodeId id, NodeId base) {
  std::vector<NodeId> views;
  for (; IsView(nodes_[id]); id = Operand(id)) views.push_back(id);
  for (auto view = views.rbegin(); view != views.rend(); ++view) {
    base = Add({nodes_[*view].primitive, nodes_[base].dtype, nodes_[*view].shape, {base}});
  }
  return base;
}

NodeId Editor::Resolve(NodeId id) const {
  for (auto found = replacements_.find(id); found != replacements_.end();
       found = replacements_.find(id)) {
    id = found->second;
  }
  return id;
}

Region Editor::Finish() && {
  if (replacements_.empty()) return region_;

  // The inputs, then the original order with each node's new operands just before it.
  std::vector<Node> sorted;
  std::vector<NodeId> new_ids(nodes_.size(), -1);
  const auto place = [&](NodeId root) {
    for (std::vector<NodeId> pending = {Resolve(root)}; !pending.empty();) {
      const NodeId id = pending.back();
      Node& node = nodes_[id];
      for (auto operand = node.operands.rbegin();
           new_ids[id] < 0 && operand != node.operands.rend(); ++operand) {
        *operand = Resolve(*operand);
        if (new_ids[*operand] < 0) pending.push_back(*operand);
      }
      if (pending.back() != id) continue;
      pending.pop_back();
      if (new_ids[id] >= 0) continue;
      for (NodeId& operand : node.operands) operand = new_ids[operand];
      new_ids[id] = static_cast<NodeId>(sorted.size());
      sorted.push_back(std::move(node));
    }
  };
  for (NodeId id = 0; id < original_count(); ++id) {
    if (region_.node(id).Is<primitive::Input>()) place(id);
  }
  for (NodeId id = 0; id < original_count(); ++id) place(id);

  std::vector<NodeId> outputs;
  for (const NodeId output : region_.outputs()) outputs.push_back(new_ids[Resolve(output)]);
  return ExtractRegion(sorted, outputs, [](NodeId) { return false; }).region;
}

}  // namespace shapevm
