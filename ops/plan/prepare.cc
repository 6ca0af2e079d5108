#include "ops/plan/prepare.h"

#include "base/status.h"

namespace shapevm {
namespace {

class Preparer {
 public:
  Preparer(Workspace& workspace, absl::Span<const Tensor> inputs, Planning planning)
      : workspace_(workspace),
        runtime_(workspace.runtime()),
        inputs_(inputs),
        planning_(std::move(planning)) {}

  absl::StatusOr<PreparedRegion> Run() && {
    RETURN_IF_ERROR(ResolveKernels());
    const Stage& main = planning_.folding.main;
    ASSIGN_OR_RETURN(LoadedPlan plan, Load(planning_.main, main, planning_.folds.size()));
    PreparedRegion prepared{.plan = std::move(plan),
                            .first_output = Plan::kFirstInput + main.inputs.size()};

    std::vector<Recipe> recipes;
    std::vector<size_t> positions;  // Among the main stage's inputs.
    for (size_t i = 0; i < main.inputs.size(); ++i) {
      if (main.boundary.inputs[i].constant) {
        recipes.push_back(RecipeOf(main.inputs[i]));
        positions.push_back(i);
      } else {
        prepared.inputs.emplace_back(Plan::kFirstInput + i, main.inputs[i]);
      }
    }
    const auto allocate = [&](int64_t bytes) { return workspace_.AllocateShared(bytes); };
    const auto make = [&](size_t i, void* memory) {
      const int source = main.inputs[positions[i]];
      return source >= 0 ? workspace_.Upload(inputs_[source], memory) : RunFold(~source, memory);
    };
    const auto finish = [&] { return workspace_.stream().Synchronize(); };
    ASSIGN_OR_RETURN(prepared.weights, runtime_.weights().Acquire(recipes, allocate, make, finish));
    if (!running_folds_.empty()) workspace_.Trim();

    for (size_t i = 0; i < positions.size(); ++i) {
      const int source = main.inputs[positions[i]];
      const jit::DeviceMemory& memory = prepared.weights[i];
      prepared.plan.Bind(
          Plan::kFirstInput + positions[i],
          source < 0 ? memory.get()
                     : OnDevice(memory, inputs_[source].dtype, inputs_[source].view).data());
    }
    return prepared;
  }

 private:
  // All in one batch, so that everything that is missing compiles in parallel.
  absl::Status ResolveKernels() {
    std::vector<jit::KernelSource> sources;
    const auto add = [&](Plan& plan) {
      first_kernels_.push_back(sources.size());
      for (PlannedLaunch& launch : plan.launches) sources.push_back(std::move(launch.source));
    };
    for (Plan& fold : planning_.folds) add(fold);
    add(planning_.main);

    const LogSink& log = runtime_.options().kernels.log;
    for (const PlannedLaunch& launch : planning_.main.launches) {
      if (!log || launch.retile_reason.empty()) continue;
      log(LogLevel::kInfo,
          absl::StrCat("re-tiled ", launch.asked.kernel, " ", launch.work.summary, " into ",
                       launch.clearance.pieces().size(), " launches: ", launch.retile_reason));
    }
    ASSIGN_OR_RETURN(kernels_, runtime_.kernels().Resolve(sources));
    return absl::OkStatus();
  }

  absl::StatusOr<LoadedPlan> Load(Plan& plan, const Stage& stage, size_t number) const {
    const size_t base_count =
        Plan::kFirstInput + stage.inputs.size() + stage.region.outputs().size();
    return LoadedPlan::Create(runtime_.context(), std::move(plan),
                              absl::MakeSpan(kernels_).subspan(first_kernels_[number]), base_count,
                              workspace_.stream());
  }

  Recipe RecipeOf(int source) const {
    if (source >= 0) return {nullptr, {inputs_[source]}, SpanBytes(inputs_[source])};
    const Stage& fold = planning_.folding.folds[~source];
    const Node& result = fold.region.node(fold.region.outputs()[0]);
    Recipe recipe{
        std::make_shared<const Region>(fold.region), {}, result.count() * SizeOf(result.dtype)};
    for (const int input : fold.inputs) recipe.sources.push_back(inputs_[input]);
    return recipe;
  }

  // The originals are only on the device for as long as the fold takes.
  absl::Status RunFold(size_t number, void* memory) {
    const Stage& fold = planning_.folding.folds[number];
    ASSIGN_OR_RETURN(LoadedPlan plan, Load(planning_.folds[number], fold, number));
    constexpr int64_t kMaxIdleBytes = 16 << 20;
    workspace_.Trim(kMaxIdleBytes);
    std::vector<Tensor> originals;
    for (const int input : fold.inputs) {
      ASSIGN_OR_RETURN(Tensor original, workspace_.Upload(inputs_[input]));
      plan.Bind(Plan::kFirstInput + originals.size(), original.data());
      originals.push_back(std::move(original));
    }
    plan.Bind(Plan::kFirstInput + originals.size(), memory);
    RETURN_IF_ERROR(workspace_.Run(plan));
    running_folds_.push_back(std::move(plan));
    return absl::OkStatus();
  }

  Workspace& workspace_;
  Runtime& runtime_;
  absl::Span<const Tensor> inputs_;
  Planning planning_;
  std::vector<std::shared_ptr<const jit::Kernel>> kernels_;
  std::vector<size_t> first_kernels_;  // Of each fold, and last of the main plan.
  std::vector<LoadedPlan> running_folds_;
};

}  // namespace

absl::StatusOr<PreparedRegion> Prepare(Workspace& workspace, const Region& region,
                                       absl::Span<const Tensor> inputs,
                                       absl::Span<const Tensor> outputs) {
  const Runtime& runtime = workspace.runtime();
  ASSIGN_OR_RETURN(Planning planning,
                   PlanRegion(region, BoundaryOf(inputs, outputs), runtime.context()->target(),
                              runtime.options().plan));
  return Preparer(workspace, inputs, std::move(planning)).Run();
}

}  // namespace shapevm
