// Cases aimed at the corners of each family.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tests/ops/support/region_builder.h"

namespace shapevm::test {

struct DirectedCase {
  std::string name;  // Fit for a test's name, and starts with the family's.
  std::function<Case()> make;
  bool also_under_low_limits;
  bool needs_gpu;  // It is slow on the emulator, where smaller cases take the same paths.
};

std::vector<DirectedCase> DirectedCases();

}  // namespace shapevm::test
