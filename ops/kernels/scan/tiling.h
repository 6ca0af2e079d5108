// Chooses the tiles of a scan.
#pragma once

#include "ops/kernels/team.h"

namespace shapevm {

struct ScanTiling {
  Team team;
  int chunks = 1;
  int items = 1;  // Neighboring columns in a chunk of one thread.

  int64_t tile_columns() const { return int64_t{team.column_threads} * chunks * items; }
};

ScanTiling TileScan(const Job& job, const family::Scan& scan);

}  // namespace shapevm
