#include "tests/ops/open/planning_device.h"

#include <functional>
#include <optional>
#include <utility>

#include "absl/strings/escaping.h"
#include "base/status.h"
#include "ops/cuda/places.h"
#include "ops/plan/plan.h"
#include "tests/ops/support/cpu_wrapper.h"

namespace shapevm::test {
namespace {

std::string DescribeLaunch(const PlannedLaunch& launch) {
  std::string text = absl::StrCat(launch.source.text, "blocks ", launch.blocks.value(),
                                  launch.is_concurrent ? ", concurrent" : "", "\naddresses");
  for (const auto& [base, offset] : launch.addresses)
    absl::StrAppend(&text, " ", base, "+", offset.value());
  for (const TensorMap& map : launch.tensor_maps) {
    absl::StrAppend(&text, "\nmap from ", map.offset.value());
    for (const auto& [size, stride_bytes, tile] : map.axes)
      absl::StrAppend(&text, " ", size.value(), "*", stride_bytes.value(), "/", tile);
  }
  std::vector<std::byte> arguments = launch.arguments;
  for (const Field& field : launch.open_fields) field.Write(absl::MakeSpan(arguments));
  const absl::string_view bytes(reinterpret_cast<const char*>(arguments.data()), arguments.size());
  return absl::StrCat(text, "\narguments ", absl::BytesToHexString(bytes), "\n");
}

using Planner = std::function<absl::StatusOr<Planning>(const Binding&)>;

class PlannedExecutable final : public Executable {
 public:
  PlannedExecutable(Planner planner, Planning planning, const Binding& binding,
                    std::unique_ptr<Executable> cpu, std::string& launches)
      : planner_(std::move(planner)),
        planning_(std::move(planning)),
        places_(binding, planning_.instance.boundary),
        cpu_(std::move(cpu)),
        launches_(launches) {}

  int64_t step_count() const override { return cpu_->step_count(); }

  bool Bind(const Binding& binding) override {
    const std::shared_ptr<Symbols>& symbols = planning_.instance.symbols;
    return (!symbols || symbols->MoveTo(binding.sizes)) && places_.Follow(binding);
  }

  std::string Objection() override {
    return planning_.instance.symbols ? planning_.instance.symbols->Objection() : "";
  }

  absl::Status Run(const Binding& binding, const Interrupt& interrupt) override {
    // A GPU tiles again in the background.
    const std::shared_ptr<Symbols>& symbols = planning_.instance.symbols;
    std::optional<Planning> retiled;
    if (symbols && !symbols->ArePreferred()) {
      ASSIGN_OR_RETURN(retiled, planner_(binding));
    }
    const Plan& plan = retiled ? retiled->main : planning_.main;
    absl::StrAppend(&launches_, "arena ", plan.arena_bytes.value(), "\nliterals ",
                    absl::BytesToHexString(plan.literals), "\n");
    for (const PlannedLaunch& launch : plan.launches) launches_ += DescribeLaunch(launch);
    return cpu_->Run(binding, interrupt);
  }

 private:
  Planner planner_;
  Planning planning_;
  Places places_;
  std::unique_ptr<Executable> cpu_;
  std::string& launches_;
};

class PlanningDevice final : public CpuWrapper {
 public:
  PlanningDevice(const jit::Target& target, Precision precision, Journal& journal)
      : target_(target),
        options_{.precision = precision, .form = KernelForm::kGeneral},
        journal_(journal),
        log_([&journal](LogLevel /*level*/, absl::string_view line) {
          journal.log.emplace_back(line);
        }) {}

  const LogSink* log() const override { return &log_; }

  absl::StatusOr<std::unique_ptr<Executable>> Prepare(const std::shared_ptr<const Region>& region,
                                                      const Binding& binding,
                                                      Shapes shapes) override {
    const Planner planner = [this, region](const Binding& at) {
      return PlanRegion(Instantiate(region, BoundaryOf(at.inputs, at.outputs), at.sizes), target_,
                        options_);
    };
    ASSIGN_OR_RETURN(Planning planning, planner(binding));
    ASSIGN_OR_RETURN(auto on_cpu, cpu().Prepare(region, binding, shapes));
    return std::make_unique<PlannedExecutable>(planner, std::move(planning), binding,
                                               std::move(on_cpu), journal_.launches);
  }

 private:
  jit::Target target_;
  PlanOptions options_;
  Journal& journal_;
  LogSink log_;
};

}  // namespace

std::unique_ptr<Device> MakePlanningDevice(const jit::Target& target, Precision precision,
                                           Journal& journal) {
  return std::make_unique<PlanningDevice>(target, precision, journal);
}

}  // namespace shapevm::test
