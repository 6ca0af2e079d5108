// Finds the work that turns quantized weights into numbers. It is never stored: whatever reads it
// does it again, so that the weights stay packed on the device.
#pragma once

#include <cstdint>
#include <vector>

#include "ops/fuse/fuse.h"

namespace shapevm {

// For each node, whether it is computed from constants alone, of which one has 8-bit integers. The
// weights of chosen experts count as such constants.
std::vector<bool> FindUnpacking(const Region& region, const Boundary& boundary);

// The matmuls by such weights that the GEMV kernel takes. In halves, it and its sibling for Hopper
// take more rows.
inline constexpr int kMaxGemvRows = 16;
inline constexpr int kMaxPackedRows = 2048;
inline constexpr int kGemvGranularity = 8;
inline bool IsGemv(Size rows, Size inner) {
  return rows <= kMaxGemvRows && IsMultiple(inner, kGemvGranularity);
}

}  // namespace shapevm
