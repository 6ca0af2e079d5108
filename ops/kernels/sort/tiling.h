// Breaks a top-k or a sort into stages.
#pragma once

#include "ops/kernels/generate.h"

namespace shapevm {

struct SortStage {
  enum class Kind : uint8_t {
    kSelect,   // Picks each tile's best few.
    kBitonic,  // Sorts each tile.
    kMerge,    // Merges runs in pairs.
  };

  Kind kind;
  int64_t length;  // Entries in a row, before the stage.
  int64_t span;    // How many of them become one run.
  int64_t kept;    // How many of those the run keeps.
  int threads;
  int team = 1;
  int items = 1;
  int vector = 1;
  int capacity = 0;  // Candidates that a selection can rank.
  int64_t shared_bytes = 0;

  int64_t runs() const { return (length + span - 1) / span; }
  int64_t result_length() const;
};

struct SortTiling {
  int key_bytes;
  std::vector<SortStage> stages;
};

SortTiling TileSort(const Job& job, const family::Sort& sort);

}  // namespace shapevm
