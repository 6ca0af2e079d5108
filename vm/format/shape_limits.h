// Refuses a shape that came from a file or a caller, and names the limits.
#pragma once

#include <cstdint>

#include "absl/types/span.h"
#include "base/status.h"
#include "ops/ir/view.h"

namespace shapevm::vm {

inline absl::Status CheckShape(absl::Span<const int64_t> shape) {
  if (IsValidShape(shape)) return absl::OkStatus();
  return Invalid("the shape ", ToString(shape), " is negative or too large: the limits are ",
                 kMaxRank, " axes and ", kMaxElements, " elements");
}

}  // namespace shapevm::vm
