// Finds the work that turns quantized weights into numbers. It is never stored: whatever reads it
// does it again, so that the weights stay packed on the device.
#pragma once

#include <cstdint>
#include <vector>

#include "ops/fuse/fuse.h"

namespace shapevm {

// For each node, whether it is computed from constants alone, of which one has 8-bit integers.
std::vector<bool> FindUnpacking(const Region& region, const Boundary& boundary);

// The matmuls by such weights that the GEMV kernel takes.
inline constexpr int kGemvGranularity = 8;
constexpr bool IsGemv(int64_t rows, int64_t inner) {
  return rows <= 16 && inner % kGemvGranularity == 0;
}

}  // namespace shapevm
