// One executor's plans: finds them, makes the missing ones, specializes the hot ones and drops the
// old.
#pragma once

#include <cstdint>
#include <future>
#include <list>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "ops/cuda/background.h"
#include "ops/cuda/prepare.h"

namespace shapevm {

class PlanCache {
 public:
  // Each plan has at most one graph, so these bound the graphs too.
  static constexpr int64_t kMaxPlans = 256;
  static constexpr int64_t kMaxLaunches = 1 << 14;

  // After so many runs, a plan with general kernels is made exact in the background.
  static constexpr int64_t kHotRuns = 8;

  explicit PlanCache(Workspace& workspace);

  // The region's plan, bound to these tensors, and valid until the next call. `function` is where
  // the region comes from. A captured call gets only a plan that exists, and that plan's kernels,
  // literals and weights then last as long as this cache.
  absl::StatusOr<LoadedPlan*> Bind(int function, const std::shared_ptr<const Region>& region,
                                   absl::Span<const Tensor> inputs,
                                   absl::Span<const Tensor> outputs);

  // For the function's plans from here on, as after its first.
  void PreferGeneral(int function) { general_functions_.insert(function); }

  // Call this when the GPU has ended all work so far.
  void FreeRetired() { retired_.clear(); }

 private:
  // All that a plan depends on. A weight's address stays its own while a plan for it exists.
  struct Key {
    std::shared_ptr<const Region> region;
    std::vector<int64_t> words;

    bool operator==(const Key& other) const {
      return words == other.words && (region == other.region || *region == *other.region);
    }

    template <typename H>
    friend H AbslHashValue(H state, const Key& key) {
      return H::combine(std::move(state), key.region->hash(), key.words);
    }
  };

  struct Entry {
    Key key;
    std::shared_ptr<PreparedRegion> prepared;
    std::vector<std::shared_ptr<const Buffer>> weights;  // Keeps the key's addresses taken.
    int64_t runs = 0;
    std::future<absl::StatusOr<Draft>> exact;  // While it is on its way.
  };

  // Where a tensor lies. The region knows its type and shape.
  struct Place {
    const std::byte* memory;
    int64_t offset;
    Dims strides;

    bool Holds(const Tensor& tensor) const;
  };

  bool IsLatest(const std::shared_ptr<const Region>& region, absl::Span<const Tensor> inputs,
                absl::Span<const Tensor> outputs) const;
  void MakeKey(const std::shared_ptr<const Region>& region, absl::Span<const Tensor> inputs,
               absl::Span<const Tensor> outputs);
  absl::Status Insert(int function, absl::Span<const Tensor> inputs,
                      absl::Span<const Tensor> outputs);
  void BindLatest(absl::Span<const Tensor> inputs, absl::Span<const Tensor> outputs);

  void StartSpecializing(Entry& entry, const Boundary& boundary);
  bool TakeExact(Entry& entry, absl::Span<const Tensor> inputs);

  void RetireOldest();
  absl::Status Evict();

  Workspace& workspace_;
  std::list<Entry> entries_;  // The most recent first.
  absl::flat_hash_map<Key, std::list<Entry>::iterator> index_;
  int64_t launch_count_ = 0;
  std::vector<std::shared_ptr<PreparedRegion>> retired_;  // The GPU may still be running these.
  absl::flat_hash_set<std::shared_ptr<PreparedRegion>> captured_;  // A caller's graph may.
  absl::flat_hash_set<int> general_functions_;

  Key key_;
  std::vector<const std::byte*> variable_inputs_;
  std::vector<Place>
      places_;  // Of the tensors that the first entry is bound to, if key_ is its key.

  Background background_;
};

}  // namespace shapevm
