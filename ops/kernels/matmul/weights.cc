#include "ops/kernels/matmul/weights.h"

#include <algorithm>

#include "base/math.h"
#include "ops/fuse/unpacking.h"
#include "ops/kernels/access.h"

namespace shapevm {

using enum Variable;

int WeightVector(const Job& job, const family::Matmul& matmul) {
  const Accesses accesses(job, {matmul.b});
  int vector = 32;
  while (vector > kGemvGranularity && (!IsMultiple(matmul.inner, vector) ||
                                       accesses.Reach(kInner, vector) > Slot::kMaxAlignment)) {
    vector /= 2;
  }
  return vector;
}

bool HasConstantWeights(const Job& job, const family::Matmul& matmul) {
  const ExprPool& exprs = job.group.exprs;
  return std::ranges::all_of(exprs.Reach({matmul.b}), [&](ExprId id) {
    return exprs[id].kind != Expr::Kind::kLoad || job.slots[exprs[id].number].constant;
  });
}

void AddWeights(Emitter& emitter, const Product& product, int vector) {
  Traits traits;
  traits.Type("Value", Name(product.b.type));
  traits.Constant("kVector", vector);
  traits.Flag("kPrefetches", HasConstantWeights(emitter.job(), product.sizes));
  emitter.Struct("B", traits);
  emitter.Flag("kHasWholeSteps", IsMultiple(product.sizes.inner, 4 * vector));
  emitter.AddFetchAndLoad(product.b.Load(kInner, vector));
}

// Few sums take short segments, so that more threads share the work of adding their parts.
void AddSharedSums(Emitter& emitter, const Product& product, const SharedSums& sums) {
  const int length = std::clamp(PowerOfTwoAbove(CeilDiv(int64_t{sums.rows} * sums.columns,
                                                        int64_t{sums.threads} * sums.splits)),
                                product.sizes.sums_per_column, 8);
  emitter.Type("Sum", Name(ComputeType(product.b.type)));
  emitter.Constant("kSplits", sums.splits);
  emitter.Constant("kSegmentLength", length);
  AddStores(emitter, emitter.job(), product.Results(emitter.job()), length);
}

}  // namespace shapevm
