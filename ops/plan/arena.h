// Packs temporaries into one block of memory.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/types/span.h"

namespace shapevm {

inline constexpr int64_t kArenaAlignment = 256;

// Memory that is needed from launch `first` to launch `last`, both included.
struct Lifetime {
  int64_t bytes = 0;
  int first = 0;
  int last = 0;
};

struct ArenaLayout {
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
};

ArenaLayout PackArena(absl::Span<const Lifetime> lifetimes);

}  // namespace shapevm
