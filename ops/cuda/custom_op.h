// A kernel of the host program's, as an op that bytecode calls.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "jit/foreign/kernels.h"
#include "ops/ir/device.h"

namespace shapevm {

class Workspace;

// What the host program makes of one call's operands.
struct CustomCall {
  // For one of the kernel's parameters.
  struct Argument {
    std::optional<int> tensor;  // Its address. The operands come first, and then the results.
    uint64_t value = 0;         // Without one, the parameter takes as many low bytes as it has.
  };

  std::vector<Tensor> results;  // Valid types and shapes, with no buffers.
  jit::ForeignLaunch launch;
  std::vector<Argument> arguments;  // One for each parameter.
};

struct CustomOp {
  std::shared_ptr<jit::ForeignKernels> kernels;
  size_t entry = 0;
  std::function<absl::StatusOr<CustomCall>(absl::Span<const Tensor> operands, int result_count,
                                           size_t parameter_count)>
      describe;
};

// Fails for a name that is taken, and unless the device is from MakeCudaDevice.
absl::Status RegisterCustomOp(Device& device, const std::string& name, CustomOp op);

// Device::RunCustom, for an op that has been found. Adds its launches to `stats`.
absl::StatusOr<std::vector<Tensor>> RunCustomOp(const CustomOp& op, Workspace& workspace,
                                                absl::Span<const Tensor> operands, int result_count,
                                                DeviceStats& stats);

}  // namespace shapevm
