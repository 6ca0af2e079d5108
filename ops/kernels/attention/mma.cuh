// Attention's products through mma.sync.
#pragma once

#include "ops/kernels/attention/attention.cuh"

struct WarpCore {
  template <int kFragments, typename Queries, typename Keys>
  static DEVICE void Score(f32 (&scores)[kFragments][4], Queries& queries, Keys& keys) {
#pragma unroll
    for (int i = 0; i < 4 * kFragments; ++i) scores[i / 4][i % 4] = 0;
#pragma unroll
    for (int depth = 0; depth < Keys::kInner; depth += 16) {
      u32 fragment[4];
      queries.LoadFragment(fragment, 16 * Warp(), depth);
      MultiplyByPanel<1, kFragments>(&scores, &fragment, keys, 0, depth);
    }
  }

  template <int kFragments, int kSteps, typename Values>
  static DEVICE void Mix(f32 (&sums)[kFragments][4], u32 (&weights)[kSteps][4], Values& values) {
#pragma unroll
    for (int step = 0; step < kSteps; ++step)
      MultiplyByPanel<1, kFragments>(&sums, &weights[step], values, 0, 16 * step);
  }

  template <typename Scores, typename Sums>
  static DEVICE void Finish(Scores&, Sums&) {}

  static DEVICE void Begin() {}

  template <typename Operand, typename Kernel, typename Panel>
  static DEVICE void Fill(const Kernel& kernel, Panel& panel, const Corner& corner, u32) {
    panel.template Fill<Kernel::kThreads>(kernel, corner);
  }

  template <typename Operand>
  static DEVICE void AwaitPanel(u32) {}

  static DEVICE void ShowCopies() {}
  static DEVICE void Sync() { SyncBlock(); }
  static DEVICE bool IsSecondWarpgroup() { return false; }
};

template <typename Kernel>
DEVICE void AttentionMma(const Kernel& kernel, Index block) {
  Attention<Kernel, WarpCore>(kernel, block).Run();
}
