// The skeletons' source, which the build embeds.
#pragma once

#include "jit/source.h"

namespace shapevm {

const jit::HeaderSet& KernelHeaders();

}  // namespace shapevm
