// Tells which groups need the same kernels, as those of a model's layers do.
#pragma once

#include <cstdint>
#include <vector>

#include "ops/fuse/group.h"

namespace shapevm {

struct GroupSignature {
  // Equal for two groups only if they differ in nothing but which slots they use.
  std::vector<int64_t> words;

  // Those slots, in an order that equal groups share.
  std::vector<int> slots;
};

GroupSignature SignatureOf(const Group& group, const std::vector<Slot>& slots);

}  // namespace shapevm
