// Merges neighboring groups that would each take less time than their launch, as in a decoder's
// step.
#pragma once

#include "ops/fuse/fuse.h"

namespace shapevm {

// Moves a norm of one row into the matmul that follows it, if nothing else reads its result.
void AbsorbNorms(Schedule& schedule);

// Makes one group of two independent scatters of one size, such as those of new keys and values.
void PairScatters(const Boundary& boundary, Schedule& schedule);

}  // namespace shapevm
