#include "ops/plan/plan.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "base/math.h"
#include "base/status.h"
#include "ops/fuse/rewrite/rewrite.h"
#include "ops/kernels/generate.h"

#include "ops/plan/arena.h"

namespace shapevm {
namespace {

// The target with CUDA's usual limits on grids and blocks, which the first tiling assumes.
jit::Target Nominal(jit::Target target) {
  const jit::Target usual;
  target.max_grid = usual.max_grid;
  target.max_block = usual.max_block;
  target.max_threads_per_block = usual.max_threads_per_block;
  return target;
}

class Planner {
 public:
  Planner(const Stage& stage, const jit::Target& card, const jit::Target& target,
          const PlanOptions& options)
      : stage_(stage),
        nominal_(Nominal(card)),
        target_(target),
        options_(options),
        schedule_(Fuse(stage.region, stage.boundary)) {}

  absl::StatusOr<Plan> Run() && {
    for (const Group& group : schedule_.groups) RETURN_IF_ERROR(AddGroup(group));
    AssignAddresses();
    return std::move(plan_);
  }

 private:
  // The gate folds a grid by itself. For any other excess it refuses, and the family tiles again.
  absl::Status AddGroup(const Group& group) {
    std::vector<Kernel> kernels = Generate({group, schedule_.slots, nominal_, options_.precision});
    std::optional<jit::Geometry> refused;
    std::string reason;
    for (const Kernel& kernel : kernels) {
      const absl::Status status = jit::Gate(kernel.geometry, target_).status();
      if (status.code() != jit::kOverLimit) continue;
      refused = kernel.geometry;
      reason = std::string(status.message());
      break;
    }
    if (refused) kernels = Generate({group, schedule_.slots, target_, options_.precision});

    for (Kernel& kernel : kernels) {
      if (options_.form == KernelForm::kGeneral) {
        kernel.Generalize(target_.max_parameter_bytes - static_cast<int64_t>(sizeof(jit::Window)));
      }
      std::vector<std::byte> arguments = kernel.Arguments();
      kernel.geometry.argument_bytes = std::ssize(arguments);
      ASSIGN_OR_RETURN(jit::Clearance clearance, jit::Gate(kernel.geometry, target_));
      std::string why =
          absl::StrCat(reason, refused && clearance.retiled() ? "; " : "", clearance.reason());
      plan_.launches.push_back({kernel.Source(),
                                std::move(clearance),
                                refused.value_or(kernel.geometry),
                                std::move(why),
                                std::move(arguments),
                                {},
                                kernel.tensor_maps,
                                WorkOf(group, kernel, schedule_.slots)});
      pointers_.push_back(std::move(kernel.pointers));
    }
    return absl::OkStatus();
  }

  void AssignAddresses() {
    const std::vector<Slot>& slots = schedule_.slots;
    std::vector<Lifetime> lifetimes(slots.size());
    for (int launch = 0; launch < pointers_.size(); ++launch) {
      for (const Pointer& pointer : pointers_[launch]) {
        if (pointer.slot < 0 || slots[pointer.slot].kind != Slot::Kind::kTemporary) continue;
        Lifetime& lifetime = lifetimes[pointer.slot];
        if (lifetime.bytes == 0)
          lifetime = {slots[pointer.slot].count * SizeOf(slots[pointer.slot].type), launch};
        lifetime.last = launch;
      }
    }
    const ArenaLayout arena = PackArena(lifetimes);
    plan_.arena_bytes = arena.bytes;

    absl::flat_hash_map<int, PlannedLaunch::Address> addresses = {
        {Pointer::kNull, {Plan::kNull}}, {Pointer::kFault, {Plan::kFault}}};
    for (int i = 0; i < slots.size(); ++i) addresses[i] = AddressOf(slots[i], arena.offsets[i]);
    for (size_t launch = 0; launch < pointers_.size(); ++launch) {
      for (const Pointer& pointer : pointers_[launch]) {
        plan_.launches[launch].addresses.push_back(addresses[pointer.slot]);
      }
    }
  }

  PlannedLaunch::Address AddressOf(const Slot& slot, int64_t arena_offset) {
    if (slot.kind == Slot::Kind::kTemporary) return {Plan::kArena, arena_offset};
    if (slot.kind == Slot::Kind::kInput) return {Plan::kFirstInput + slot.number};
    if (slot.kind == Slot::Kind::kOutput) {
      return {Plan::kFirstInput + static_cast<int>(stage_.inputs.size()) + slot.number};
    }
    const int64_t offset = RoundUp(std::ssize(plan_.literals), Slot::kMaxAlignment);
    plan_.literals.resize(offset);
    plan_.literals += stage_.region.node(slot.number).As<primitive::Literal>()->bytes;
    return {Plan::kLiterals, offset};
  }

  const Stage& stage_;
  const jit::Target nominal_;
  const jit::Target& target_;
  const PlanOptions& options_;
  Schedule schedule_;
  Plan plan_;
  std::vector<std::vector<Pointer>> pointers_;  // Of each launch.
};

int Alignment(uint64_t address) {
  address |= Slot::kMaxAlignment;
  return static_cast<int>(address & -address);
}

}  // namespace

absl::StatusOr<Planning> PlanRegion(const Region& region, const Boundary& boundary,
                                    const jit::Target& card, const PlanOptions& options) {
  ASSIGN_OR_RETURN(const jit::Target target, jit::LowerLimits(card, options.limits));
  Planning planning{FoldConstants(
      RewriteBeforeFolding(region, boundary, {options.precision, target.architecture >= 80}),
      boundary)};
  Stage& main = planning.folding.main;
  main.region = RewriteAfterFolding(main.region, main.boundary);
  for (const Stage& fold : planning.folding.folds) {
    ASSIGN_OR_RETURN(planning.folds.emplace_back(), Planner(fold, card, target, options).Run());
  }
  ASSIGN_OR_RETURN(planning.main, Planner(main, card, target, options).Run());
  return planning;
}

Range Span(const View& view) {
  Range span{0, 0};
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    (view.strides[axis] < 0 ? span.low : span.high) += view.strides[axis] * (view.shape[axis] - 1);
  }
  return span;
}

Boundary BoundaryOf(absl::Span<const Tensor> inputs, absl::Span<const Tensor> outputs) {
  Boundary boundary;
  absl::flat_hash_map<const void*, int> input_at;
  for (const Tensor& input : inputs) {
    const uint64_t address = IsWeight(input) ? -Span(input.view).low * SizeOf(input.dtype)
                                             : reinterpret_cast<uintptr_t>(input.data());
    if (!IsWeight(input)) input_at[input.data()] = static_cast<int>(boundary.inputs.size());
    boundary.inputs.push_back({input.view.strides, Alignment(address), IsWeight(input)});
  }
  for (const Tensor& output : outputs) {
    const auto tied = input_at.find(output.data());
    boundary.outputs.push_back({Alignment(reinterpret_cast<uintptr_t>(output.data())),
                                tied == input_at.end() ? -1 : tied->second});
  }
  return boundary;
}

}  // namespace shapevm
