// A card's highest rates, from its clocks and its architecture.
#pragma once

#include "absl/status/statusor.h"
#include "jit/driver/context.h"
#include "ops/kernels/work.h"

namespace shapevm {

struct Peaks {
  static absl::StatusOr<Peaks> Of(const jit::Context& context);

  // Dense, with sums in f32.
  double FlopsPerSecond(Unit unit) const;

  double bytes_per_second;
  double sm_cycles_per_second;  // Over all SMs.
  int architecture;
};

}  // namespace shapevm
