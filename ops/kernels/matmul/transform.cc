#include "ops/kernels/matmul/transform.h"

namespace shapevm {

using enum Variable;

Group Transposed(Group group) {
  auto& matmul = std::get<family::Matmul>(group.operation);
  std::swap(matmul.rows, matmul.columns);
  std::swap(matmul.a, matmul.b);
  ExprPool& exprs = group.exprs;
  const absl::flat_hash_map<Variable, ExprId> swapped = {
      {kColumn, exprs.Coordinate(kRow, matmul.rows)},
      {kRow, exprs.Coordinate(kColumn, matmul.columns)}};
  matmul.a = exprs.Substitute(matmul.a, swapped);
  matmul.b = exprs.Substitute(matmul.b, swapped);
  group.SubstituteInStores(swapped);
  return group;
}

absl::flat_hash_map<Variable, ExprId> ElementOfRow(ExprPool& exprs, const Shape& shape) {
  const ExprIds at = exprs.Unflatten(exprs.Coordinate(kRow, ElementCount(shape)), shape);
  return {{kBatch, at[0]}, {kRow, at[1]}, {kColumn, at[2]}};
}

Group CopyAlongInner(const Job& job, const Side& side, Group& product) {
  ExprId& value = std::get<family::Matmul>(product.operation).*side.value;
  const Size count = ElementCount(side.shape);
  const DType type = product.exprs[value].type;
  const int scratch = job.AddScratch(count, type);

  Group copy{product.exprs};
  const ExprId position = copy.exprs.Coordinate(kColumn, count);
  const ExprIds at = copy.exprs.Unflatten(position, side.shape);
  copy.operation = family::Map{
      side.shape,
      copy.exprs.Substitute(value, {{kBatch, at[0]}, {side.outer, at[1]}, {kInner, at[2]}})};
  copy.stores = {{scratch, position, copy.exprs.Value(Result(0), type)}};

  ExprPool& exprs = product.exprs;
  const ExprId index = exprs.Flatten(
      {exprs.Coordinate(kBatch, side.shape[0]), exprs.Coordinate(side.outer, side.shape[1]),
       exprs.Coordinate(kInner, side.shape[2])},
      side.shape);
  value = exprs.Load(scratch, type, index, exprs.Bool(true));
  return copy;
}

NormAndMatmul SplitOffNorm(const Job& job) {
  const auto& whole = std::get<family::Matmul>(job.group.operation);
  const DType type = job.group.exprs[whole.a].type;
  const int scratch = job.AddScratch(whole.inner, type);
  NormAndMatmul split{{job.group.exprs}, job.group};

  ExprPool& exprs = split.norm.exprs;
  const ExprId column = exprs.Coordinate(kColumn, whole.inner);
  family::Reduce program{1, whole.inner};
  for (const ExprId value : whole.norm_sums)
    program.reductions.push_back({Combiner::kSum, exprs.Substitute(value, {{kInner, column}})});
  split.norm.operation = std::move(program);
  split.norm.stores = {{scratch, column, exprs.Substitute(whole.a, {{kInner, column}})}};

  auto& rest = std::get<family::Matmul>(split.matmul.operation);
  ExprPool& own = split.matmul.exprs;
  rest.a = own.Load(scratch, type, own.Coordinate(kInner, whole.inner), own.Bool(true));
  rest.norm_sums.clear();
  return split;
}

SplitMatmul SplitK(const Job& job, int splits) {
  const auto& whole = std::get<family::Matmul>(job.group.operation);
  const DType type = ComputeType(job.group.exprs[whole.a].type);
  const Shape shape = {splits * whole.batches, whole.rows, whole.columns};
  const int scratch = job.AddScratch(ElementCount(shape), type);
  SplitMatmul split{job.group, job.group};
  {
    ExprPool& exprs = split.parts.exprs;
    const Size inner = FloorDiv(whole.inner, splits);
    const ExprId batch = exprs.Coordinate(kBatch, shape[0]);
    const ExprIds part = exprs.Unflatten(batch, {splits, whole.batches});
    const absl::flat_hash_map<Variable, ExprId> in_part = {
        {kBatch, part[1]},
        {kInner, exprs.MultiplyAdd(part[0], inner, exprs.Coordinate(kInner, inner))}};
    split.parts.operation = family::Matmul{shape[0],
                                           whole.rows,
                                           whole.columns,
                                           inner,
                                           exprs.Substitute(whole.a, in_part),
                                           exprs.Substitute(whole.b, in_part)};
    const ExprId index = exprs.Flatten(
        {batch, exprs.Coordinate(kRow, whole.rows), exprs.Coordinate(kColumn, whole.columns)},
        shape);
    split.parts.stores = {{scratch, index, exprs.Value(Result(0), type)}};
  }

  ExprPool& exprs = split.join.exprs;
  const int sums = whole.sums_per_column;
  const Shape stored = {whole.batches, whole.rows, whole.columns / sums};
  family::Reduce program{.rows = ElementCount(stored), .columns = splits, .joins_parts = true};
  absl::flat_hash_map<Variable, ExprId> joined = ElementOfRow(exprs, stored);
  for (int i = 0; i < sums; ++i) {
    const ExprId index = exprs.Flatten(
        {exprs.Coordinate(kColumn, splits), exprs.Coordinate(kRow, program.rows), exprs.Index(i)},
        {splits, program.rows, sums});
    program.reductions.push_back(
        {Combiner::kSum, exprs.Load(scratch, type, index, exprs.Bool(true))});
    if (sums > 1) joined[Result(1 + i)] = exprs.Value(Result(i), type);
  }
  split.join.operation = std::move(program);
  split.join.SubstituteInStores(joined);
  return split;
}

}  // namespace shapevm
