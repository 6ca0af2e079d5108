#include "tools/vmc/plan.h"

#include "base/status.h"
#include "bindings/c/options.h"
#include "vm/executor.h"

namespace shapevm::tools {
namespace {

absl::StatusOr<std::vector<InputShape>> ChooseShapes(const vm::Function& function,
                                                     const ShapeFlags& flags) {
  std::vector<InputShape> shapes;
  for (const vm::Parameter& parameter : function.inputs) {
    InputShape& input = shapes.emplace_back();
    input.name = parameter.name;
    input.has_default = parameter.default_constant.has_value();
    if (!parameter.shape) continue;
    input.declared.emplace();
    for (const auto& [size, name] : *parameter.shape) input.declared->push_back({size, name});
  }
  RETURN_IF_ERROR(ResolveShapes(flags, absl::MakeSpan(shapes)));
  return shapes;
}

// As in vmrun, an input of an open type is f32.
absl::StatusOr<std::vector<Tensor>> AllocateInputs(const vm::Function& function,
                                                   const ShapeFlags& flags, Device& device) {
  ASSIGN_OR_RETURN(const std::vector<InputShape> shapes, ChooseShapes(function, flags));
  std::vector<Tensor> inputs(shapes.size());
  RETURN_IF_ERROR(device.BeginCall(std::nullopt));
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!shapes[i].actual) continue;
    const Shape shape(shapes[i].actual->begin(), shapes[i].actual->end());
    if (!IsValidShape(shape)) {
      return Invalid("input ", Quote(shapes[i].name), ": the shape ", ToString(shape),
                     " is too large");
    }
    ASSIGN_OR_RETURN(inputs[i],
                     device.Allocate(function.inputs[i].dtype.value_or(DType::kF32), shape));
  }
  RETURN_IF_ERROR(device.EndCall());
  return inputs;
}

}  // namespace

absl::StatusOr<std::vector<PlannedLaunch>> PlanCall(const std::shared_ptr<const vm::Module>& module,
                                                    const ModelFlags& flags,
                                                    const jit::Target& target) {
  ASSIGN_OR_RETURN(const int index, module->FindFunction(flags.function));
  const vm::Function& function = module->functions()[index];
  ASSIGN_OR_RETURN(const PlanOptions options, c::ToPlanOptions(flags.options));

  std::vector<PlannedLaunch> launches;
  const auto report = [&launches](const PlannedLaunch& launch) { launches.push_back(launch); };
  ASSIGN_OR_RETURN(std::unique_ptr<Device> device, MakeDryRunDevice(target, options, report));
  ASSIGN_OR_RETURN(const std::vector<Tensor> inputs,
                   AllocateInputs(function, flags.shapes, *device));
  const std::vector<vm::Destination> destinations(function.outputs.size(), {.on_device = true});
  vm::Executor executor(module, std::move(device));
  RETURN_IF_ERROR(executor.Call(index, inputs, destinations).status());
  return launches;
}

}  // namespace shapevm::tools
