// Splits the projection of a gated MLP whose two halves are stored as one matrix of weights.
#include <algorithm>

#include "ops/fuse/rewrite/rewrite.h"

namespace shapevm {
namespace {

// From the product to its halves: a reshape, a bias, and the casts around that.
constexpr int kMaxSteps = 6;

class HalfSplitter {
 public:
  HalfSplitter(Editor& editor, NodeId product) : editor_(editor), path_({product}) {}

  void Run() {
    absl::Span<const NodeId> users = editor_.Users(path_.back());
    for (; users.size() == 1 && path_.size() <= kMaxSteps; users = editor_.Users(path_.back())) {
      if (!KeepsColumns(users[0])) return;
      path_.push_back(users[0]);
    }
    if (users.size() != 2) return;
    const std::optional<int64_t> first = editor_.AsColumns(users[0], Half(), 1);
    const std::optional<int64_t> second = editor_.AsColumns(users[1], Half(), 1);
    if (!first || !second || std::min(*first, *second) != 0 || *first + *second != Half()) return;
    editor_.Replace(users[0], Rebuild(*first));
    editor_.Replace(users[1], Rebuild(*second));
  }

 private:
  int64_t Half() const { return editor_[path_[0]].shape[1] / 2; }

  bool KeepsColumns(NodeId id) const {
    if (id == Editor::kOutput || editor_.IsReplaced(id)) return false;
    const Node& node = editor_[id];
    return node.Is<primitive::Elementwise, primitive::Reshape>() && !node.shape.empty() &&
           Same(node.shape.back(), editor_[path_[0]].shape[1]);
  }

  // The path, for half of the columns from `start` on.
  NodeId Rebuild(int64_t start) {
    NodeId result = 0;
    for (size_t step = 0; step < path_.size(); ++step) {
      Node node = editor_[path_[step]];
      const int axis = node.Is<primitive::Linear>() ? 0 : static_cast<int>(node.shape.size()) - 1;
      for (size_t i = step == 0 ? 1 : 0; i < node.operands.size(); ++i) {
        NodeId& operand = node.operands[i];
        operand = step > 0 && operand == path_[step - 1]
                      ? result
                      : editor_.Slice(operand, axis, start, Half());
      }
      node.shape.back() = Half();
      result = editor_.Add(std::move(node));
    }
    return result;
  }

  Editor& editor_;
  std::vector<NodeId> path_;
};

}  // namespace

void SplitGatedProjections(Editor& editor, const Boundary& boundary) {
  for (NodeId id = 0; id < editor.original_count(); ++id) {
    const Node& node = editor[id];
    if ((node.Is<primitive::Matmul, primitive::Linear>()) && IsProjection(editor, boundary, id) &&
        IsMultiple(node.shape[1], 2)) {
      HalfSplitter(editor, id).Run();
    }
  }
}

}  // namespace shapevm
