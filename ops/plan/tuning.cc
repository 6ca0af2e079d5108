#include "ops/plan/tuning.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "base/hash.h"
#include "ops/kernels/headers.h"

namespace shapevm {

// Unlike a group's signature, it depends on no numbering of formulas, slots or expressions.
cache::Fingerprint TuningKey(const Group& group, Precision precision, bool is_exact,
                             TilingId untuned) {
  const auto number = [&](Size size) { return is_exact ? size.value() : Typical(size); };
  std::vector<ExprId> roots = group.Operands();
  for (const Store& store : group.stores) roots.insert(roots.end(), {store.index, store.value});

  uint64_t expressions = 0;
  for (const ExprId id : group.exprs.Reach(roots)) {
    const Expr& expr = group.exprs[id];
    expressions += HashWords(expr.kind, expr.type, expr.op, expr.variables);
    for (size_t i = 0; i < expr.factors.size(); ++i)
      expressions += HashWords(number(expr.factors[i]), group.exprs[expr.operands[i]].variables);
  }
  std::string text =
      absl::StrCat(expressions, " ", static_cast<int>(precision), " ", is_exact ? 0 : untuned);
  for (const Size extent : group.Extents()) absl::StrAppend(&text, " ", number(extent));
  return cache::FingerprintOf(text);
}

TunedTilings::TunedTilings(const cache::Options& options, const jit::Target& target)
    : prefix_(absl::StrCat("tiling ", KernelHeaders().digest(), " sm_", target.architecture, " ",
                           target.sm_count, " ", target.max_shared_bytes, " ",
                           target.max_threads_per_block, " ")),
      cache_(options) {}

TilingId TunedTilings::Find(cache::Fingerprint key) {
  const std::lock_guard lock(mutex_);
  if (const auto found = known_.find(key); found != known_.end()) return found->second;
  const absl::StatusOr<std::string> stored = cache_.Get(prefix_ + key.Hex());
  TilingId tiling = 0;
  if (!stored.ok() || !absl::SimpleAtoi(*stored, &tiling)) return 0;
  return known_[key] = tiling;
}

void TunedTilings::Keep(cache::Fingerprint key, TilingId tiling) {
  cache_.Put(prefix_ + key.Hex(), absl::StrCat(tiling));
  const std::lock_guard lock(mutex_);
  known_[key] = tiling;
}

std::vector<std::pair<cache::Fingerprint, TilingId>> TunedTilings::Known() {
  const std::lock_guard lock(mutex_);
  std::vector<std::pair<cache::Fingerprint, TilingId>> known(known_.begin(), known_.end());
  std::ranges::sort(known);
  return known;
}

}  // namespace shapevm
