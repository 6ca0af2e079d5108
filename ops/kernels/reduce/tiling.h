// Chooses how a row program's rows and columns are spread over threads, blocks and launches.
#pragma once

#include "ops/kernels/team.h"

namespace shapevm {

struct ReduceTiling {
  Team team;
  int chunks = 1;     // Vectors that a thread loads at once.
  int64_t parts = 1;  // Blocks that share a row.
  int64_t part_columns = 0;
  bool in_cluster = false;  // Otherwise a row in parts takes a launch for each pass.
  bool fetches = false;     // Whether weights are loaded ahead of the PDL wait.
  int state_bytes = 4;      // Of the largest combiner.

  bool resident() const {
    return part_columns <= int64_t{chunks} * team.column_threads * team.vector_columns();
  }
  int64_t SharedBytes(int64_t reductions) const;
};

ReduceTiling TileReduce(const Job& job, const family::Reduce& program);

// Whether a store happens for each element, not once a row.
inline bool StoresElements(const Group& group, const Store& store) {
  return group.exprs[store.index].Uses(Variable::kColumn);
}

}  // namespace shapevm
