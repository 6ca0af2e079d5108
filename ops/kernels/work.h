// Counts what a kernel must do, to hold its time against the card's limits.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ops/fuse/group.h"

namespace shapevm {

struct Kernel;

// What a kernel's floating-point operations run on.
enum class Unit : uint8_t { kScalar, kTf32, kHalf };

struct Work {
  std::string summary;  // "[1,128,768,3072]".
  int64_t bytes = 0;    // Each tensor once.
  int64_t flops = 0;    // Of matrix products alone.
  Unit unit = Unit::kScalar;
};

Work WorkOf(const Group& group, const Kernel& kernel, const std::vector<Slot>& slots);

}  // namespace shapevm
