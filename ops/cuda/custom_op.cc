#include "ops/cuda/custom_op.h"

#include <utility>

#include "base/status.h"
#include "ops/cuda/workspace.h"

namespace shapevm {
namespace {

// Puts the address of each argument's tensor in its value, and points to the values.
absl::StatusOr<std::vector<void*>> BindCustomArguments(CustomCall& call,
                                                       absl::Span<const Tensor> operands,
                                                       absl::Span<const int64_t> parameter_bytes) {
  const int64_t tensors = std::ssize(operands) + std::ssize(call.results);
  std::vector<void*> pointers;
  for (CustomCall::Argument& argument : call.arguments) {
    const size_t position = pointers.size();
    const int64_t bytes = parameter_bytes[position];
    if (argument.tensor ? bytes != sizeof(void*) : bytes > sizeof argument.value) {
      return Invalid("parameter ", position, " of kernel \"", call.launch.geometry.kernel,
                     "\" has ", bytes, " bytes, so it cannot take ",
                     argument.tensor ? "a tensor" : "a scalar");
    }
    if (const std::optional<int> index = argument.tensor) {
      if (*index < 0 || *index >= tensors) {
        return Invalid("argument ", position, " names tensor ", *index, ", but there are ",
                       tensors);
      }
      const Tensor& tensor =
          *index < operands.size() ? operands[*index] : call.results[*index - operands.size()];
      argument.value = reinterpret_cast<uintptr_t>(tensor.data());
    }
    pointers.push_back(&argument.value);
  }
  return pointers;
}

}  // namespace

absl::StatusOr<std::vector<Tensor>> RunCustomOp(const CustomOp& op, Workspace& workspace,
                                                absl::Span<const Tensor> operands, int result_count,
                                                DeviceStats& stats) {
  const Runtime& runtime = workspace.runtime();
  absl::Span<const int64_t> parameter_bytes;
  RETURN_IF_ERROR(runtime.context()->Within([&]() -> absl::Status {
    ASSIGN_OR_RETURN(parameter_bytes, op.kernels->ParameterBytes(op.entry));
    return absl::OkStatus();
  }));

  ASSIGN_OR_RETURN(CustomCall call, op.describe(operands, result_count, parameter_bytes.size()));
  for (Tensor& result : call.results) {
    ASSIGN_OR_RETURN(jit::DeviceMemory memory,
                     workspace.Allocate(result.count() * SizeOf(result.dtype)));
    result = OnDevice(std::move(memory), result.dtype, result.view);
  }
  ASSIGN_OR_RETURN(const std::vector<void*> arguments,
                   BindCustomArguments(call, operands, parameter_bytes));

  RETURN_IF_ERROR(runtime.context()->Within([&]() -> absl::Status {
    ASSIGN_OR_RETURN(
        const jit::LaunchCounts counts,
        op.kernels->Launch(op.entry, call.launch, arguments, workspace.launch_stream().handle(),
                           runtime.options().plan.limits));
    stats.launches += counts.launches;
    stats.launches_retiled += counts.retiled;
    return absl::OkStatus();
  }));
  return std::move(call.results);
}

}  // namespace shapevm
