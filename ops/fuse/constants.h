// Separates the work on weights alone, which runs once, from the work of every call.
#pragma once

#include <vector>

#include "ops/fuse/fuse.h"

namespace shapevm {

// A region, and which of an original region's inputs each of its own is.
struct Stage {
  Region region;
  Boundary boundary;
  std::vector<int> inputs;
};

struct Folding {
  // Each has one output, and only constant inputs.
  std::vector<Stage> folds;

  // Its input ~i is the output of folds[i].
  Stage main;
};

// Folds whatever does not take more memory than the weights that it comes from, so never an expand
// or a dequantize. A constant right operand of a matmul is laid out with its inner axis fastest.
Folding FoldConstants(const Region& region, const Boundary& boundary);

}  // namespace shapevm
