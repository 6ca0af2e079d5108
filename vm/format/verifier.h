// Checks a program once, so that nothing after it has to.
#pragma once

#include <functional>
#include <string>

#include "absl/status/status.h"
#include "vm/format/program.h"

namespace shapevm::vm {

// Says where a fault is, to start its message.
using Locator = std::function<std::string(Site site)>;

// Checks the limits, constants, signatures, registers, jumps, arities and attributes. That no
// register is read before it is written is left to Liveness.
absl::Status Verify(const Program& program, const Locator& locate);

// Whether a tensor of this type and shape has all that the parameter states. Names of dimensions
// are not compared.
absl::Status CheckType(const Parameter& parameter, DType dtype, const Shape& shape);

// Whether the tensor is well formed, and all of its elements lie inside its buffer.
absl::Status CheckBounds(const Tensor& tensor);

}  // namespace shapevm::vm
