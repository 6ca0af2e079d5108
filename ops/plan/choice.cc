#include "ops/plan/choice.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/str_cat.h"

namespace shapevm {
namespace {

// These lead to the tilings of other parts of a range, and then of the nearest ranges.
constexpr std::array kStandInDoublings = {0, 1,  -1, 2,  -2, 3,  -3, 4, -4,
                                          5, -5, 6,  -6, 7,  -7, 8,  -8};

// Below this, a launch takes longer than its weights do.
constexpr int64_t kMinGemvBytes = 1 << 20;

// Whether the group multiplies large weights by one vector, so that its sizes are theirs.
bool IsGemvOfWeights(const Group& group, const std::vector<Slot>& slots) {
  const auto* matmul = std::get_if<family::Matmul>(&group.operation);
  const auto* program = std::get_if<family::Reduce>(&group.operation);
  if (group.exprs.is_open() || (matmul == nullptr && program == nullptr)) return false;
  return std::ranges::any_of(group.Loads(), [&](ExprId load) {
    const Slot& slot = slots[group.exprs[load].number];
    if (!slot.constant || slot.count * SizeOf(slot.type) < kMinGemvBytes) return false;
    if (matmul != nullptr) return matmul->batches == 1 && matmul->rows == 1;
    // A gated MLP has two weights for each point.
    const Size points = program->rows * program->columns;
    return slot.count == points || slot.count == 2 * points;
  });
}

}  // namespace

// The first tiling assumes CUDA's usual limits on grids and blocks. The hold to mma.sync counts
// from the start, since a wgmma tiling that happens to be small would pass the gate.
Chooser::Chooser(const jit::Target& card, const jit::Target& target, const PlanOptions& options,
                 const IsCompiled& is_compiled)
    : nominal_(*jit::LowerLimits(card, {.mma_sync = options.limits.mma_sync})),
      target_(target),
      options_(options),
      is_compiled_(is_compiled) {
  const jit::Target usual;
  nominal_.max_grid = usual.max_grid;
  nominal_.max_block = usual.max_block;
  nominal_.max_threads_per_block = usual.max_threads_per_block;
}

// The gate folds a grid by itself. Any other excess it refuses.
Choice Chooser::TileAsUsual(const Group& group, std::vector<Slot>& slots, const Fit& fit) const {
  Choice choice{Generate({group, slots, nominal_, options_.precision, fit})};
  for (const Kernel& kernel : choice.kernels) {
    const absl::Status status = jit::Gate(kernel.geometry, target_).status();
    if (status.code() != jit::kOverLimit) continue;
    choice.refused = kernel.geometry;
    choice.refusal = std::string(status.message());
    break;
  }
  return choice;
}

// After a refusal the family tiles again, which may order its sums otherwise. So the general
// kernels for the typical sizes decide that for every fit and every part of a range, and replace
// those that alone are refused.
Choice Chooser::Tile(const Group& group, std::vector<Slot>& slots, const Fit& fit) const {
  Choice choice = TileAsUsual(group, slots, fit);
  if ((fit.doublings || group.exprs.is_open()) && nominal_ != target_) {
    Choice typical = TileAsUsual(group, slots, {.is_exact = false, .doublings = 0});
    if (choice.refused && !typical.refused) return typical;
    choice.refused = std::move(typical.refused);
    choice.refusal = std::move(typical.refusal);
  }
  if (choice.refused) choice.kernels = Generate({group, slots, target_, options_.precision, fit});
  if (options_.tuned_tiling && !fit.doublings) ApplyTuning(choice, group, slots, fit);
  return choice;
}

// A tuned tiling is one for the same target as the cost model's, and so has its order of sums. It
// gives way if the gate refuses it.
void Chooser::ApplyTuning(Choice& choice, const Group& group, std::vector<Slot>& slots,
                          Fit fit) const {
  const auto heavy = std::ranges::find_if(
      choice.kernels, [](const Kernel& kernel) { return kernel.tilings.size() > 1; });
  if (heavy == choice.kernels.end()) return;
  const auto key = [&](bool is_exact) {
    return TuningKey(group, options_.precision, is_exact, heavy->tilings.front());
  };
  fit.tiling = options_.tuned_tiling(key(fit.is_exact));
  if (fit.tiling == 0) {
    choice.tunable = {
        key(fit.is_exact), key(!fit.is_exact), heavy->tilings,
        absl::StrCat(heavy->geometry.kernel, " ", WorkOf(group, *heavy, slots).Summary())};
  }
  if (fit.tiling == 0 || fit.tiling == heavy->tilings.front()) return;

  std::vector<Kernel> tuned =
      Generate({group, slots, choice.refused ? target_ : nominal_, options_.precision, fit});
  const auto passes = [&](const Kernel& kernel) {
    return jit::Gate(kernel.geometry, target_).ok();
  };
  if (std::ranges::all_of(tuned, passes)) choice.kernels = std::move(tuned);
}

Choice Chooser::InForm(Choice choice, Form form) const {
  const int64_t room = target_.max_parameter_bytes - static_cast<int64_t>(sizeof(jit::Window));
  choice.is_exact = form == Form::kExact || form == Form::kExactButOffsets;
  for (Kernel& kernel : choice.kernels) {
    using enum Quantity::Kind;
    if (form == Form::kGeneral)
      kernel.Generalize(room, {kIndex, kOffset, kDivisor, kBits32, kBits64});
    if (form == Form::kGeneralButSizes) kernel.Generalize(room, {kOffset, kBits32, kBits64});
    if (form == Form::kExactButOffsets) kernel.Generalize(room, {kOffset});
    choice.sources.push_back(kernel.Source());
  }
  return choice;
}

// No call changes the sizes of a GEMV, and with so little arithmetic it would feel their cost.
Choice Chooser::General(const Group& group, std::vector<Slot>& slots,
                        std::optional<int> doublings) const {
  const bool keeps_sizes = IsGemvOfWeights(group, slots);
  return InForm(Tile(group, slots, {.is_exact = false, .doublings = doublings}),
                keeps_sizes ? Form::kGeneralButSizes : Form::kGeneral);
}

// Exact kernels that differ from an earlier one only in their offsets, as those of a long split do,
// take the offsets as arguments.
Choice Chooser::Preferred(const Group& group, std::vector<Slot>& slots) {
  if (options_.form == KernelForm::kGeneral) return General(group, slots);
  Choice tiled = Tile(group, slots, {});
  Choice shared = InForm(tiled, Form::kExactButOffsets);
  const auto is_new = [&](const jit::KernelSource& source) {
    return but_offsets_.insert(source.Fingerprint()).second;
  };
  if (std::ranges::count_if(shared.sources, is_new) == 0) return shared;
  return InForm(std::move(tiled), Form::kExact);
}

std::optional<Choice> Chooser::FindCompiled(const Group& group, std::vector<Slot>& slots) const {
  std::optional<Choice> found;
  const size_t slot_count = slots.size();
  const auto works = [&](Choice choice) {
    if (std::ranges::all_of(choice.sources, is_compiled_)) found = std::move(choice);
    if (!found) slots.resize(slot_count);
    return found.has_value();
  };
  if (options_.form == KernelForm::kGeneral) {
    for (const int doublings : kStandInDoublings) {
      if (!works(General(group, slots, doublings))) continue;
      found->is_stand_in = true;
      return found;
    }
  } else if (works(General(group, slots))) {
    return found;
  }
  for (const Form form : {Form::kExact, Form::kExactButOffsets}) {
    if (works(InForm(Tile(group, slots, {}), form))) return found;
  }
  return std::nullopt;
}

Choice Chooser::Choose(const Group& group, std::vector<Slot>& slots) {
  Choice preferred = Preferred(group, slots);
  const auto costs_nothing = [&](const jit::KernelSource& source) {
    return to_compile_.contains(source.Fingerprint()) || is_compiled_(source);
  };
  if (!is_compiled_ || std::ranges::all_of(preferred.sources, costs_nothing)) return preferred;
  if (std::optional<Choice> compiled = FindCompiled(group, slots)) return *std::move(compiled);
  for (const jit::KernelSource& source : preferred.sources)
    to_compile_.insert(source.Fingerprint());
  return preferred;
}

}  // namespace shapevm
