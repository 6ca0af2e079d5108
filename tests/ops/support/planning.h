// Plans cases for a target, with no GPU present.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "ops/plan/plan.h"
#include "tests/ops/support/region_builder.h"

namespace shapevm::test {

Boundary BoundaryOf(const Case& test_case);

absl::StatusOr<Planning> PlanCase(const Case& test_case, const jit::Target& target,
                                  KernelForm form = KernelForm::kExact);

// The names of the kernels that it launches, in order: "reduce matmul_mma".
std::string KernelsOf(const Plan& plan);

}  // namespace shapevm::test
