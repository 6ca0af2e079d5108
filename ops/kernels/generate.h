// Tiles a group for a target and generates its kernels.
#pragma once

#include <optional>
#include <vector>

#include "jit/driver/target.h"
#include "ops/fuse/group.h"
#include "ops/fuse/precision.h"
#include "ops/kernels/kernel.h"
#include "ops/kernels/parts.h"

namespace shapevm {

// What a group's kernels are fitted to. No choice of it may change their results by a bit, so
// whatever orders a sum follows from the Typical of the group's own sizes, or from SizeForSplits.
struct Fit {
  bool is_exact = true;  // Whether they need to serve open sizes only at their present values.
  TilingId tiling = 0;   // In place of the cost model's choice, if the group has such a tiling.

  // For a stand-in: tiles are chosen for the typical work, doubled so often. Negative halves it.
  std::optional<int> doublings;
};

// What a family works from.
struct Job {
  const Group& group;
  std::vector<Slot>& slots;  // The schedule's, to which scratch memory is added.
  const jit::Target& target;
  Precision precision = Precision::kExact;
  Fit fit;

  // For a step that a family hands to another.
  Job For(const Group& step) const { return {step, slots, target, precision, fit}; }

  // For the choices that leave results alone: as much as the kernels know of a size, and how much
  // work along it to tile for.
  Size Known(Size size) const { return fit.is_exact ? Size(size.value()) : size; }
  int64_t Expected(Size size) const;
  int64_t Expected(Size size, Slowdown slowdown) const;  // Where a cost model can tell parts apart.

  int AddScratch(Size count, DType type = DType::kU8) const;

  // The largest power of two, of at least a warp, that is within `wanted` and the target's limit.
  int Threads(int wanted) const;

  // For a kernel with no tensor cores: whether it does better without PDL. One that starts early
  // inherits the small L1 that a matmul leaves. That costs more than a launch if it is large and
  // reads its elements many times over.
  bool NeedsIdleGpu() const;

  // A kernel's blocks_per_sm: 1 if its shared memory leaves no room for a second block, and else 0.
  // The compiler does not know that, and may spill registers for blocks that could never join.
  int BlocksPerSm(int64_t shared_bytes) const {
    return 2 * shared_bytes > target.shared_bytes_per_sm ? 1 : 0;
  }

  // About as many threads as it takes to keep memory busy.
  int64_t FullLoad() const { return target.sm_count * target.threads_per_sm / 2; }
};

// The kernels that run the group, in order. They have the family's best tiling within the target's
// limits on blocks, or its smallest if none is. The grid is the gate's concern.
std::vector<Kernel> Generate(const Job& job);

// The map that zeroes a scratch slot of bytes.
std::vector<Kernel> GenerateClear(const Job& job, int slot);

// Each is in its family's emit.cc.
std::vector<Kernel> Generate(const Job& job, const family::Map& map);
std::vector<Kernel> Generate(const Job& job, const family::Reduce& program);
std::vector<Kernel> Generate(const Job& job, const family::Scan& scan);
std::vector<Kernel> Generate(const Job& job, const family::Sort& sort);
std::vector<Kernel> Generate(const Job& job, const family::Scatter& scatter);
std::vector<Kernel> Generate(const Job& job, const family::Matmul& matmul);
std::vector<Kernel> Generate(const Job& job, const family::Stencil& stencil);
std::vector<Kernel> Generate(const Job& job, const family::Attention& attention);

inline constexpr int kWarpSize = 32;
inline constexpr int kWarpgroupSize = 128;

}  // namespace shapevm
