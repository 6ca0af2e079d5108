// Cuts a region out of a list of nodes.
#pragma once

#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "ops/ir/region.h"

namespace shapevm {

struct Extract {
  Region region;
  std::vector<NodeId> inputs;  // What each of its inputs was in the list.
};

// What `outputs` depend on, back to the Input nodes and to those that `is_cut` makes inputs.
Extract ExtractRegion(absl::Span<const Node> nodes, absl::Span<const NodeId> outputs,
                      absl::FunctionRef<bool(NodeId)> is_cut);

}  // namespace shapevm
