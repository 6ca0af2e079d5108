// Plans: the launches that run a region, and where their memory lies. Planning needs no driver.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "jit/compile/source.h"
#include "jit/launch/gate.h"
#include "ops/fuse/constants.h"
#include "ops/ir/tensor.h"
#include "ops/kernels/kernel.h"
#include "ops/plan/options.h"

namespace shapevm {

struct PlannedLaunch {
  // A pointer among the arguments, which start with these: one of the plan's bases plus an offset.
  struct Address {
    int base;
    int64_t offset = 0;
  };

  jit::KernelSource source;
  jit::Clearance clearance;  // Its geometry, and the pieces that the gate made of it.

  // What the tiling first asked for, and why this launch differs. The reason is empty unless it was
  // re-tiled.
  jit::Geometry asked;
  std::string retile_reason;

  std::vector<std::byte> arguments;
  std::vector<Address> addresses;
  std::vector<TensorMap> tensor_maps;  // The arguments end with these.
  Work work;
  bool is_concurrent = false;  // Whether it may run beside the launch before it.
};

struct Plan {
  // The addresses that a run binds. The inputs' follow these, and the outputs' follow those.
  enum Base : uint8_t { kNull, kFault, kArena, kLiterals, kFirstInput };

  std::vector<PlannedLaunch> launches;
  bool is_exact = true;  // Whether all its kernels are.
  int64_t arena_bytes = 0;
  std::string literals;  // To be copied to the device once.
};

// A region's plan, after the plans that fold its constants.
struct Planning {
  Folding folding;
  std::vector<Plan> folds;
  Plan main;
};

// Rewrites a region for the target, and separates the work on its constants.
absl::StatusOr<Folding> FoldRegion(const Region& recorded, const Boundary& boundary,
                                   const jit::Target& card, Precision precision);

// Whether a kernel needs no compile.
using IsCompiled = std::function<bool(const jit::KernelSource&)>;

// `card` is the target before the options lower its limits. Kernels are exact unless the options
// say general, but one that is not at hand takes the other form if that is.
absl::StatusOr<Plan> PlanStage(const Stage& stage, const jit::Target& card,
                               const PlanOptions& options, const IsCompiled& is_compiled = {});

// Both steps, for every stage.
absl::StatusOr<Planning> PlanRegion(const Region& region, const Boundary& boundary,
                                    const jit::Target& card, const PlanOptions& options);

// A constant on the host is described as its copy on the device will be.
Boundary BoundaryOf(absl::Span<const Tensor> inputs, absl::Span<const Tensor> outputs);

// Whether a device gets the tensor as a weight, shared and perhaps folded.
inline bool IsWeight(const Tensor& tensor) {
  return tensor.buffer->constant && !tensor.buffer->on_device;
}

// The elements from a view's lowest to its highest, relative to the one at coordinates zero.
Range Span(const View& view);

}  // namespace shapevm
