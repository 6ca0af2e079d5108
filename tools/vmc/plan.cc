#include "tools/vmc/plan.h"

#include <bit>

#include "base/math.h"
#include "base/status.h"
#include "bindings/c/options.h"
#include "ops/plan/arena.h"
#include "tools/names.h"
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

// Tensors with no contents. As in vmrun, an input of an open type is f32.
absl::StatusOr<std::vector<Tensor>> MakeInputs(const vm::Function& function,
                                               const ShapeFlags& flags) {
  ASSIGN_OR_RETURN(const std::vector<InputShape> shapes, ChooseShapes(function, flags));
  std::vector<Tensor> inputs(shapes.size());
  // A tied input must overlap nothing: no other input, and nothing that the dry run allocates.
  uintptr_t next_address = uintptr_t{1} << 60;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!shapes[i].actual) continue;
    const Shape shape(shapes[i].actual->begin(), shapes[i].actual->end());
    if (!IsValidShape(shape)) {
      return Invalid("input ", Quote(shapes[i].name), ": the shape ", ToString(shape),
                     " is too large");
    }
    const DType dtype = function.inputs[i].dtype.value_or(DType::kF32);
    const Buffer buffer = {.data = std::bit_cast<std::byte*>(next_address),
                           .size = ElementCount(shape) * SizeOf(dtype),
                           .on_device = true};
    inputs[i] = {dtype, View::Contiguous(shape), std::make_shared<Buffer>(buffer)};
    next_address += RoundUp(buffer.size + 1, kArenaAlignment);
  }
  return inputs;
}

std::vector<std::string> NamesOf(absl::Span<const vm::Parameter> parameters) {
  std::vector<std::string> names;
  for (const vm::Parameter& parameter : parameters) names.push_back(parameter.name);
  return names;
}

absl::StatusOr<std::vector<vm::Destination>> MakeDestinations(const vm::Function& function,
                                                              const ModelFlags& flags) {
  ASSIGN_OR_RETURN(const Ties ties,
                   ResolveTies(flags.ties, NamesOf(function.inputs), NamesOf(function.outputs)));
  std::vector<vm::Destination> destinations;
  for (const std::optional<size_t>& input : ties) {
    destinations.push_back({.on_device = true, .tied_input = input});
  }
  return destinations;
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
  ASSIGN_OR_RETURN(const auto inputs, MakeInputs(function, flags.shapes));
  ASSIGN_OR_RETURN(const auto destinations, MakeDestinations(function, flags));
  vm::Executor executor(module, std::move(device));
  RETURN_IF_ERROR(executor.Call(index, inputs, destinations).status());
  return launches;
}

}  // namespace shapevm::tools
