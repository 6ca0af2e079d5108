// Takes parts out of a region.
#pragma once

#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "ops/ir/region.h"

namespace shapevm {

// What a Region is made from.
struct Extract {
  std::vector<Node> nodes;
  std::vector<NodeId> outputs;
  std::vector<NodeId> inputs;  // The original node that each input stands for.
};

// Takes time in the size of each part, not of the whole.
class Extractor {
 public:
  explicit Extractor(const Region& region)
      : region_(region), new_ids_(region.nodes().size(), kAbsent) {}

  // The nodes that lead to `outputs`. Those that `is_cut` accepts become inputs.
  Extract Run(absl::Span<const NodeId> outputs, absl::FunctionRef<bool(NodeId)> is_cut);

 private:
  static constexpr NodeId kAbsent = -1;

  const Region& region_;
  std::vector<NodeId> new_ids_;
};

}  // namespace shapevm
