// The exact plans that one device's executables have made for their hot shapes.
#pragma once

#include <algorithm>

#include "base/hash.h"
#include "base/lru.h"
#include "ops/cuda/workspace.h"

namespace shapevm {

// After so many runs with tilings for other sizes, a plan is tiled again. After so many at one
// shape, it is made exact.
inline constexpr int kHotRuns = 8;

class ExactPlans {
 public:
  // The runs that make a shape hot. They double whenever a plan is dropped for room, so that more
  // hot shapes than fit seldom take each other's places.
  int hot_runs() const { return hot_runs_; }

  LoadedPlan* Use(const Executable* owner, absl::Span<const int64_t> sizes) {
    const Entry* entry = entries_.Use(HashWords(sizes), [&](const Entry& each) {
      return each.owner == owner && each.sizes == sizes;
    });
    return entry != nullptr ? entry->plan.get() : nullptr;
  }

  void Insert(const Executable* owner, const Dims& sizes, KeptPlan plan) {
    const int64_t launches = plan->launch_count();
    if (!entries_.Insert(HashWords(sizes), {owner, sizes, std::move(plan)}, launches).empty())
      hot_runs_ = std::min(2 * hot_runs_, kMaxHotRuns);
  }

  void Erase(const Executable* owner) {
    entries_.EraseIf([&](const Entry& each) { return each.owner == owner; });
  }

 private:
  static constexpr size_t kMaxPlans = 256;
  static constexpr int64_t kMaxLaunches = 1 << 14;
  static constexpr int kMaxHotRuns = 1024;

  struct Entry {
    const Executable* owner;
    Dims sizes;
    KeptPlan plan;
  };

  Lru<Entry> entries_{kMaxPlans, kMaxLaunches};
  int hot_runs_ = kHotRuns;
};

}  // namespace shapevm
