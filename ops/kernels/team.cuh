// How a block's threads divide rows and columns among them, for reductions and scans.
#pragma once

#include "ops/kernels/prelude.cuh"

// A *team* is the neighboring threads that work on the same rows, from part of a warp to a block.
// kColumnThreads take different columns, and within each of those, kRowThreads take neighboring
// rows. Hooks' vectors run along the rows if kAcross, and along the columns otherwise. Either way,
// accesses are coalesced.
template <typename Kernel>
struct Team {
  static constexpr int kRowThreads = Kernel::kRowThreads;
  static constexpr int kSize = kRowThreads * Kernel::kColumnThreads;
  static constexpr int kLanes = kSize < kWarpSize ? kSize : kWarpSize;  // Of one warp.
  static constexpr int kWarps = kSize / kLanes;

  // What one vector covers.
  static constexpr int kRows = Kernel::kAcross ? Kernel::kVector : 1;
  static constexpr int kColumns = Kernel::kAcross ? 1 : Kernel::kVector;

  static constexpr int kRowsPerBlock = Kernel::kThreads / Kernel::kColumnThreads * kRows;

  static DEVICE int RowThread() { return threadIdx.x % kRowThreads; }
  static DEVICE int ColumnThread() { return threadIdx.x % kSize / kRowThreads; }
  static DEVICE int FirstWarp() { return threadIdx.x / kSize * kWarps; }

  // This thread's first row within its block.
  static DEVICE int Row() { return (threadIdx.x / kSize * kRowThreads + RowThread()) * kRows; }
};
