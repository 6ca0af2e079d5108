#include "ops/cuda/executable.h"

#include <chrono>
#include <future>

#include "base/hash.h"
#include "base/lru.h"
#include "base/status.h"
#include "ops/cuda/places.h"
#include "ops/cuda/prepare.h"
#include "ops/cuda/tuner.h"

namespace shapevm {
namespace {

// A shape is hot only if it keeps coming back among so many different ones. Where each call brings
// another, compiling for any of them would be wasted.
constexpr size_t kRecentShapes = 16;

constexpr size_t kMaxRetiledPlans = 8;

// The first plan decides which calls it serves. The others give the same bits, sooner.
class CudaExecutable final : public Executable {
 public:
  CudaExecutable(ExecutableContext& context, std::shared_ptr<const Region> region, KeptPlan plan,
                 Places places)
      : context_(context),
        region_(std::move(region)),
        first_(std::move(plan)),
        places_(std::move(places)) {}
  CudaExecutable(const CudaExecutable&) = delete;
  CudaExecutable& operator=(const CudaExecutable&) = delete;
  ~CudaExecutable() override { context_.exact_plans.Erase(this); }

  int64_t step_count() const override { return first_->launch_count(); }

  bool Bind(const Binding& binding) override {
    return first_->MoveTo(binding.sizes) && places_.Follow(binding);
  }

  std::string Objection() override {
    const std::string objection = first_->Objection();
    return objection.empty() ? "a tensor has other strides, another alignment or other ties"
                             : objection;
  }

  absl::Status Run(const Binding& binding, const Interrupt& /*interrupt*/) override {
    Workspace& workspace = context_.workspace;
    const bool may_improve = !first_->is_exact() && !workspace.capturing() &&
                             workspace.runtime().options().plan.form == KernelForm::kAuto;
    if (may_improve) TakeImprovement(binding.inputs);
    LoadedPlan& plan = BestPlan(binding.sizes);
    if (may_improve && !plan.is_exact()) NoteRun(plan, binding);

    RETURN_IF_ERROR(plan.Resize());
    if (places_.TakeMoved() || &plan != bound_) plan.Bind(binding.inputs, binding.outputs);
    bound_ = &plan;
    context_.stats.launches += plan.launch_count();
    context_.stats.launches_retiled += plan.retiled_count();
    return workspace.Run(plan);
  }

 private:
  // A plan that a background thread is making.
  struct Improvement {
    KernelForm form;
    Dims sizes;
    std::future<absl::StatusOr<CompiledPlanning>> planning;
  };

  struct RecentShape {
    Dims sizes;
    int runs = 0;
  };

  struct RunCount {
    int64_t runs = 0;
    int64_t enough = kHotRuns;
  };

  int& RunsAt(absl::Span<const int64_t> sizes) {
    const size_t hash = HashWords(sizes);
    const auto matches = [&](const RecentShape& each) { return each.sizes == sizes; };
    if (!recent_.Contains(hash, matches)) recent_.Insert(hash, {{sizes.begin(), sizes.end()}});
    return recent_.Use(hash, matches)->runs;
  }

  LoadedPlan& BestPlan(absl::Span<const int64_t> sizes) {
    if (LoadedPlan* exact = context_.exact_plans.Use(this, sizes)) return *exact;
    LoadedPlan* best = first_.get();
    for (const KeptPlan& plan : retiled_) {
      if (!plan->MoveTo(sizes)) continue;
      if (plan->IsTiledWell()) return *plan;
      if (best->has_stand_ins()) best = plan.get();  // Those may be for a distant range.
    }
    return *best;
  }

  // An exact plan that failed is not tried again, since its count stays at enough. A general one
  // may have failed only for its part of the range, so the next just waits twice as long.
  void NoteRun(LoadedPlan& plan, const Binding& binding) {
    int& runs = RunsAt(binding.sizes);
    const int enough = context_.exact_plans.hot_runs();
    if (runs + 1 < enough || (runs + 1 == enough && Improve(binding, KernelForm::kExact))) ++runs;
    if (plan.IsTiledWell() || retiled_.size() == kMaxRetiledPlans) return;
    if (++ill_tiled_.runs >= ill_tiled_.enough && Improve(binding, KernelForm::kGeneral))
      ill_tiled_.enough *= 2;
  }

  // False if it should be asked again.
  bool Improve(const Binding& binding, KernelForm form) {
    if (improvement_) return false;
    Runtime& runtime = context_.workspace.runtime();
    // Without NVRTC, a bundle may still have the general kernels.
    const bool may_compile = Background::PrepareToCompile(runtime.kernels().compiler()).ok();
    if (!may_compile && form == KernelForm::kExact) return true;
    const Dims sizes(binding.sizes.begin(), binding.sizes.end());
    using Task = std::packaged_task<absl::StatusOr<CompiledPlanning>(const std::atomic<bool>&)>;
    const auto task = std::make_shared<Task>(
        [&runtime, region = region_, boundary = BoundaryOf(binding.inputs, binding.outputs), sizes,
         form](const std::atomic<bool>& cancelled) {
          return PlanAndCompile(runtime, Instantiate(region, boundary, sizes), form, cancelled);
        });
    improvement_ = {form, sizes, task->get_future()};
    if (!context_.background.Add([task](const auto& cancelled) { (*task)(cancelled); }))
      improvement_.reset();
    return improvement_.has_value();
  }

  // If anything fails, as it does where there is no NVRTC, the plans at hand simply stay.
  void TakeImprovement(Tensors inputs) {
    if (!improvement_ ||
        improvement_->planning.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
      return;
    }
    auto [form, sizes, future] = *std::exchange(improvement_, std::nullopt);
    if (form == KernelForm::kGeneral) ill_tiled_.runs = 0;
    absl::StatusOr<CompiledPlanning> compiled = future.get();
    if (!compiled.ok()) return;
    absl::StatusOr<KeptPlan> plan =
        Load(context_.workspace, std::move(compiled->planning), form, inputs);
    if (!plan.ok()) return;
    bound_ = nullptr;
    if (form == KernelForm::kGeneral) {
      retiled_.push_back(*std::move(plan));
      ill_tiled_.enough = kHotRuns;
      return;
    }
    context_.exact_plans.Insert(this, sizes, *std::move(plan));
    RunsAt(sizes) = 0;  // It may be dropped, and become hot again.
  }

  ExecutableContext& context_;
  std::shared_ptr<const Region> region_;
  KeptPlan first_;
  std::vector<KeptPlan> retiled_;  // General plans for the sizes that the first is not tiled for.
  Places places_;
  const LoadedPlan* bound_ = nullptr;  // The plan that has the places' addresses.

  RunCount ill_tiled_;
  Lru<RecentShape> recent_{kRecentShapes};
  std::optional<Improvement> improvement_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Executable>> MakeCudaExecutable(
    ExecutableContext& context, const std::shared_ptr<const Region>& region, const Binding& binding,
    Shapes shapes) {
  Workspace& workspace = context.workspace;
  const KernelForm form = shapes == Shapes::kFixed ? KernelForm::kExact : KernelForm::kGeneral;
  std::unique_ptr<Executable> executable;
  RETURN_IF_ERROR(workspace.RetryIfFull([&]() -> absl::Status {
    if (workspace.runtime().options().tune) RETURN_IF_ERROR(Tune(workspace, region, binding, form));
    const Instance instance =
        Instantiate(region, BoundaryOf(binding.inputs, binding.outputs), binding.sizes);
    ASSIGN_OR_RETURN(Planning planning, PlanNow(workspace.runtime(), instance, form));
    // No background thread will tile it again, so another part of the range takes another plan.
    if (instance.symbols && workspace.runtime().options().plan.form != KernelForm::kAuto)
      instance.symbols->RequirePreferred();
    ASSIGN_OR_RETURN(KeptPlan plan, Load(workspace, std::move(planning), form, binding.inputs));
    executable = std::make_unique<CudaExecutable>(context, region, std::move(plan),
                                                  Places(binding, instance.boundary));
    return absl::OkStatus();
  }));
  return executable;
}

}  // namespace shapevm
