#include "ops/kernels/generate.h"

#include <algorithm>
#include <cmath>

#include "base/math.h"

namespace shapevm {

int64_t Job::Expected(Size size) const {
  const int64_t typical = Typical(Known(size));
  if (fit.scale == 1) return typical;
  return std::llround(
      std::clamp<double>(static_cast<double>(typical) * fit.scale, 1, kMaxElements));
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
