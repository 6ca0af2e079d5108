#include "ops/fuse/rewrite/column_path.h"

namespace shapevm {
namespace {

constexpr size_t kMaxSteps = 6;

}  // namespace

ColumnPath::ColumnPath(Editor& editor, NodeId product) : editor_(editor), path_({product}) {
  while (path_.size() <= kMaxSteps && branches().size() == 1 && KeepsColumns(branches()[0]))
    path_.push_back(branches()[0]);
}

bool ColumnPath::KeepsColumns(NodeId id) const {
  if (id == Editor::kOutput || editor_.IsReplaced(id)) return false;
  const Node& node = editor_[id];
  const Node& source = editor_[path_.back()];
  if (node.shape.empty() || !Same(node.shape.back(), source.shape.back())) return false;
  if (const auto* restride = node.As<primitive::Restride>()) {
    const int64_t last = std::ssize(source.shape) - 1;
    return restride->axes.back() == last && restride->steps.back() == 1 &&
           Same(node.count(), source.count());
  }
  return node.Is<primitive::Elementwise, primitive::Reshape>();
}

void ColumnPath::Reroute(NodeId branch, NodeId part, int64_t start, int64_t step) const {
  const int64_t count = editor_[part].shape.back();
  for (size_t i = 1; i < path_.size(); ++i) {
    Node node = editor_[path_[i]];
    const int axis = static_cast<int>(node.shape.size()) - 1;
    for (NodeId& operand : node.operands)
      operand = operand == path_[i - 1] ? part : editor_.Slice(operand, axis, start, count, step);
    node.shape.back() = count;
    part = editor_.Add(std::move(node));
  }
  editor_.Replace(branch, editor_.Reshape(part, editor_[branch].shape));
}

}  // namespace shapevm
