// The skeletons' source, which the build embeds.
#pragma once

#include "jit/compile/source.h"

namespace shapevm {

const jit::HeaderSet& KernelHeaders();

}  // namespace shapevm
