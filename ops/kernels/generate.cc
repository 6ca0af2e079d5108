#include "ops/kernels/generate.h"

#include <algorithm>

#include "base/math.h"

namespace shapevm {

int Job::AddScratch(int64_t count, DType type) const {
  slots.push_back({Slot::Kind::kTemporary, -1, type, count});
  return static_cast<int>(slots.size()) - 1;
}

int Job::Threads(int wanted) const {
  const int64_t limit = std::min(target.max_threads_per_block, target.max_block[0]);
  return std::max(kWarpSize, PowerOfTwoBelow(std::min<int64_t>(wanted, limit)));
}

std::vector<Kernel> Generate(const Job& job) {
  return std::visit([&](const auto& operation) { return Generate(job, operation); },
                    job.group.operation);
}

}  // namespace shapevm
