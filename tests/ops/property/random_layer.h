// Random layers at odd sizes. They have the patterns that rewrites and special forms look for,
// which random graphs almost never do.
#pragma once

#include <cstdint>

#include "tests/ops/property/layers.h"

namespace shapevm::test {

// Any run of this many seeds has every kind of layer.
int RandomLayerKinds();

Layer RandomLayer(uint64_t seed);

}  // namespace shapevm::test
