#include "ops/kernels/matmul/tf32x3.h"

#include <algorithm>

#include "ops/kernels/access.h"
#include "ops/kernels/matmul/operand.h"
#include "ops/kernels/matmul/transform.h"

namespace shapevm {
namespace {

using enum Variable;

// Below these, most of a tile or of a step would be empty, or the launch is all of the time.
constexpr int64_t kMinOuter = 16;
constexpr int64_t kMinInner = 32;
constexpr double kMinProducts = 1 << 24;

// A copy pays if each of its elements is multiplied so many times.
constexpr int64_t kMinUsesToCopy = 64;

// An open size counts as large, so that all of its ranges can share kernels.
bool Reaches(Size size, int64_t least) { return size.is_open() || size >= least; }

bool IsLarge(const family::Matmul& matmul) {
  const Shape sizes = {matmul.batches, matmul.rows, matmul.columns, matmul.inner};
  return Reaches(matmul.rows, kMinOuter) && Reaches(matmul.columns, kMinOuter) &&
         Reaches(matmul.inner, kMinInner) &&
         (IsOpen(sizes) || Points(sizes, Typical) >= kMinProducts);
}

// Whether the operand comes in pieces that 16-byte copies cannot move, as an RGB image's windows
// do. One warpgroup would then take longer to gather it than the CUDA cores take for the product.
bool IsFragmented(const ExprPool& exprs, ExprId value) {
  if (exprs[value].kind != Expr::Kind::kLoad) return false;
  return std::ranges::any_of(exprs.Reach({value}), [&](ExprId id) {
    const Expr& expr = exprs[id];
    return expr.kind == Expr::Kind::kModulo && expr.Uses(kInner) &&
           exprs[expr.operands[0]].kind == Expr::Kind::kVariable && !IsMultiple(expr.number, 4);
  });
}

// A copy of a window or of packed weights would be many times their size.
bool MayCopy(const Job& job, ExprId value, const Side& side, Size uses) {
  const Expr& load = job.group.exprs[value];
  return load.kind == Expr::Kind::kLoad && Typical(uses) >= kMinUsesToCopy &&
         IsAtMost(ElementCount(side.shape), job.slots[load.number].count);
}

}  // namespace

std::optional<Tf32x3Steps> PlanTf32x3(const Job& job) {
  const auto& matmul = std::get<family::Matmul>(job.group.operation);
  const ExprPool& exprs = job.group.exprs;
  if (exprs[matmul.a].type != DType::kF32 || job.precision != Precision::kExact || !HasWgmma(job) ||
      !IsLarge(matmul) || IsFragmented(exprs, matmul.a) || IsFragmented(exprs, matmul.b)) {
    return std::nullopt;
  }
  std::vector<Side> copied;
  for (Side side : {Side{&family::Matmul::a, kRow, {1, matmul.rows, matmul.inner}},
                    Side{&family::Matmul::b, kColumn, {1, matmul.columns, matmul.inner}}}) {
    const ExprId value = matmul.*side.value;
    if (!Accesses(job, {value}).Prefers(side.outer, side.shape[1], kInner, matmul.inner)) continue;
    if (exprs[value].Uses(kBatch)) side.shape[0] = matmul.batches;
    if (!MayCopy(job, value, side, side.outer == kRow ? matmul.columns : matmul.rows))
      return std::nullopt;
    copied.push_back(side);
  }
  Tf32x3Steps steps{.product = job.group};
  for (const Side& side : copied) steps.copies.push_back(CopyAlongInner(job, side, steps.product));
  return steps;
}

}  // namespace shapevm
