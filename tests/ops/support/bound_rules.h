// How each kind of node widens the intervals of its operands.
#pragma once

#include "absl/types/span.h"
#include "tests/ops/support/bounds.h"

namespace shapevm::test {

using Operands = absl::Span<const Bounds* const>;

// Both start from `result`, which is exactly the CPU's.
void BoundElementwise(const Node& node, Operands operands, Intervals& result);
void BoundStructured(const Node& node, Operands operands, Intervals& result);

// The distance from 1 to the next number, in the type that arithmetic on `dtype` runs in.
inline double Epsilon(DType dtype) { return dtype == DType::kF64 ? 0x1p-52 : 0x1p-23; }

// The smallest normal number and the largest finite one, in that same type.
inline double Smallest(DType dtype) { return dtype == DType::kF64 ? 0x1p-1022 : 0x1p-126; }
inline double Largest(DType dtype) {
  return dtype == DType::kF64 ? std::numeric_limits<double>::max()
                              : std::numeric_limits<float>::max();
}

}  // namespace shapevm::test
