// Loads a SharedTile by TMA.
#pragma once

#include "ops/kernels/hopper.cuh"
#include "ops/kernels/matmul/shared_tile.cuh"

// One thread calls this, and it counts as that thread's arrival at the mbarrier.
template <typename Operand, typename Kernel, typename Tile>
DEVICE void TmaLoadTile(const Kernel& kernel, Tile& tile, Mbarrier& full,
                        const OperandOrigin& origin) {
  const TensorMap& map = kernel.MapOf(Operand{});
  const int outer = origin.outer;
  const int inner = origin.inner;
  full.ArriveAndExpectTx(sizeof(Tile));
  if constexpr (Operand::kPermuted) {
    map.TmaLoad(&tile, full, inner, 0, 0, 0, outer / 32);
  } else {
#pragma unroll
    for (int box = 0; box < Tile::kBoxes; ++box) {
      map.TmaLoad(reinterpret_cast<u8*>(&tile) + box * Tile::kBoxBytes, full,
                  (Tile::kKMajor ? inner : outer) + box * Tile::kLineSize,
                  Tile::kKMajor ? outer : inner, Operand::kHasBatches ? origin.batch : 0);
    }
  }
}
