// Flash attention's products through mma.sync.
#pragma once

#include "ops/kernels/attention/attention.cuh"

struct WarpCore {
  template <int kFragments, typename Queries, typename Keys>
  static DEVICE void MultiplyKeys(f32 (&scores)[kFragments][4], Queries& queries, Keys& keys) {
#pragma unroll
    for (int i = 0; i < 4 * kFragments; ++i) scores[i / 4][i % 4] = 0;
#pragma unroll
    for (int depth = 0; depth < Keys::kInner; depth += 16) {
      u32 fragment[4];
      queries.LoadFragment(fragment, 16 * Warp(), depth);
      MultiplyByTile<1, kFragments>(&scores, &fragment, keys, 0, depth);
    }
  }

  template <int kFragments, int kSteps, typename Values>
  static DEVICE void MultiplyValues(f32 (&accumulator)[kFragments][4],
                                    u32 (&probabilities)[kSteps][4], Values& values) {
#pragma unroll
    for (int step = 0; step < kSteps; ++step)
      MultiplyByTile<1, kFragments>(&accumulator, &probabilities[step], values, 0, 16 * step);
  }

  template <typename Scores, typename Accumulator>
  static DEVICE void Finish(Scores&, Accumulator&) {}

  static DEVICE void Begin() {}

  template <typename Operand, typename Kernel, typename Tile>
  static DEVICE void Fill(const Kernel& kernel, Tile& tile, const OperandOrigin& origin, u32) {
    tile.template Fill<Kernel::kThreads>(kernel, origin);
  }

  template <typename Operand>
  static DEVICE void AwaitTile(u32) {}

  static DEVICE void FenceCpAsync() {}
  static DEVICE void Sync() { SyncBlock(); }
  static DEVICE bool IsSecondWarpgroup() { return false; }
};

template <typename Kernel>
DEVICE void AttentionMma(const Kernel& kernel, Index block) {
  FlashAttention<Kernel, WarpCore>(kernel, block).Run();
}
