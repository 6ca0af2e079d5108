// Puts nodes and functions after whatever they depend on, in linear time and without recursion.
#pragma once

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "frontend/read/proto.h"

namespace shapevm::onnx {

struct Order {
  std::vector<int> items;    // Items that were in order already keep that order.
  std::optional<int> cycle;  // An item that depends on itself; `items` is then incomplete.
};

// dependencies[i] lists the items that must come before item i.
Order TopologicalOrder(const std::vector<std::vector<int>>& dependencies);

// Positions in `graph.nodes`. A node also depends on the values that its subgraphs capture.
absl::StatusOr<std::vector<int>> SortNodes(const GraphProto& graph);

}  // namespace shapevm::onnx
