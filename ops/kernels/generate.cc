#include "ops/kernels/generate.h"

#include <algorithm>

#include "base/math.h"

namespace shapevm {

int64_t Job::Expected(Size size) const {
  return Doubled(Typical(Known(size)), fit.doublings.value_or(0));
}

int64_t Job::Expected(Size size, Slowdown slowdown) const {
  return fit.doublings ? Expected(size) : SizeForTiles(Known(size), slowdown);
}

int Job::AddScratch(Size count, DType type) const {
  slots.push_back({Slot::Kind::kTemporary, -1, type, count});
  return static_cast<int>(slots.size()) - 1;
}

int Job::Threads(int wanted) const {
  const int64_t limit = std::min(target.max_threads_per_block, target.max_block[0]);
  return std::max(kWarpSize, PowerOfTwoBelow(std::min<int64_t>(wanted, limit)));
}

bool Job::NeedsIdleGpu() const {
  constexpr double kMinPoints = 1 << 23;
  const auto typical = [&](Size size) { return Typical(Known(size)); };
  const double points = Points(group.Extents(), typical);
  return points >= kMinPoints && std::ranges::all_of(group.Loads(), [&](ExprId load) {
           const Slot& slot = slots[group.exprs[load].number];
           return points >= 2 * static_cast<double>(typical(slot.count));
         });
}

std::vector<Kernel> Generate(const Job& job) {
  return std::visit([&](const auto& operation) { return Generate(job, operation); },
                    job.group.operation);
}

std::vector<Kernel> GenerateClear(const Job& job, int slot) {
  const Size count = job.slots[slot].count;
  Group group = CopyGroup(slot, slot, DType::kU8, count);
  std::get<family::Map>(group.operation).value = group.exprs.Constant(DType::kU8, 0);
  return Generate(job.For(group));
}

}  // namespace shapevm
