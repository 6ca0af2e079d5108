// Plans regions for a target with no GPU present.
#pragma once

#include <functional>
#include <memory>

#include "absl/status/statusor.h"
#include "ops/ir/device.h"
#include "ops/plan/plan.h"

namespace shapevm {

// A device that reports each launch and runs none. Its tensors have no contents, and it reads none
// of those it imports, so a program whose course depends on data fails where it needs them.
absl::StatusOr<std::unique_ptr<Device>> MakeDryRunDevice(
    const jit::Target& target, const PlanOptions& options,
    std::function<void(const PlannedLaunch&)> report);

}  // namespace shapevm
