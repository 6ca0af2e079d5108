#include "ops/plan/plan.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "base/math.h"
#include "base/status.h"
#include "ops/fuse/rewrite/rewrite.h"
#include "ops/fuse/signature.h"
#include "ops/plan/arena.h"

namespace shapevm {
namespace {

constexpr size_t kMaxInFlight = 4;  // Results of concurrent launches cannot share memory.

class Planner {
 public:
  Planner(const Stage& stage, const jit::Target& card, const jit::Target& target,
          const PlanOptions& options, const IsCompiled& is_compiled)
      : stage_(stage),
        target_(target),
        chooser_(card, target, options, is_compiled),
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

    // The place of Kernel::prepared among the slots, and where it is filled for which tensors.
    std::optional<size_t> prepared;
    absl::flat_hash_map<std::vector<int>, int> prepared_from;
  };

  absl::Status AddGroup(const Group& group) {
    auto [words, slots] = SignatureOf(group, schedule_.slots);
    if (const auto found = precedents_.find(words); found != precedents_.end()) {
      Follow(found->second, std::move(slots));
      return absl::OkStatus();
    }
    const size_t first_launch = plan_.launches.size();
    const size_t first_scratch = schedule_.slots.size();
    Choice choice = chooser_.Choose(group, schedule_.slots);
    const std::optional<int> prepared = choice.kernels[0].prepared;
    RETURN_IF_ERROR(AddLaunches(group, std::move(choice)));
    for (size_t slot = first_scratch; slot < schedule_.slots.size(); ++slot)
      slots.push_back(static_cast<int>(slot));
    Precedent& precedent =
        precedents_[std::move(words)] = {slots, first_launch, plan_.launches.size()};
    if (prepared) {
      precedent.prepared = std::ranges::find(slots, *prepared) - slots.begin();
      IsPrepared(precedent, slots);
    }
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
                                   Typical(launches[0].blocks) < target_.sm_count;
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

  // The slots of one of the precedent's launches, for a group that has `slots` in place of its own.
  std::vector<int> SlotsOf(size_t launch, const Precedent& precedent,
                           const std::vector<int>& slots) const {
    std::vector<int> own = slots_[launch];
    for (int& slot : own) {
      if (slot >= 0)
        slot = slots[std::ranges::find(precedent.slots, slot) - precedent.slots.begin()];
    }
    return own;
  }

  // Whether an earlier launch has done the work of this group's first, as when layers share a mask.
  // The group then takes that one's scratch memory.
  bool IsPrepared(Precedent& precedent, std::vector<int>& slots) const {
    if (!precedent.prepared) return false;
    int& scratch = slots[*precedent.prepared];
    std::vector<int> read = SlotsOf(precedent.first_launch, precedent, slots);
    std::erase(read, scratch);
    const auto [entry, is_new] = precedent.prepared_from.try_emplace(std::move(read), scratch);
    scratch = entry->second;
    return !is_new;
  }

  void Follow(Precedent& precedent, std::vector<int> slots) {
    while (slots.size() < precedent.slots.size()) {
      const Slot scratch = schedule_.slots[precedent.slots[slots.size()]];
      slots.push_back(static_cast<int>(schedule_.slots.size()));
      schedule_.slots.push_back(scratch);
    }
    const size_t first = precedent.first_launch + (IsPrepared(precedent, slots) ? 1 : 0);
    for (size_t launch = first; launch < precedent.end_launch; ++launch) {
      plan_.launches.push_back(plan_.launches[launch]);
      slots_.push_back(SlotsOf(launch, precedent, slots));
    }
  }

  absl::Status AddLaunches(const Group& group, Choice choice) {
    plan_.is_exact &= choice.is_exact;
    plan_.has_stand_ins |= choice.is_stand_in;
    plan_.is_pinned |= choice.is_exact && group.exprs.is_open();
    if (choice.tunable &&
        std::ranges::count(plan_.tunables, choice.tunable->key, &Tunable::key) == 0)
      plan_.tunables.push_back(*std::move(choice.tunable));
    for (size_t i = 0; i < choice.kernels.size(); ++i) {
      Kernel& kernel = choice.kernels[i];
      std::vector<std::byte> arguments = kernel.Arguments();
      std::vector<Field> open_fields = kernel.Fields();
      std::erase_if(open_fields, [](const Field& field) { return !field.value.is_open(); });

      // A grid that the gate must fold serves only its own size.
      if (kernel.blocks > target_.max_grid[0]) kernel.blocks = int64_t{kernel.blocks};
      kernel.geometry.argument_bytes = std::ssize(arguments);
      ASSIGN_OR_RETURN(jit::Clearance clearance, jit::Gate(kernel.geometry, target_));
      std::string why = absl::StrCat(
          choice.refusal, choice.refused && clearance.retiled() ? "; " : "", clearance.reason());
      plan_.launches.push_back({.source = std::move(choice.sources[i]),
                                .clearance = std::move(clearance),
                                .asked = choice.refused.value_or(kernel.geometry),
                                .retile_reason = std::move(why),
                                .blocks = kernel.blocks,
                                .arguments = std::move(arguments),
                                .open_fields = std::move(open_fields),
                                .tensor_maps = kernel.tensor_maps,
                                .work = WorkOf(group, kernel, schedule_.slots),
                                .uses_pdl = kernel.uses_pdl});
      std::vector<int>& slots = slots_.emplace_back();
      for (const Pointer& pointer : kernel.pointers) slots.push_back(pointer.slot);
    }
    return absl::OkStatus();
  }

  void AssignAddresses() {
    const std::vector<Slot>& slots = schedule_.slots;
    std::vector<Lifetime> lifetimes(slots.size());
    for (int launch = 0, time = -1; launch < slots_.size(); ++launch) {
      if (!plan_.launches[launch].is_concurrent) ++time;
      for (const int slot : slots_[launch]) {
        if (slot < 0 || slots[slot].kind != Slot::Kind::kTemporary) continue;
        Lifetime& lifetime = lifetimes[slot];
        if (Same(lifetime.bytes, 0)) {
          const Size bytes = slots[slot].count * SizeOf(slots[slot].type);
          lifetime = {plan_.is_pinned ? Size(bytes.value()) : bytes, time};
        }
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

  PlannedLaunch::Address AddressOf(const Slot& slot, Size arena_offset) {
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
  const jit::Target& target_;
  Chooser chooser_;
  Schedule schedule_;
  Plan plan_;
  std::vector<std::vector<int>> slots_;  // Of each launch's pointers.
  absl::flat_hash_set<int> stored_;
  std::vector<int> in_flight_;  // What the launches store that the next one may run beside.
  absl::flat_hash_map<std::vector<int64_t>, Precedent> precedents_;
};

}  // namespace

absl::StatusOr<Folding> FoldRegion(const Instance& instance, const jit::Target& card,
                                   Precision precision) {
  const Boundary& boundary = instance.boundary;
  const std::optional<Region> merged = RewriteBeforeExpanding(*instance.region, boundary);
  const Region& recorded = merged ? *merged : *instance.region;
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

absl::StatusOr<Planning> PlanMain(Instance instance, const jit::Target& card,
                                  const PlanOptions& options, const IsCompiled& is_compiled) {
  ASSIGN_OR_RETURN(Folding folding, FoldRegion(instance, card, options.precision));
  Planning planning{std::move(instance), std::move(folding)};
  ASSIGN_OR_RETURN(planning.main, PlanStage(planning.folding.main, card, options, is_compiled));
  if (planning.main.is_pinned) planning.instance.symbols->Pin();
  return planning;
}

absl::StatusOr<Planning> PlanRegion(Instance instance, const jit::Target& card,
                                    const PlanOptions& options) {
  ASSIGN_OR_RETURN(Planning planning, PlanMain(std::move(instance), card, options));
  for (const Stage& fold : planning.folding.folds) {
    ASSIGN_OR_RETURN(planning.folds.emplace_back(), PlanStage(fold, card, options));
  }
  return planning;
}

}  // namespace shapevm
