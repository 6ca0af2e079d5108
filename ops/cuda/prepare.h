// Takes a region all the way to a plan that can run: plans it, compiles it and readies its weights.
#pragma once

#include <atomic>
#include <vector>

#include "ops/cuda/workspace.h"

namespace shapevm {

// A region's main plan, before anything of it is on the device.
struct Draft {
  Folding folding;
  KernelForm preferred;  // For its folds too, which may differ with each shape.
  Plan plan;
};

// `preferred` counts only if the runtime leaves the form open.
absl::StatusOr<Draft> DraftRegion(Runtime& runtime, const Region& region, const Boundary& boundary,
                                  KernelForm preferred);

// For a background thread: an exact draft, with its kernels compiled. It looks at `cancelled`
// between compiles.
absl::StatusOr<Draft> Specialize(Runtime& runtime, const Region& region, const Boundary& boundary,
                                 const std::atomic<bool>& cancelled);

struct PreparedRegion {
  LoadedPlan plan;
  bool is_exact;
  std::vector<jit::DeviceMemory> weights;  // Already bound.

  // What each call must bind: a base with the number of the region's input, and then the outputs.
  std::vector<std::pair<size_t, int>> inputs;
  size_t first_output;
};

absl::StatusOr<PreparedRegion> Prepare(Workspace& workspace, Draft draft,
                                       absl::Span<const Tensor> inputs);

}  // namespace shapevm
