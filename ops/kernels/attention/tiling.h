// Chooses attention's skeleton and tiles, and whether to split its keys.
#pragma once

#include "ops/kernels/matmul/operand.h"

namespace shapevm {

// The halves that a thread of decoding.cuh loads at once.
inline constexpr int kDecodingVector = 8;

struct AttentionTiling {
  Core core;
  DType type;                // Of the operands.
  bool is_decoding = false;  // Whether the warps divide the keys among them, and not the queries.
  int warps;
  int tile_rows;
  int tile_keys;
  int tile_depth;  // These two are the whole axis, padded.
  int tile_columns;
  int blocks_per_sm = 0;
  int cluster = 1;           // If it is more, the parts are its blocks.
  bool is_split = false;     // Otherwise a row program joins the parts.
  bool finds_spans = false;  // Of a mask, if it has one: see transform.h.
  bool uses_tma = false;
  Size parts = 1;
  Size part_keys = 0;

  int threads() const { return warps * kWarpSize; }
  int buffers() const { return !part_keys.is_open() && part_keys <= tile_keys ? 1 : 2; }
  int64_t SharedBytes() const;
};

AttentionTiling TileAttention(const Job& job, const family::Attention& attention);

}  // namespace shapevm
