// Names a group for tuning, and keeps the tilings that tuning chose.
#pragma once

#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "cache/cache.h"
#include "cache/digest.h"
#include "ops/kernels/generate.h"

namespace shapevm {

// The same for the same work in any layer, model or process. It stands for the present values of
// open sizes if `is_exact`, and else for the part of their ranges where the cost model chooses
// `untuned`. Two groups that share one by chance lose only speed, since a group ignores a tiling
// that is not among its own.
cache::Fingerprint TuningKey(const Group& group, Precision precision, bool is_exact,
                             TilingId untuned);

// A group of a plan that has several tilings, of which none has been chosen by timing.
struct Tunable {
  cache::Fingerprint key;
  cache::Fingerprint other_key;   // That of the other form.
  std::vector<TilingId> tilings;  // As in Kernel.
  std::string name;               // "matmul_mma [1,128,768,3072]".
};

// The winners for one kind of card and one build's kernels, in the disk cache. Thread safe.
class TunedTilings {
 public:
  // `target` has its limits lowered.
  TunedTilings(const cache::Options& options, const jit::Target& target);

  TilingId Find(cache::Fingerprint key);  // 0 if there is none.
  void Keep(cache::Fingerprint key, TilingId tiling);

  // Those that were found or kept so far, in the order of their keys.
  std::vector<std::pair<cache::Fingerprint, TilingId>> Known();

 private:
  const std::string prefix_;
  cache::Cache cache_;  // With no log: the kernels' cache warns of the same faults.
  std::mutex mutex_;
  absl::flat_hash_map<cache::Fingerprint, TilingId> known_;  // Even where the disk takes nothing.
};

}  // namespace shapevm
