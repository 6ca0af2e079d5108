#include "ops/fuse/rewrite/editor.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/hash.h"
#include "ops/fuse/fuse.h"
#include "ops/fuse/lowering.h"
#include "ops/ir/host_tensor.h"

namespace shapevm {

size_t Editor::ByNode::operator()(NodeId id) const {
  const Node& node = (*editor)[id];
  return HashWords(node.primitive.index(), node.dtype, node.shape, node.operands);
}

absl::Span<const NodeId> Editor::Users(NodeId id) const {
  if (first_users_.empty()) {
    const auto for_each_use = [&](auto visit) {
      for (const NodeId output : region_.outputs()) visit(output, kOutput);
      for (NodeId user = original_count(); user-- > 0;) {
        for (const NodeId operand : node(user).operands) visit(operand, user);
      }
    };
    first_users_.resize(original_count() + 1);
    for_each_use([&](NodeId used, NodeId) { ++first_users_[used]; });
    std::partial_sum(first_users_.begin(), first_users_.end(), first_users_.begin());
    users_.resize(first_users_.back());
    for_each_use([&](NodeId used, NodeId user) { users_[--first_users_[used]] = user; });
  }
  return absl::MakeSpan(users_).subspan(first_users_[id], first_users_[id + 1] - first_users_[id]);
}

bool Editor::Is(NodeId id, ScalarOp op) const {
  const auto* elementwise = node(id).As<primitive::Elementwise>();
  return elementwise != nullptr && elementwise->op == op;
}

NodeId Editor::Base(NodeId id) const {
  while (IsView(node(id))) id = Operand(id);
  return id;
}

std::optional<double> Editor::AsUniform(NodeId id) const {
  const Node& node = (*this)[Base(id)];
  const auto* literal = node.As<primitive::Literal>();
  if (literal == nullptr || !IsFloat(node.dtype) || !IsUniform(node)) return std::nullopt;
  int64_t bits = 0;
  std::memcpy(&bits, literal->bytes.data(), SizeOf(node.dtype));
  return FloatFromBits(node.dtype, bits);
}

NodeId Editor::Add(Node node) {
  added_nodes_.push_back(std::move(node));
  const auto [id, is_new] =
      added_.insert(original_count() + static_cast<NodeId>(added_nodes_.size()) - 1);
  if (!is_new) added_nodes_.pop_back();
  return *id;
}

std::optional<int64_t> Editor::AsColumns(NodeId id, Size count, int64_t step) const {
  const auto* slice = id == kOutput ? nullptr : node(id).As<primitive::Restride>();
  if (slice == nullptr) return std::nullopt;
  const Node& source = node(Operand(id));
  Shape shape = node(id).shape;
  if (shape.empty() || source.shape.empty() || !Same(shape.back(), count)) return std::nullopt;
  const Layout view = slice->Apply(Layout::Contiguous(source.shape), shape);
  shape.back() = source.shape.back();
  if (!Same(ElementCount(shape), source.count())) return std::nullopt;
  const Layout all = Layout::Contiguous(shape);
  for (size_t axis = 0; axis + 1 < shape.size(); ++axis) {
    if (!Same(shape[axis], 1) && !Same(view.strides[axis], all.strides[axis])) return std::nullopt;
  }
  if (!Same(view.strides.back(), step) || view.offset.is_open()) return std::nullopt;
  return view.offset;
}

NodeId Editor::Apply(ScalarOp op, NodeId a, NodeId b) {
  return Add({primitive::Elementwise{op}, node(a).dtype, node(a).shape, {a, b}});
}

NodeId Editor::Cast(NodeId x, DType type) {
  if (node(x).dtype == type) return x;
  return Add({primitive::Elementwise{ScalarOp::kCast}, type, node(x).shape, {x}});
}

NodeId Editor::Scalar(float value, const Shape& shape) {
  std::string bytes(AsBytes<float>({value}));
  return Spread(Add({primitive::Literal{std::move(bytes)}, DType::kF32}), shape,
                Dims(shape.size(), -1));
}

NodeId Editor::Reshape(NodeId x, const Shape& shape) {
  return Same(node(x).shape, shape) ? x : Add({primitive::Reshape{}, node(x).dtype, shape, {x}});
}

NodeId Editor::Spread(NodeId x, const Shape& shape, const Dims& axes) {
  if (Same(shape, node(x).shape) && axes == AllAxes(axes.size())) return x;
  primitive::Restride restride{Dims(node(x).shape.size(), 0), axes};
  for (const int64_t axis : axes) restride.steps.push_back(axis < 0 ? 0 : 1);
  return Add({std::move(restride), node(x).dtype, shape, {x}});
}

NodeId Editor::Transpose(NodeId x, const Dims& order) {
  Shape shape;
  for (const int64_t axis : order) shape.push_back(node(x).shape[axis]);
  return Spread(x, shape, order);
}

NodeId Editor::Slice(NodeId x, int axis, int64_t start, int64_t size, int64_t step) {
  Shape shape = node(x).shape;
  primitive::Restride restride{Dims(shape.size(), 0), AllAxes(shape.size()), Dims(shape.size(), 1)};
  restride.starts[axis] = start;
  restride.steps[axis] = step;
  shape[axis] = size;
  return Add({std::move(restride), node(x).dtype, shape, {x}});
}

NodeId Editor::CopyAlong(NodeId x, int64_t axis) {
  Dims order = AllAxes(node(x).shape.size());
  std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
  Dims inverse(order.size());
  for (size_t i = 0; i < order.size(); ++i) inverse[order[i]] = static_cast<int64_t>(i);
  const NodeId transposed = Transpose(x, order);
  return Transpose(Add({primitive::Copy{}, node(x).dtype, node(transposed).shape, {transposed}}),
                   inverse);
}

NodeId Editor::Rebase(NodeId id, NodeId base) {
  std::vector<NodeId> views;
  for (; IsView(node(id)); id = Operand(id)) views.push_back(id);
  for (auto view = views.rbegin(); view != views.rend(); ++view) {
    base = Add({node(*view).primitive, node(base).dtype, node(*view).shape, {base}});
  }
  return base;
}

void Editor::Replace(NodeId id, NodeId replacement) {
  if (replacements_.empty()) {
    replacements_.resize(original_count());
    std::iota(replacements_.begin(), replacements_.end(), 0);
  }
  replacements_[id] = replacement;
}

NodeId Editor::Resolve(NodeId id) const {
  while (IsReplaced(id)) id = replacements_[id];
  return id;
}

// The inputs, then the original order with each node's new operands just before it. Some are dead.
std::vector<NodeId> Editor::Order() const {
  std::vector<NodeId> order;
  std::vector<uint8_t> is_placed(original_count() + added_nodes_.size());
  std::vector<NodeId> pending;
  const auto place = [&](NodeId root) {
    for (pending.push_back(Resolve(root)); !pending.empty();) {
      const NodeId id = pending.back();
      const auto& operands = node(id).operands;
      for (auto operand = operands.rbegin(); operand != operands.rend(); ++operand) {
        if (const NodeId each = Resolve(*operand); is_placed[each] == 0) pending.push_back(each);
      }
      if (pending.back() != id) continue;
      pending.pop_back();
      if (std::exchange(is_placed[id], 1) == 0) order.push_back(id);
    }
  };
  for (NodeId id = 0; id < original_count(); ++id) {
    if (node(id).Is<primitive::Input>()) place(id);
  }
  for (NodeId id = 0; id < original_count(); ++id) place(id);
  return order;
}

std::optional<Region> Editor::Finish() && {
  if (replacements_.empty()) return std::nullopt;
  constexpr NodeId kDead = -1;
  std::vector<NodeId> new_ids(original_count() + added_nodes_.size(), kDead);
  std::vector<NodeId> order = Order();
  for (const NodeId output : region_.outputs()) new_ids[Resolve(output)] = 0;
  for (auto id = order.rbegin(); id != order.rend(); ++id) {
    if (new_ids[*id] == kDead) continue;
    for (const NodeId operand : node(*id).operands) new_ids[Resolve(operand)] = 0;
  }
  std::erase_if(order, [&](NodeId id) { return new_ids[id] == kDead; });

  std::vector<Node> nodes;
  nodes.reserve(order.size());
  for (const NodeId id : order) {
    new_ids[id] = static_cast<NodeId>(nodes.size());
    for (NodeId& operand : nodes.emplace_back(node(id)).operands)
      operand = new_ids[Resolve(operand)];
  }
  std::vector<NodeId> outputs;
  for (const NodeId output : region_.outputs()) outputs.push_back(new_ids[Resolve(output)]);
  return Region(std::move(nodes), std::move(outputs));
}

}  // namespace shapevm
