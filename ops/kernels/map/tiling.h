// Chooses how a map's elements are spread over threads.
#pragma once

#include <optional>

#include "ops/kernels/generate.h"

namespace shapevm {

struct MapTiling {
  int threads;
  int vector;
  int chunks;  // Vectors per thread.
};

// The map's shape as (batches, rows, columns), with loads running along the rows.
struct TransposeTiling {
  Shape shape;
  int threads;
  int tile;
  int load_vector;
  int store_vector;
  int64_t shared_bytes;
};

MapTiling TileMap(const Job& job, const family::Map& map);

// Nothing if the loads are better off following the stores.
std::optional<TransposeTiling> TileTranspose(const Job& job, const family::Map& map);

}  // namespace shapevm
