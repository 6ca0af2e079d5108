#include "ops/kernels/parts.h"

#include <algorithm>
#include <cmath>

#include "ops/ir/view.h"

namespace shapevm {
namespace {

constexpr int kMaxDoublings = 4;  // Enough for a product of four symbols.

// The sizes that a choice may be made for are the typical one times powers of two.
struct Ladder {
  int stride;           // The doublings from one to the next.
  int reach;            // The doublings from one to the largest size that it stands for.
  double max_slowdown;  // Up to here, one keeps the choice of its neighbor nearer the typical size.
};

// A tile stands for no larger size, since that may need another wave of blocks.
constexpr Ladder kTileLadder = {1, 0, 1.1};

// As with the ranges of symbols. Each part costs a plan, and may make a call wait for a compile.
constexpr Ladder kSplitLadder = {2, 1, 1.25};

struct Part {
  int64_t chosen_for;
  Interval sizes;
};

Part PartOf(Size size, const Ladder& ladder, Slowdown slowdown) {
  const int64_t typical = Typical(size);
  Part part = {typical, size.bounds()};
  if (!size.is_open()) return part;
  const auto changes_at = [&](int doublings) {
    return slowdown(part.chosen_for, Doubled(typical, doublings)) > ladder.max_slowdown;
  };
  const auto top = [&](int doublings) { return Doubled(typical, doublings + ladder.reach); };

  // Bounds such as those of length - 1 reach just past a border. That sliver is no part.
  for (int up = ladder.stride; up <= kMaxDoublings; up += ladder.stride) {
    const int64_t border = top(up - ladder.stride);
    if (border >= part.sizes.high - part.sizes.high / 8 || !changes_at(up)) continue;
    if (size.value() <= border) {
      part.sizes.high = border;
    } else {
      part = {Doubled(typical, up), {border + 1, part.sizes.high}};
    }
  }
  for (int down = -ladder.stride; down >= -kMaxDoublings; down -= ladder.stride) {
    const int64_t border = top(down);
    if (border < part.sizes.low + part.sizes.low / 8 || !changes_at(down)) continue;
    if (size.value() > border) {
      part.sizes.low = border + 1;
    } else {
      part = {Doubled(typical, down), {part.sizes.low, border}};
    }
  }
  return part;
}

}  // namespace

int64_t Doubled(int64_t size, int doublings) {
  if (doublings == 0) return size;
  return std::llround(std::clamp<double>(std::ldexp(size, doublings), 1, kMaxElements));
}

int64_t SizeForTiles(Size size, Slowdown slowdown) {
  const Part part = PartOf(size, kTileLadder, slowdown);
  Prefer(size, part.sizes);
  return part.chosen_for;
}

int64_t SizeForSplits(Size size, Slowdown slowdown) {
  const Part part = PartOf(size, kSplitLadder, slowdown);
  Require(size, part.sizes);
  return part.chosen_for;
}

}  // namespace shapevm
