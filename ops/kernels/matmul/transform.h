// Transforms a matmul's group into others with the same stores.
#pragma once

#include "ops/kernels/generate.h"

namespace shapevm {

// With the operands swapped, and so the rows and the columns. It must have no column pairs.
Group Transposed(Group group);

// One of a matmul's operands.
struct Side {
  ExprId family::Matmul::*value;
  Variable outer;
  Shape shape;  // Batches, outer and inner.
};

// Makes the product read a copy of the operand, and returns the group that writes it.
Group CopyAlongInner(const Job& job, const Side& side, Group& product);

struct NormAndMatmul {
  Group norm;  // A row program, into scratch memory.
  Group matmul;
};
NormAndMatmul SplitOffNorm(const Job& job);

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
