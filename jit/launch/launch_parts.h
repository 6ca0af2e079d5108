// The parts of a launch that direct launches and graph nodes spell alike.
#pragma once

#include <array>
#include <cstddef>

#include "jit/driver/context.h"
#include "jit/launch/kernel.h"

namespace shapevm::jit {

// For CUlaunchConfig and CUDA_KERNEL_NODE_PARAMS. The gate has bounded every value.
template <typename Description>
Description DescribePiece(const Geometry& geometry, const Piece& piece) {
  Description description{};
  description.gridDimX = static_cast<unsigned>(piece.grid[0]);
  description.gridDimY = static_cast<unsigned>(piece.grid[1]);
  description.gridDimZ = static_cast<unsigned>(piece.grid[2]);
  description.blockDimX = static_cast<unsigned>(geometry.block[0]);
  description.blockDimY = static_cast<unsigned>(geometry.block[1]);
  description.blockDimZ = static_cast<unsigned>(geometry.block[2]);
  description.sharedMemBytes = static_cast<unsigned>(geometry.shared_bytes);
  return description;
}

// The driver only reads through these.
inline std::array<void*, 2> ParameterPointers(Arguments arguments, const Piece& piece) {
  return {const_cast<std::byte*>(arguments.data()), const_cast<Window*>(&piece.window)};
}

inline CUlaunchAttribute ClusterAttribute(const Dim3& cluster) {
  CUlaunchAttribute attribute = {.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION};
  attribute.value.clusterDim = {static_cast<unsigned>(cluster[0]),
                                static_cast<unsigned>(cluster[1]),
                                static_cast<unsigned>(cluster[2])};
  return attribute;
}

inline bool UsesPdl(Start start, const Context& context) {
  return start == Start::kProgrammatic && context.target().architecture >= 90;
}

}  // namespace shapevm::jit
