#include "tools/vmc/plan.h"

#include "base/status.h"
#include "bindings/c/options.h"
#include "tools/vmc/call.h"

namespace shapevm::tools {

absl::StatusOr<std::vector<PlannedLaunch>> PlanCall(const std::shared_ptr<const vm::Module>& module,
                                                    const ModelFlags& flags,
                                                    const jit::Target& target) {
  ASSIGN_OR_RETURN(const int index, module->FindFunction(flags.FunctionOrMain()));
  const vm::Function& function = module->functions()[index];
  ASSIGN_OR_RETURN(const PlanOptions options, c::ToPlanOptions(flags.options));

  std::vector<PlannedLaunch> launches;
  const auto report = [&launches](const PlannedLaunch& launch) { launches.push_back(launch); };
  ASSIGN_OR_RETURN(std::unique_ptr<Device> device, MakeDryRunDevice(target, options, report));
  std::vector<InputShape> shapes = DescribeInputs(function);
  RETURN_IF_ERROR(ResolveShapes(flags.shapes, absl::MakeSpan(shapes)));
  ASSIGN_OR_RETURN(const Ties ties,
                   ResolveTies(flags.ties, NamesOf(function.inputs), NamesOf(function.outputs)));
  RETURN_IF_ERROR(CallDry(module, index, shapes, ties, std::move(device)));
  return launches;
}

}  // namespace shapevm::tools
