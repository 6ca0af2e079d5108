// Tiles and generates Hopper's matmul of many rows by packed weights: see packed.cuh.
#pragma once

#include <vector>

#include "ops/kernels/matmul/tiling.h"

namespace shapevm {

// For a product that suits a GEMV. Gives no kernels if that one is better.
std::vector<Kernel> GeneratePacked(const Job& job, const Product& product);

}  // namespace shapevm
