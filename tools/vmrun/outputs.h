// Writes a call's outputs to files.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "tools/vmrun/array.h"

namespace shapevm::tools {

// One .npy file each in `folder`, which is made if need be. No two share a file, whatever their
// names. NumPy has no bfloat16, so that is widened to float32.
absl::Status WriteOutputs(absl::Span<const std::string> names, absl::Span<const Array> arrays,
                          const std::string& folder);

}  // namespace shapevm::tools
