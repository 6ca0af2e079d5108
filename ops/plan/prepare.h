// Takes a region all the way to a plan that can run: plans it, compiles it and readies its weights.
#pragma once

#include <vector>

#include "ops/plan/workspace.h"

namespace shapevm {

struct PreparedRegion {
  LoadedPlan plan;
  std::vector<jit::DeviceMemory> weights;  // Already bound.

  // What each call must bind: a base with the number of the region's input, and then the outputs.
  std::vector<std::pair<size_t, int>> inputs;
  size_t first_output;
};

absl::StatusOr<PreparedRegion> Prepare(Workspace& workspace, const Region& region,
                                       absl::Span<const Tensor> inputs,
                                       absl::Span<const Tensor> outputs);

}  // namespace shapevm
