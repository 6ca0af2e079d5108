// Makes cases from a few lines of assembly.
//
//   const Case layer = Record({"x: f16[8, 64], w: f16[64, 32]", "p = matmul(x, w); y = relu(p)"});
#pragma once

#include <optional>
#include <string>

#include "tests/ops/support/region_builder.h"
#include "tests/ops/support/tensors.h"

namespace shapevm::test {

struct Snippet {
  // With every size stated. Those whose names start with "w" are constants. One with a default has
  // those elements, but as data.
  std::string inputs;

  std::string statements;  // Separated by ";".

  // One that is named like an input is tied to it.
  std::string outputs = "y";
};

// The snippet's one region. Without a fill, the inputs' elements are undefined and cost nothing.
// Throws if the snippet is faulty.
Case Record(const Snippet& snippet, std::optional<Fill> fill = std::nullopt);

}  // namespace shapevm::test
