// Takes a region all the way to a plan that can run: plans it, compiles it and readies its weights.
#pragma once

#include <atomic>

#include "ops/cuda/workspace.h"

namespace shapevm {

// Leaves the folds unplanned, since the runtime may have their results already. `preferred` counts
// only if the runtime leaves the form open.
absl::StatusOr<Planning> PlanMain(Runtime& runtime, const Region& region, const Boundary& boundary,
                                  KernelForm preferred);

// The same for a background thread: exact, and with its kernels compiled. It looks at `cancelled`
// between compiles.
absl::StatusOr<Planning> Specialize(Runtime& runtime, const Region& region,
                                    const Boundary& boundary, const std::atomic<bool>& cancelled);

// The main plan, bound to its weights and to these tensors. `preferred` is for the folds that must
// still run, which may differ with each shape.
absl::StatusOr<Workspace::PlanHandle> Load(Workspace& workspace, Planning planning,
                                           KernelForm preferred, Tensors inputs, Tensors outputs);

}  // namespace shapevm
