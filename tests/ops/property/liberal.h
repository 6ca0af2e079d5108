// A second way to run a region on the host, which takes every liberty that bounds.h grants.
#pragma once

#include <vector>

#include "tests/ops/support/region_builder.h"

namespace shapevm::test {

// Halves stay in f32, sums and products are rounded at every step, and libm is a few ulp off.
std::vector<Tensor> RunLiberally(const Case& test_case);

}  // namespace shapevm::test
