// Makes a schedule right for outputs that take an input's memory.
#pragma once

#include "ops/fuse/fuse.h"

namespace shapevm {

// A tied output is written in place where that follows every read of the old value, and otherwise
// through a temporary. An in-place scatter loses the copy that it would start from. The inputs'
// slots must come first, then the outputs'.
void ResolveTies(const Boundary& boundary, Schedule& schedule);

}  // namespace shapevm
