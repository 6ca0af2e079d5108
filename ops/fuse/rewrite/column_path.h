// Follows a product through the work that treats each of its columns alone.
#pragma once

#include <vector>

#include "ops/fuse/rewrite/editor.h"

namespace shapevm {

// From a product to where its result branches, through such nodes as a reshape, a bias and casts.
class ColumnPath {
 public:
  ColumnPath(Editor& editor, NodeId product);

  // The readers of the path's last node.
  absl::Span<const NodeId> branches() const { return editor_.Users(path_.back()); }

  // Replaces a branch that takes the columns from `start` on, `step` apart, by the same path from
  // `part`, which has just those columns of the product.
  void Reroute(NodeId branch, NodeId part, int64_t start, int64_t step) const;

 private:
  bool KeepsColumns(NodeId id) const;

  Editor& editor_;
  std::vector<NodeId> path_;
};

}  // namespace shapevm
