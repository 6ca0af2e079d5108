// Replaces a region's composite nodes by small primitives, whose constants the host folds.
#pragma once

#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "ops/ir/builder.h"

namespace shapevm::cpu {

// Each node becomes its meaning. Gives null if the region has no composite node, and fails if a
// step's shape is too large.
absl::StatusOr<std::shared_ptr<const Region>> ExpandComposites(const Region& region);

// The same, but each node becomes what `expand` records for it.
absl::StatusOr<std::shared_ptr<const Region>> ExpandComposites(
    const Region& region, absl::FunctionRef<Array(NodeId, absl::Span<const Array>)> expand);

}  // namespace shapevm::cpu
