// The layers of real models: matmuls, convolutions and attention, with what surrounds them.
#pragma once

#include <string>
#include <vector>

#include "tests/ops/support/snippet.h"

namespace shapevm::test {

struct Layer {
  std::string name;  // Fit for a test's name.
  Snippet snippet;

  // Full mantissas show the order of a sum and a loss of precision. In a long sum, their bounds
  // would hide a missing term, which the exact sums of Fill::kSmall do not.
  Fill fill = Fill::kAny;

  Precision precision = Precision::kExact;
  bool unaligned = false;
  bool also_under_low_limits = false;

  // Whether only a real GPU runs it: it is large, or differs from others only on Hopper.
  bool needs_gpu = false;

  Case Make(bool filled = true) const;
};

std::vector<Layer> Layers();

// One kind of matmul at many sizes, among which a test finds each tiling of its device.
struct Sweep {
  std::string type;
  std::string layout;
  std::string epilogue;
  Precision precision = Precision::kExact;
  bool needs_gpu = true;

  // From the smallest up.
  std::vector<Layer> Layers(int64_t max_products) const;
};

std::vector<Sweep> Sweeps();

}  // namespace shapevm::test
