#include "ops/cuda/prepare.h"

#include <algorithm>
#include <map>

#include "base/status.h"

namespace shapevm {
namespace {

// So much of the originals of folded weights may wait in the pool for another of its size.
constexpr int64_t kMaxIdleBytes = 16 << 20;

absl::StatusOr<Plan> PlanFor(Runtime& runtime, const Stage& stage, KernelForm preferred) {
  PlanOptions options = runtime.options().plan;
  if (options.form != KernelForm::kAuto) return PlanStage(stage, runtime.target(), options);
  options.form = preferred;
  return PlanStage(stage, runtime.target(), options, [&](const jit::KernelSource& source) {
    return runtime.kernels().IsCompiled(source);
  });
}

class Preparer {
 public:
  Preparer(Workspace& workspace, Draft draft, absl::Span<const Tensor> inputs)
      : workspace_(workspace),
        runtime_(workspace.runtime()),
        draft_(std::move(draft)),
        main_(draft_.folding.main),
        inputs_(inputs) {}

  absl::StatusOr<PreparedRegion> Run() && {
    std::vector<std::pair<size_t, int>> variables;
    std::vector<Recipe> recipes;
    std::vector<size_t> positions;  // Of each recipe, among the main stage's inputs.
    for (size_t i = 0; i < main_.inputs.size(); ++i) {
      if (main_.boundary.inputs[i].constant) {
        recipes.push_back(RecipeOf(main_.inputs[i]));
        positions.push_back(i);
      } else {
        variables.emplace_back(Plan::kFirstInput + i, main_.inputs[i]);
      }
    }

    std::vector<jit::DeviceMemory> weights = runtime_.weights().Find(recipes);
    for (size_t i = 0; i < recipes.size(); ++i) {
      if (weights[i] || !recipes[i].fold) continue;
      const int fold = ~main_.inputs[positions[i]];
      ASSIGN_OR_RETURN(folds_[fold].plan,
                       PlanFor(runtime_, draft_.folding.folds[fold], draft_.preferred));
    }
    RETURN_IF_ERROR(ResolveKernels());
    const bool is_exact = draft_.plan.is_exact;
    ASSIGN_OR_RETURN(LoadedPlan plan, Load(std::move(draft_.plan), main_, 0));

    if (std::ranges::count(weights, nullptr) > 0) {
      ASSIGN_OR_RETURN(weights, MakeWeights(recipes, positions));
    }
    for (size_t i = 0; i < positions.size(); ++i) {
      const int source = main_.inputs[positions[i]];
      const int64_t origin =
          source < 0 ? 0 : -Span(inputs_[source].view).low * SizeOf(inputs_[source].dtype);
      plan.Bind(Plan::kFirstInput + positions[i],
                static_cast<std::byte*>(weights[i].get()) + origin);
    }
    return PreparedRegion{std::move(plan), is_exact, std::move(weights), std::move(variables),
                          Plan::kFirstInput + main_.inputs.size()};
  }

 private:
  struct Fold {
    Plan plan;
    size_t first_kernel;
  };

  // All in one batch, so that everything that is missing compiles in parallel.
  absl::Status ResolveKernels() {
    std::vector<jit::KernelSource> sources;
    for (PlannedLaunch& launch : draft_.plan.launches) sources.push_back(std::move(launch.source));
    for (auto& [number, fold] : folds_) {
      fold.first_kernel = sources.size();
      for (PlannedLaunch& launch : fold.plan.launches) sources.push_back(std::move(launch.source));
    }

    const LogSink& log = runtime_.options().kernels.log;
    for (const PlannedLaunch& launch : draft_.plan.launches) {
      if (!log || launch.retile_reason.empty()) continue;
      log(LogLevel::kInfo,
          absl::StrCat("re-tiled ", launch.asked.kernel, " ", launch.work.summary, " into ",
                       launch.clearance.pieces().size(), " launches: ", launch.retile_reason));
    }
    ASSIGN_OR_RETURN(kernels_, runtime_.kernels().Resolve(sources));
    return absl::OkStatus();
  }

  absl::StatusOr<LoadedPlan> Load(Plan plan, const Stage& stage, size_t first_kernel) const {
    jit::DeviceMemory literals;
    if (const int64_t bytes = std::ssize(plan.literals); bytes > 0) {
      ASSIGN_OR_RETURN(literals, workspace_.Allocate(bytes));
      RETURN_IF_ERROR(
          workspace_.stream().CopyToDevice(literals.get(), plan.literals.data(), bytes));
    }
    const size_t base_count =
        Plan::kFirstInput + stage.inputs.size() + stage.region.outputs().size();
    return LoadedPlan::Create(runtime_.context(), std::move(plan),
                              absl::MakeSpan(kernels_).subspan(first_kernel), base_count,
                              std::move(literals));
  }

  Recipe RecipeOf(int source) const {
    if (source >= 0) return {nullptr, {inputs_[source]}, SpanBytes(inputs_[source])};
    const Stage& fold = draft_.folding.folds[~source];
    const Node& result = fold.region.node(fold.region.outputs()[0]);
    Recipe recipe{
        std::make_shared<const Region>(fold.region), {}, result.count() * SizeOf(result.dtype)};
    for (const int input : fold.inputs) recipe.sources.push_back(inputs_[input]);
    return recipe;
  }

  absl::StatusOr<std::vector<jit::DeviceMemory>> MakeWeights(absl::Span<const Recipe> recipes,
                                                             absl::Span<const size_t> positions) {
    const auto allocate = [&](int64_t bytes) { return workspace_.AllocateShared(bytes); };
    const auto make = [&](size_t i, void* memory) {
      const int source = main_.inputs[positions[i]];
      return source >= 0 ? workspace_.Upload(inputs_[source], memory) : RunFold(~source, memory);
    };
    const auto finish = [&] { return workspace_.stream().Synchronize(); };
    auto weights = runtime_.weights().Acquire(recipes, allocate, make, finish);
    if (!weights.ok())
      finish().IgnoreError();  // The folds that did start still need their kernels.
    workspace_.Trim();
    return weights;
  }

  // The originals are only on the device for as long as the fold takes.
  absl::Status RunFold(int number, void* memory) {
    const Stage& stage = draft_.folding.folds[number];
    Fold& fold = folds_[number];
    ASSIGN_OR_RETURN(LoadedPlan plan, Load(std::move(fold.plan), stage, fold.first_kernel));
    workspace_.Trim(kMaxIdleBytes);
    std::vector<Tensor> originals;
    for (const int input : stage.inputs) {
      ASSIGN_OR_RETURN(Tensor original, workspace_.Upload(inputs_[input]));
      plan.Bind(Plan::kFirstInput + originals.size(), original.data());
      originals.push_back(std::move(original));
    }
    plan.Bind(Plan::kFirstInput + originals.size(), memory);
    return workspace_.Run(plan);
  }

  Workspace& workspace_;
  Runtime& runtime_;
  Draft draft_;
  const Stage& main_;
  absl::Span<const Tensor> inputs_;
  std::map<int, Fold> folds_;  // Those whose weights the runtime lacks.
  std::vector<std::shared_ptr<const jit::Kernel>>
      kernels_;  // The main plan's, and then the folds'.
};

}  // namespace

absl::StatusOr<Draft> DraftRegion(Runtime& runtime, const Region& region, const Boundary& boundary,
                                  KernelForm preferred) {
  ASSIGN_OR_RETURN(Folding folding, FoldRegion(region, boundary, runtime.target(),
                                               runtime.options().plan.precision));
  Draft draft{std::move(folding), preferred};
  ASSIGN_OR_RETURN(draft.plan, PlanFor(runtime, draft.folding.main, preferred));
  return draft;
}

absl::StatusOr<Draft> Specialize(Runtime& runtime, const Region& region, const Boundary& boundary,
                                 const std::atomic<bool>& cancelled) {
  PlanOptions options = runtime.options().plan;
  options.form = KernelForm::kExact;
  ASSIGN_OR_RETURN(Folding folding,
                   FoldRegion(region, boundary, runtime.target(), options.precision));
  Draft draft{std::move(folding), options.form};
  ASSIGN_OR_RETURN(draft.plan, PlanStage(draft.folding.main, runtime.target(), options));
  for (const PlannedLaunch& launch : draft.plan.launches) {
    if (cancelled) return absl::CancelledError("the executor is closing");
    RETURN_IF_ERROR(
        runtime.kernels().Resolve({&launch.source, 1}, jit::Urgency::kBackground).status());
  }
  return draft;
}

absl::StatusOr<PreparedRegion> Prepare(Workspace& workspace, Draft draft,
                                       absl::Span<const Tensor> inputs) {
  return Preparer(workspace, std::move(draft), inputs).Run();
}

}  // namespace shapevm
