// Rewrites a region by adding nodes and redirecting their uses.
#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/types/span.h"
#include "ops/fuse/coordinates.h"

namespace shapevm {

// The region's own nodes keep their ids, and read as they were until Finish.
class Editor {
 public:
  explicit Editor(const Region& region) : region_(region) {}
  Editor(const Editor&) = delete;
  Editor& operator=(const Editor&) = delete;

  NodeId original_count() const { return static_cast<NodeId>(region_.nodes().size()); }

  // References stay valid.
  const Node& operator[](NodeId id) const {
    return id < original_count() ? region_.node(id) : added_nodes_[id - original_count()];
  }
  NodeId Operand(NodeId id, int position = 0) const { return (*this)[id].operands[position]; }
  bool Is(NodeId id, ScalarOp op) const;

  // Of an original node. Being an output counts as a user, kOutput.
  static constexpr NodeId kOutput = -1;
  absl::Span<const NodeId> Users(NodeId id) const;

  // The first node from `id` down that is not a view.
  NodeId Base(NodeId id) const;

  // The one value of a float literal, seen through views.
  std::optional<double> AsUniform(NodeId id) const;

  // Where the node starts, if it is `count` of its operand's columns, `step` apart, and all of its
  // rows in order, in any shape.
  std::optional<int64_t> AsColumns(NodeId id, Size count, int64_t step) const;

  // These give the same node for the same request, and add none that would change nothing.
  NodeId Add(Node node);
  NodeId Apply(ScalarOp op, NodeId a, NodeId b);
  NodeId Cast(NodeId x, DType type);
  NodeId Scalar(float value, const Shape& shape);
  NodeId Reshape(NodeId x, const Shape& shape);
  NodeId Transpose(NodeId x, const Dims& order);
  NodeId Slice(NodeId x, int axis, int64_t start, int64_t size, int64_t step = 1);

  // Axis i of the result runs along axes[i] of x, or repeats x where that is -1.
  NodeId Spread(NodeId x, const Shape& shape, const Dims& axes);

  // x, from a copy in which `axis` runs fastest.
  NodeId CopyAlong(NodeId x, int64_t axis);

  // The views that lead from Base(id) to `id`, applied to `base` instead.
  NodeId Rebase(NodeId id, NodeId base);

  // Of an original node. `replacement` must not depend on it.
  void Replace(NodeId id, NodeId replacement);
  bool IsReplaced(NodeId id) const {
    return id < std::ssize(replacements_) && replacements_[id] != id;
  }

  // Inputs keep their numbers, so a rewrite must not drop one. Nothing if nothing was replaced.
  std::optional<Region> Finish() &&;

 private:
  // Lets a set of ids stand for the set of their nodes.
  struct ByNode {
    const Editor* editor;
    size_t operator()(NodeId id) const;
    bool operator()(NodeId a, NodeId b) const { return (*editor)[a] == (*editor)[b]; }
  };

  const Node& node(NodeId id) const { return (*this)[id]; }
  NodeId Resolve(NodeId id) const;
  std::vector<NodeId> Order() const;

  const Region& region_;
  std::deque<Node> added_nodes_;
  absl::flat_hash_set<NodeId, ByNode, ByNode> added_{0, ByNode{this}, ByNode{this}};
  std::vector<NodeId> replacements_;  // One an original node, or none.

  // Each node's users, end to end. They are found on first use.
  mutable std::vector<NodeId> users_;
  mutable std::vector<int> first_users_;
};

}  // namespace shapevm
