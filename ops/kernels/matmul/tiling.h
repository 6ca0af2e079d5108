// Chooses a matmul's skeleton and tiles.
#pragma once

#include "ops/kernels/generate.h"

namespace shapevm {

struct MatmulTiling {
  enum class Core : uint8_t { kScalar, kMma };

  // Which way a hook's vectors run, and how long they are.
  struct Access {
    Variable along;
    int vector;
  };

  Core core;
  int threads;
  int tile_rows;
  int tile_columns;
  int tile_inner;
  int part_rows;  // Of a thread on the scalar cores, and of a warp on tensor cores.
  int part_columns;
  int stages = 2;
  int64_t shared_bytes = 0;
  Access a;
  Access b;
  Access result;
};

MatmulTiling TileMatmul(const Job& job, const family::Matmul& matmul);

}  // namespace shapevm
