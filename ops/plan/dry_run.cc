#include "ops/plan/dry_run.h"

#include "base/status.h"
#include "ops/plan/arena.h"

namespace shapevm {
namespace {

class DryRunDevice final : public Device {
 public:
  DryRunDevice(const jit::Target& target, const PlanOptions& options,
               std::function<void(const PlannedLaunch&)> report)
      : target_(target), options_(options), report_(std::move(report)) {}

  std::string Describe() const override {
    return absl::StrCat("a plan for sm_", target_.architecture);
  }
  absl::Status BeginCall(std::optional<void*> /*stream*/) override { return absl::OkStatus(); }
  absl::Status EndCall() override { return absl::OkStatus(); }
  absl::Status Wait() override { return absl::OkStatus(); }
  DeviceStats Stats() const override { return {}; }

  absl::StatusOr<Tensor> Allocate(DType dtype, const Shape& shape) override {
    // Addresses only have to differ, and to be aligned as real ones are.
    next_address_ += kArenaAlignment;
    auto* address =
        reinterpret_cast<std::byte*>(next_address_);  // NOLINT(performance-no-int-to-ptr)
    return Tensor{
        dtype, View::Contiguous(shape),
        std::make_shared<Buffer>(Buffer{address, ElementCount(shape) * SizeOf(dtype), true})};
  }

  absl::StatusOr<Tensor> Import(const Tensor& tensor) override {
    if (tensor.buffer->on_device || IsWeight(tensor)) return tensor;
    return Allocate(tensor.dtype, tensor.shape());
  }

  absl::Status Read(const Tensor& /*tensor*/, void* /*destination*/) override {
    return Invalid(
        "the course of this program depends on its data, so it cannot be planned without running "
        "it");
  }

  absl::Status Run(const std::shared_ptr<const Region>& region, absl::Span<const Tensor> inputs,
                   absl::Span<const Tensor> outputs) override {
    ASSIGN_OR_RETURN(const Planning planning,
                     PlanRegion(*region, BoundaryOf(inputs, outputs), target_, options_));
    for (const PlannedLaunch& launch : planning.main.launches) report_(launch);
    return absl::OkStatus();
  }

 private:
  jit::Target target_;
  PlanOptions options_;
  std::function<void(const PlannedLaunch&)> report_;
  uintptr_t next_address_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> MakeDryRunDevice(
    const jit::Target& target, const PlanOptions& options,
    std::function<void(const PlannedLaunch&)> report) {
  RETURN_IF_ERROR(jit::LowerLimits(target, options.limits).status());
  return std::make_unique<DryRunDevice>(target, options, std::move(report));
}

}  // namespace shapevm
