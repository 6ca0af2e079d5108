#include "ops/plan/precompile.h"

#include <algorithm>

#include "base/status.h"

namespace shapevm {
namespace {

Boundary WithoutContiguousStrides(const Binding& binding) {
  Boundary boundary = BoundaryOf(binding.inputs, binding.outputs);
  for (size_t i = 0; i < binding.inputs.size(); ++i) {
    if (binding.inputs[i].view.IsContiguous()) boundary.inputs[i].strides.clear();
  }
  return boundary;
}

}  // namespace

absl::Status KernelSurvey::Add(const std::shared_ptr<const Region>& region, const Binding& binding,
                               KernelForm preferred, Order& order, Cell& cell,
                               absl::Span<const Size> meanings) {
  Planned planned{region, WithoutContiguousStrides(binding),
                  options_.form == KernelForm::kAuto ? preferred : options_.form};
  const bool is_new = !Recall(planned, binding.sizes);
  absl::Status status = is_new ? PlanAnew(planned, binding) : absl::OkStatus();
  if (planned.symbols) cell.Adopt(*planned.symbols, meanings);

  const std::lock_guard lock(mutex_);
  for (Found* kernel : planned.launches) {
    kernel->order = std::min(kernel->order, order);
    ++order.second;
  }
  if (is_new && status.ok())
    planned_.Insert(region->hash(), std::move(planned), std::ssize(region->nodes()));
  return status;
}

// What comes before a read is the same for every count and every way, and what comes after it often
// for every shape.
bool KernelSurvey::Recall(Planned& wanted, absl::Span<const int64_t> sizes) {
  const std::lock_guard lock(mutex_);
  const Planned* found = planned_.Use(wanted.region->hash(), [&](const Planned& seen) {
    return seen.form == wanted.form && *seen.region == *wanted.region &&
           seen.boundary == wanted.boundary && (!seen.symbols || seen.symbols->MoveTo(sizes));
  });
  if (found != nullptr) wanted = *found;
  return found != nullptr;
}

absl::Status KernelSurvey::PlanAnew(Planned& wanted, const Binding& binding) {
  PlanOptions options = options_;
  options.form = wanted.form;
  const Instance instance =
      Instantiate(wanted.region, BoundaryOf(binding.inputs, binding.outputs), binding.sizes);
  wanted.symbols = instance.symbols;
  ASSIGN_OR_RETURN(const Planning planning, PlanMain(instance, target_, options));
  // Elsewhere in its range, a runtime would choose other tilings.
  if (instance.symbols) instance.symbols->RequirePreferred();

  const auto append = [&](const Launches& launches) {
    wanted.launches.insert(wanted.launches.end(), launches.begin(), launches.end());
  };
  for (const Stage& fold : planning.folding.folds) {
    ASSIGN_OR_RETURN(const Launches launches, LaunchesOfFold(fold, options));
    append(launches);
  }
  append(LaunchesOf(planning.main));
  return absl::OkStatus();
}

// Most folds are the same for every shape and every layer.
absl::StatusOr<KernelSurvey::Launches> KernelSurvey::LaunchesOfFold(const Stage& fold,
                                                                    const PlanOptions& options) {
  const std::pair key = {fold.region.hash(), options.form};
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [seen, launches] : folds_[key]) {
      if (seen.region == fold.region && seen.boundary == fold.boundary) return launches;
    }
  }
  ASSIGN_OR_RETURN(const Plan plan, PlanStage(fold, target_, options));
  Launches launches = LaunchesOf(plan);
  const std::lock_guard lock(mutex_);
  folds_[key].push_back({fold, launches});
  return launches;
}

KernelSurvey::Launches KernelSurvey::LaunchesOf(const Plan& plan) {
  Launches launches;
  for (const PlannedLaunch& launch : plan.launches) {
    const cache::Fingerprint fingerprint = launch.source.Fingerprint();
    const std::lock_guard lock(mutex_);
    const auto [found, is_new] = kernels_.try_emplace(fingerprint);
    if (is_new) found->second.source = launch.source;
    launches.push_back(&found->second);
  }
  return launches;
}

std::vector<jit::KernelSource> KernelSurvey::Take() && {
  Launches found;
  found.reserve(kernels_.size());
  for (auto& [fingerprint, kernel] : kernels_) found.push_back(&kernel);
  std::ranges::sort(found, {}, &Found::order);
  std::vector<jit::KernelSource> sources;
  sources.reserve(found.size());
  for (Found* kernel : found) sources.push_back(std::move(kernel->source));
  return sources;
}

}  // namespace shapevm
