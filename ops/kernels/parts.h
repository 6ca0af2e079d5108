// Divides the range of an open size into parts, where one tiling would not suit it all.
#pragma once

#include "absl/functional/function_ref.h"
#include "ops/size/size.h"

namespace shapevm {

// At least 1. A negative count halves it.
int64_t Doubled(int64_t size, int doublings);

// How many times as long as the best choice for `given` the one for `chosen_for` takes there.
using Slowdown = absl::FunctionRef<double(int64_t chosen_for, int64_t given)>;

// Each gives the size to choose for: the typical one, or one nearer the present value if the
// typical choice is slow there. The parts do not depend on the value.

// For tiles, which leave results alone. It prefers the value's part.
int64_t SizeForTiles(Size size, Slowdown slowdown);

// For split-K, which orders the sums. It guards the value's part. A plain length has only one, but
// a batch times a length may have three.
int64_t SizeForSplits(Size size, Slowdown slowdown);

}  // namespace shapevm
