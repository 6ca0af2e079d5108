#include "ops/cuda/executable.h"

#include <algorithm>
#include <chrono>
#include <future>

#include "base/status.h"
#include "ops/cuda/prepare.h"

namespace shapevm {
namespace {

intptr_t AnchorOf(const Tensor& tensor) {
  const auto address = reinterpret_cast<intptr_t>(tensor.data());
  return IsWeight(tensor) ? address : address % Slot::kMaxAlignment;
}

// Where a tensor lies. The region knows its type and shape.
struct Place {
  const std::byte* memory;
  int64_t offset;
  Dims strides;
  intptr_t anchor;  // What the plan knows of the address: all of a weight's, else its alignment.
  std::shared_ptr<const Buffer> weight;  // Keeps a weight's address from being used again.

  bool HasStridesOf(const Tensor& tensor) const {
    if (strides.size() != tensor.view.strides.size()) return false;
    int64_t difference = 0;  // A call of memcmp would take longer.
    for (size_t i = 0; i < strides.size(); ++i) difference |= strides[i] ^ tensor.view.strides[i];
    return difference == 0;
  }
};

class CudaExecutable final : public Executable {
 public:
  CudaExecutable(ExecutableContext& context, std::shared_ptr<const Region> region)
      : context_(context), region_(std::move(region)) {}

  ~CudaExecutable() override {
    if (plan_) context_.workspace.Retire(*plan_);
  }

  // The other methods need this to have succeeded.
  absl::Status Prepare(Tensors inputs, Tensors outputs, Shapes shapes) {
    const auto place_of = [](const Tensor& tensor) {
      return Place{tensor.buffer->data, tensor.view.offset, tensor.view.strides, AnchorOf(tensor),
                   IsWeight(tensor) ? tensor.buffer : nullptr};
    };
    std::ranges::transform(inputs, std::back_inserter(inputs_), place_of);
    std::ranges::transform(outputs, std::back_inserter(outputs_), place_of);
    boundary_ = BoundaryOf(inputs, outputs);

    Workspace& workspace = context_.workspace;
    const KernelForm form = shapes == Shapes::kFixed ? KernelForm::kExact : KernelForm::kGeneral;
    return workspace.RetryIfFull([&]() -> absl::Status {
      ASSIGN_OR_RETURN(Planning planning, PlanMain(workspace.runtime(), *region_, boundary_, form));
      ASSIGN_OR_RETURN(plan_, Load(workspace, std::move(planning), form, inputs, outputs));
      return absl::OkStatus();
    });
  }

  int64_t step_count() const override { return (*plan_)->launch_count(); }

  bool Bind(Tensors inputs, Tensors outputs) override {
    const auto follow = [&](Place& place, const Tensor& tensor) {
      if (!place.HasStridesOf(tensor)) return false;
      if (place.memory == tensor.buffer->data && place.offset == tensor.view.offset) return true;
      if (place.anchor != AnchorOf(tensor)) return false;
      place.memory = tensor.buffer->data;
      place.offset = tensor.view.offset;
      moved_ = true;
      return true;
    };
    if (!std::ranges::equal(inputs_, inputs, follow)) return false;
    if (!std::ranges::equal(outputs_, outputs, follow)) return false;
    if (!moved_) return true;
    if (!HasSameTies(inputs, outputs)) return false;
    (*plan_)->Bind(inputs, outputs);
    moved_ = false;
    return true;
  }

  absl::Status Run(Tensors inputs, Tensors outputs, const Interrupt& /*interrupt*/) override {
    Workspace& workspace = context_.workspace;
    if (!(*plan_)->is_exact() && !workspace.capturing() &&
        workspace.runtime().options().plan.form == KernelForm::kAuto) {
      if (++runs_ == kHotRuns) StartSpecializing();
      TakeExact(inputs, outputs);
    }
    LoadedPlan& plan = **plan_;
    context_.stats.launches += plan.launch_count();
    context_.stats.launches_retiled += plan.retiled_count();
    return workspace.Run(plan);
  }

 private:
  bool HasSameTies(Tensors inputs, Tensors outputs) {
    addresses_.clear();
    for (const Tensor& input : inputs) {
      if (!IsWeight(input)) addresses_.push_back(input.data());
    }
    const auto is_as_planned = [&](const Boundary::Output& planned, const Tensor& output) {
      if (planned.tied_input >= 0) return inputs[planned.tied_input].data() == output.data();
      return std::find(addresses_.begin(), addresses_.end(), output.data()) == addresses_.end();
    };
    return std::ranges::equal(boundary_.outputs, outputs, is_as_planned);
  }

  void StartSpecializing() {
    Runtime& runtime = context_.workspace.runtime();
    if (!Background::PrepareToCompile(runtime.kernels().compiler()).ok()) return;
    using Task = std::packaged_task<absl::StatusOr<Planning>(const std::atomic<bool>&)>;
    const auto task = std::make_shared<Task>(
        [&runtime, region = region_, boundary = boundary_](const std::atomic<bool>& cancelled) {
          return Specialize(runtime, *region, boundary, cancelled);
        });
    exact_ = task->get_future();
    if (context_.background.Add([task](const auto& cancelled) { (*task)(cancelled); })) return;
    exact_ = {};
    runs_ = 0;
  }

  // If anything fails, as it does where there is no NVRTC, the general plan simply stays.
  void TakeExact(Tensors inputs, Tensors outputs) {
    if (!exact_.valid() || exact_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
      return;
    }
    absl::StatusOr<Planning> planning = exact_.get();
    if (!planning.ok()) return;
    Workspace& workspace = context_.workspace;
    const auto exact = Load(workspace, *std::move(planning), KernelForm::kExact, inputs, outputs);
    if (exact.ok()) workspace.Retire(std::exchange(*plan_, *exact));
  }

  ExecutableContext& context_;
  std::shared_ptr<const Region> region_;
  Boundary boundary_;
  std::optional<Workspace::PlanHandle> plan_;
  std::vector<Place> inputs_;  // Where the tensors were seen last, as is the next.
  std::vector<Place> outputs_;
  bool moved_ = false;  // Whether the plan is bound to other places than these.
  std::vector<const std::byte*> addresses_;  // Room for HasSameTies.

  int64_t runs_ = 0;
  std::future<absl::StatusOr<Planning>> exact_;  // While it is on its way.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Executable>> MakeCudaExecutable(
    ExecutableContext& context, const std::shared_ptr<const Region>& region, Tensors inputs,
    Tensors outputs, Shapes shapes) {
  auto executable = std::make_unique<CudaExecutable>(context, region);
  RETURN_IF_ERROR(executable->Prepare(inputs, outputs, shapes));
  return executable;
}

}  // namespace shapevm
