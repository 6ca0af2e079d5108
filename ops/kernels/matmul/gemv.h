// Tiles and generates the matmul of a few rows whose weights stream past them: see gemv.cuh.
#pragma once

#include <vector>

#include "ops/kernels/matmul/tiling.h"

namespace shapevm {

bool SuitsGemv(const Job& job, const Product& product);

std::vector<Kernel> GenerateGemv(const Job& job, const Product& product);

}  // namespace shapevm
