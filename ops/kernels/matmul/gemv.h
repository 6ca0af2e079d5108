// The host's side of gemv.cuh.
#pragma once

#include <optional>

#include "ops/kernels/matmul/tiling.h"

namespace shapevm {

// Nothing unless the matmul has few rows, and dequantizes weights that run along the inner axis.
std::optional<Kernel> GenerateGemv(const Job& job, const Product& product);

}  // namespace shapevm
