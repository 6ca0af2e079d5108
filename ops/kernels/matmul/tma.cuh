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
    Index parts[2] = {};  // Of the batch.
    if constexpr (Operand::kStacks == 1) kernel.SplitBatch(origin.batch, Operand{}, parts[0]);
    if constexpr (Operand::kStacks == 2)
      kernel.SplitBatch(origin.batch, Operand{}, parts[0], parts[1]);
    const int line = Tile::kKMajor ? outer : inner;
#pragma unroll
    for (int box = 0; box < Tile::kBoxes; ++box) {
      u8* to = reinterpret_cast<u8*>(&tile) + box * Tile::kBoxBytes;
      const int place = (Tile::kKMajor ? inner : outer) + box * Tile::kLineSize;
      if constexpr (Operand::kStacks == 2) {
        map.TmaLoad(to, full, place, line, parts[0], parts[1]);
      } else {
        map.TmaLoad(to, full, place, line, parts[0]);
      }
    }
  }
}
