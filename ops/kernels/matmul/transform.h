// Transforms a matmul's group into others with the same stores: its transpose, or split-K.
#pragma once

#include "ops/kernels/generate.h"

namespace shapevm {

// With the operands swapped, and so the rows and the columns. It must have no column pairs.
Group Transposed(Group group);

struct SplitMatmul {
  Group parts;  // A matmul with more batches, into scratch memory.
  Group join;   // A row program, which adds those up in a fixed order.
};

// `splits` divides the inner size.
SplitMatmul SplitK(const Job& job, int splits);

// The coordinates of a product's stores, for a row program with one row for each element of
// `shape`, which is [batches, rows, columns].
absl::flat_hash_map<Variable, ExprId> ElementOfRow(ExprPool& exprs, const Shape& shape);

}  // namespace shapevm
