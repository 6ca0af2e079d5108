// Chooses attention's core and tiles, and whether to split its keys.
#pragma once

#include "ops/kernels/matmul/operand.h"

namespace shapevm {

struct AttentionTiling {
  Core core;
  int tile_rows;
  int tile_keys;
  int tile_depth;  // These two are the whole axis, padded.
  int tile_columns;
  int64_t parts = 1;
  int64_t part_keys = 0;

  int threads() const { return tile_rows / 16 * kWarpSize; }
  bool uses_tma() const { return core == Core::kWgmma && tile_rows > 64; }
  int buffers() const { return part_keys > tile_keys ? 2 : 1; }
  int64_t SharedBytes() const;
};

AttentionTiling TileAttention(const Job& job, const family::Attention& attention);

}  // namespace shapevm
