// The steps that random regions are made of: single primitives, and the patterns that models use.
#pragma once

#include <optional>

#include "tests/ops/property/generator.h"

namespace shapevm::test {

// Nothing if the step that it drew does not suit `x`.
std::optional<Term> RandomStep(Generator& generator, const Term& x);

}  // namespace shapevm::test
