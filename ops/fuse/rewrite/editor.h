// Rewrites a region by adding nodes and redirecting their uses.
#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "ops/fuse/coordinates.h"

namespace shapevm {

// The region's own nodes keep their ids, and read as they were until Finish.
class Editor {
 public:
  explicit Editor(const Region& region);

  NodeId original_count() const { return static_cast<NodeId>(users_.size()); }
  const Node& operator[](NodeId id) const { return nodes_[id]; }  // References stay valid.
  NodeId Operand(NodeId id, int position = 0) const { return nodes_[id].operands[position]; }
  bool Is(NodeId id, ScalarOp op) const;

  // Of an original node. Being an output counts as a user, kOutput.
  static constexpr NodeId kOutput = -1;
  const std::vector<NodeId>& Users(NodeId id) const { return users_[id]; }

  // The first node from `id` down that is not a view.
  NodeId Base(NodeId id) const;

  // The one value of a float literal, seen through views.
  std::optional<double> AsUniform(NodeId id) const;

  // These give the same node for the same request, and add none that would change nothing.
  NodeId Add(Node node);
  NodeId Apply(ScalarOp op, NodeId a, NodeId b);
  NodeId Cast(NodeId x, DType type);
  NodeId Scalar(float value, const Shape& shape);
  NodeId Reshape(NodeId x, const Shape& shape);
  NodeId Transpose(NodeId x, const Dims& order);
  NodeId Slice(NodeId x, int axis, int64_t start, int64_t size);

  // Axis i of the result runs along axes[i] of x, or repeats x where that is -1.
  NodeId Spread(NodeId x, const Shape& shape, const Dims& axes);

  // The views that lead from Base(id) to `id`, applied to `base` instead.
  NodeId Rebase(NodeId id, NodeId base);

  // `replacement` must not depend on `id`.
  void Replace(NodeId id, NodeId replacement) { replacements_[id] = replacement; }

  // Inputs keep their numbers, so a rewrite must not drop one.
  Region Finish() &&;

 private:
  struct NodeHash {
    size_t operator()(const Node& node) const;
  };

  NodeId Resolve(NodeId id) const;

  const Region& region_;
  std::deque<Node> nodes_;
  std::vector<std::vector<NodeId>> users_;
  absl::flat_hash_map<Node, NodeId, NodeHash> added_;
  absl::flat_hash_map<NodeId, NodeId> replacements_;
};

}  // namespace shapevm
