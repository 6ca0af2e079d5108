#include "ops/plan/plan.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "base/math.h"
#include "base/status.h"
#include "ops/fuse/rewrite/rewrite.h"
#include "ops/fuse/signature.h"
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

constexpr size_t kMaxInFlight = 4;  // Results of concurrent launches cannot share memory.

class Planner {
 public:
  Planner(const Stage& stage, const jit::Target& card, const jit::Target& target,
          const PlanOptions& options, const IsCompiled& is_compiled)
      : stage_(stage),
        nominal_(Nominal(card)),
        target_(target),
        options_(options),
        is_compiled_(is_compiled),
        schedule_(Fuse(stage.region, stage.boundary)) {}

  absl::StatusOr<Plan> Run() && {
    for (const Group& group : schedule_.groups) {
      const size_t first = plan_.launches.size();
      RETURN_IF_ERROR(AddGroup(group));
      Overlap(group, absl::MakeSpan(plan_.launches).subspan(first));
    }
    AssignAddresses();
    return std::move(plan_);
  }

 private:
  // A group whose launches later ones like it can copy.
  struct Precedent {
    std::vector<int> slots;  // Those of its signature, and then its scratch memory.
    size_t first_launch;
    size_t end_launch;
  };

  absl::Status AddGroup(const Group& group) {
    auto [words, slots] = SignatureOf(group, schedule_.slots);
    if (const auto found = precedents_.find(words); found != precedents_.end()) {
      Follow(found->second, std::move(slots));
      return absl::OkStatus();
    }
    const size_t first_launch = plan_.launches.size();
    const size_t first_scratch = schedule_.slots.size();
    RETURN_IF_ERROR(AddLaunches(group));
    for (size_t slot = first_scratch; slot < schedule_.slots.size(); ++slot)
      slots.push_back(static_cast<int>(slot));
    precedents_[std::move(words)] = {std::move(slots), first_launch, plan_.launches.size()};
    return absl::OkStatus();
  }

  // Weights that are inputs cannot be joined or laid out ahead of time. So Q, K and V, which each
  // leave SMs idle, run side by side, and a filter is laid out during the launch before its use.
  void Overlap(const Group& group, absl::Span<PlannedLaunch> launches) {
    const auto is_new = [&](int slot) {
      return schedule_.slots[slot].kind == Slot::Kind::kTemporary && !stored_.contains(slot);
    };
    // Any other launch writes memory that its neighbours may use.
    const bool may_overlap = launches.size() == 1 && launches[0].clearance.pieces().size() == 1 &&
                             !group.stores.empty() &&
                             std::ranges::all_of(group.stores, is_new, &Store::slot);
    const auto must_wait = [&](int slot) {
      const bool is_small_matmul = std::holds_alternative<family::Matmul>(group.operation) &&
                                   launches[0].asked.grid[0] < target_.sm_count;
      return is_small_matmul ? absl::c_linear_search(in_flight_, slot) : stored_.contains(slot);
    };
    const bool is_concurrent = may_overlap && !in_flight_.empty() &&
                               in_flight_.size() < kMaxInFlight &&
                               absl::c_none_of(slots_.back(), must_wait);
    for (PlannedLaunch& launch : launches) launch.is_concurrent = is_concurrent;
    if (!is_concurrent) in_flight_.clear();
    for (const Store& store : group.stores) {
      stored_.insert(store.slot);
      if (may_overlap) in_flight_.push_back(store.slot);
    }
  }

  void Follow(const Precedent& precedent, std::vector<int> slots) {
    while (slots.size() < precedent.slots.size()) {
      const Slot scratch = schedule_.slots[precedent.slots[slots.size()]];
      slots.push_back(static_cast<int>(schedule_.slots.size()));
      schedule_.slots.push_back(scratch);
    }
    for (size_t launch = precedent.first_launch; launch < precedent.end_launch; ++launch) {
      plan_.launches.push_back(plan_.launches[launch]);
      for (int& slot : slots_.emplace_back(std::vector(slots_[launch]))) {
        if (slot >= 0)
          slot = slots[std::ranges::find(precedent.slots, slot) - precedent.slots.begin()];
      }
    }
  }

  // The gate folds a grid by itself. For any other excess it refuses, and the family tiles again.
  absl::Status AddLaunches(const Group& group) {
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
      jit::KernelSource source = ChooseForm(kernel);
      std::vector<std::byte> arguments = kernel.Arguments();
      kernel.geometry.argument_bytes = std::ssize(arguments);
      ASSIGN_OR_RETURN(jit::Clearance clearance, jit::Gate(kernel.geometry, target_));
      std::string why =
          absl::StrCat(reason, refused && clearance.retiled() ? "; " : "", clearance.reason());
      plan_.launches.push_back({.source = std::move(source),
                                .clearance = std::move(clearance),
                                .asked = refused.value_or(kernel.geometry),
                                .retile_reason = std::move(why),
                                .arguments = std::move(arguments),
                                .tensor_maps = kernel.tensor_maps,
                                .work = WorkOf(group, kernel, schedule_.slots)});
      std::vector<int>& slots = slots_.emplace_back();
      for (const Pointer& pointer : kernel.pointers) slots.push_back(pointer.slot);
    }
    return absl::OkStatus();
  }

  // Takes an exact kernel, and leaves it in the form whose source it returns.
  jit::KernelSource ChooseForm(Kernel& kernel) {
    const std::vector<Size> exact_sizes = kernel.sizes;
    const auto take = [&](bool general) {
      kernel.sizes = exact_sizes;
      if (general)
        kernel.Generalize(target_.max_parameter_bytes - static_cast<int64_t>(sizeof(jit::Window)));
      return kernel.Source();
    };
    bool general = options_.form == KernelForm::kGeneral;
    jit::KernelSource source = take(general);
    if (is_compiled_ && !is_compiled_(source)) {
      if (is_compiled_(take(!general))) general = !general;
      source = take(general);
    }
    plan_.is_exact &= !general;
    return source;
  }

  void AssignAddresses() {
    const std::vector<Slot>& slots = schedule_.slots;
    std::vector<Lifetime> lifetimes(slots.size());
    for (int launch = 0, time = -1; launch < slots_.size(); ++launch) {
      if (!plan_.launches[launch].is_concurrent) ++time;
      for (const int slot : slots_[launch]) {
        if (slot < 0 || slots[slot].kind != Slot::Kind::kTemporary) continue;
        Lifetime& lifetime = lifetimes[slot];
        if (lifetime.bytes == 0) lifetime = {slots[slot].count * SizeOf(slots[slot].type), time};
        lifetime.last = time;
      }
    }
    const ArenaLayout arena = PackArena(lifetimes);
    plan_.arena_bytes = arena.bytes;

    absl::flat_hash_map<int, PlannedLaunch::Address> addresses = {
        {Pointer::kNull, {Plan::kNull}}, {Pointer::kFault, {Plan::kFault}}};
    for (int i = 0; i < slots.size(); ++i) addresses[i] = AddressOf(slots[i], arena.offsets[i]);
    for (size_t launch = 0; launch < slots_.size(); ++launch) {
      for (const int slot : slots_[launch])
        plan_.launches[launch].addresses.push_back(addresses[slot]);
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
  const IsCompiled& is_compiled_;
  Schedule schedule_;
  Plan plan_;
  std::vector<std::vector<int>> slots_;  // Of each launch's pointers.
  absl::flat_hash_set<int> stored_;
  std::vector<int> in_flight_;  // What the launches store that the next one may run beside.
  absl::flat_hash_map<std::vector<int64_t>, Precedent> precedents_;
};

int Alignment(uint64_t address) {
  address |= Slot::kMaxAlignment;
  return static_cast<int>(address & -address);
}

}  // namespace

absl::StatusOr<Folding> FoldRegion(const Region& recorded, const Boundary& boundary,
                                   const jit::Target& card, Precision precision) {
  const RewriteOptions options{precision, card.architecture >= 80};
  ASSIGN_OR_RETURN(const auto expanded, ExpandForGpu(recorded, options));
  const Region& region = expanded ? *expanded : recorded;
  const std::optional<Region> rewritten = RewriteBeforeFolding(region, boundary, options);
  Folding folding = FoldConstants(rewritten ? *rewritten : region, boundary);
  Stage& main = folding.main;
  if (std::optional<Region> lowered = RewriteAfterFolding(main.region, main.boundary))
    main.region = *std::move(lowered);
  return folding;
}

absl::StatusOr<Plan> PlanStage(const Stage& stage, const jit::Target& card,
                               const PlanOptions& options, const IsCompiled& is_compiled) {
  ASSIGN_OR_RETURN(const jit::Target target, jit::LowerLimits(card, options.limits));
  return Planner(stage, card, target, options, is_compiled).Run();
}

absl::StatusOr<Planning> PlanRegion(const Region& region, const Boundary& boundary,
                                    const jit::Target& card, const PlanOptions& options) {
  ASSIGN_OR_RETURN(Folding folding, FoldRegion(region, boundary, card, options.precision));
  Planning planning{std::move(folding)};
  for (const Stage& fold : planning.folding.folds) {
    ASSIGN_OR_RETURN(planning.folds.emplace_back(), PlanStage(fold, card, options));
  }
  ASSIGN_OR_RETURN(planning.main, PlanStage(planning.folding.main, card, options));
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
