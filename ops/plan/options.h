// What a user can choose about how regions are planned.
#pragma once

#include <cstdint>

#include "jit/target.h"
#include "ops/fuse/precision.h"

namespace shapevm {

// How the numbers that come from shapes reach a kernel. Both forms give the same bits.
enum class KernelForm : uint8_t {
  kExact,    // As constants in its source.
  kGeneral,  // As arguments, so that it serves other shapes too.
};

struct PlanOptions {
  jit::Limits limits;
  Precision precision = Precision::kExact;
  KernelForm form = KernelForm::kExact;
};

}  // namespace shapevm
