#include "ops/plan/arena.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <queue>

#include "base/math.h"

namespace shapevm {
namespace {

// A best-fit allocator over a range that grows at its end.
class Heap {
 public:
  int64_t size() const { return size_; }

  int64_t Take(int64_t bytes) {
    auto best = gaps_.end();
    for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
      if (gap->second >= bytes && (best == gaps_.end() || gap->second < best->second)) best = gap;
    }
    if (best == gaps_.end()) {
      Give(size_, bytes);
      best = std::prev(gaps_.end());
      best->second = bytes;
      size_ = best->first + bytes;
    }
    const auto [offset, room] = *best;
    gaps_.erase(best);
    if (room > bytes) gaps_[offset + bytes] = room - bytes;
    return offset;
  }

  void Give(int64_t offset, int64_t bytes) {
    if (const auto next = gaps_.find(offset + bytes); next != gaps_.end()) {
      bytes += next->second;
      gaps_.erase(next);
    }
    const auto gap = gaps_.emplace(offset, bytes).first;
    if (gap == gaps_.begin()) return;
    auto& [previous_offset, previous_bytes] = *std::prev(gap);
    if (previous_offset + previous_bytes != offset) return;
    previous_bytes += bytes;
    gaps_.erase(gap);
  }

 private:
  std::map<int64_t, int64_t> gaps_;  // Offset to length.
  int64_t size_ = 0;
};

}  // namespace

ArenaLayout PackArena(absl::Span<const Lifetime> lifetimes) {
  const auto bytes = [&](size_t i) { return RoundUp(lifetimes[i].bytes, kArenaAlignment); };
  std::vector<size_t> order(lifetimes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {},
                           [&](size_t i) { return std::pair(lifetimes[i].first, -bytes(i)); });

  ArenaLayout layout{std::vector<int64_t>(lifetimes.size())};
  Heap heap;
  using Live = std::pair<int, size_t>;
  std::priority_queue<Live, std::vector<Live>, std::greater<>> by_end;
  for (const size_t i : order) {
    if (bytes(i) == 0) continue;
    for (; !by_end.empty() && by_end.top().first < lifetimes[i].first; by_end.pop()) {
      heap.Give(layout.offsets[by_end.top().second], bytes(by_end.top().second));
    }
    layout.offsets[i] = heap.Take(bytes(i));
    by_end.emplace(lifetimes[i].last, i);
  }
  layout.bytes = heap.size();
  return layout;
}

}  // namespace shapevm
