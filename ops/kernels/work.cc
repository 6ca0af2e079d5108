#include "ops/kernels/work.h"

#include <algorithm>

#include "ops/kernels/kernel.h"

namespace shapevm {

Work WorkOf(const Group& group, const Kernel& kernel, const std::vector<Slot>& slots) {
  const Dims extents = group.Extents();
  Work work{.summary = ToString(extents), .unit = kernel.unit.value_or(Unit::kScalar)};
  double points = 1;
  for (const int64_t extent : extents) points *= static_cast<double>(extent);

  // A gather reads no more of its table than it has elements.
  for (const Pointer& pointer : kernel.pointers) {
    if (pointer.slot < 0) continue;
    const Slot& slot = slots[pointer.slot];
    work.bytes +=
        static_cast<int64_t>(std::min(points, static_cast<double>(slot.count))) * SizeOf(slot.type);
  }
  if (kernel.unit) work.flops = static_cast<int64_t>(2 * points);
  return work;
}

}  // namespace shapevm
