// Tells a process that it was forked after its parent used CUDA.
#pragma once

#include "absl/status/status.h"

namespace shapevm::jit {

// Fails with kAborted in such a child. It has none of its parent's threads, but has the locks that
// they held, so it must neither use nor destroy what they may have been working on.
absl::Status CheckNotForked();

}  // namespace shapevm::jit
