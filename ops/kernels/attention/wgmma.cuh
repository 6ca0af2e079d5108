// Attention's products through wgmma, with 64 queries to a warpgroup.
#pragma once

#include "ops/kernels/attention/attention.cuh"
#include "ops/kernels/hopper.cuh"

template <typename Kernel>
struct WarpgroupCore {
  template <int kFragments, typename Queries, typename Keys>
  static DEVICE void Score(f32 (&scores)[kFragments][4], Queries& queries, Keys& keys) {
    const int first_row = 64 * Warpgroup();
    BeginProducts();
#pragma unroll
    for (int depth = 0; depth < Keys::kInner; depth += 16) {
      Kernel::MultiplyKeys(scores, Describe(queries, first_row, depth), Describe(keys, 0, depth),
                           depth > 0);
    }
    CommitProducts();
  }

  template <int kFragments, int kSteps, typename Values>
  static DEVICE void Mix(f32 (&sums)[kFragments][4], u32 (&weights)[kSteps][4], Values& values) {
    PinRegisters(sums);
    BeginProducts();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      Kernel::MultiplyValues(sums, weights[step], Describe(values, 0, 16 * step), true);
    }
    CommitProducts();
  }

  template <typename Scores, typename Sums>
  static DEVICE void Finish(Scores& scores, Sums& sums) {
    WaitForProducts<0>();
    PinRegisters(scores);
    PinRegisters(sums);
  }

  static DEVICE void SyncPanels() {
    FenceForTensorCores();
    SyncWarpgroups();
  }

  static DEVICE bool IsSecondWarpgroup() {
    return Kernel::kThreads > kWarpgroupSize && Warpgroup() == 1;
  }
};

template <typename Kernel>
DEVICE void AttentionWgmma(const Kernel& kernel, Index block) {
  Attention<Kernel, WarpgroupCore<Kernel>>(kernel, block).Run();
}
