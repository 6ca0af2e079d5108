// Attention's products through wgmma, with 64 queries to a warpgroup.
#pragma once

#include "ops/kernels/attention/attention.cuh"
#include "ops/kernels/matmul/request.cuh"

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

  // The copy engine's barriers lie at the end of shared memory: one for each buffer.
  template <typename Operand>
  static DEVICE Barrier& Filled(u32 turn) {
    Barrier* end = reinterpret_cast<Barrier*>(SharedBytes() + Kernel::kSharedBytes);
    return (end - (kSame<Operand, typename Kernel::K> ? 4 : 2))[turn % 2];
  }

  static DEVICE void Begin() {
    if (Kernel::K::kFeed != Feed::kTensorMap && Kernel::V::kFeed != Feed::kTensorMap) return;
    if (Thread() < 2) {
      Filled<typename Kernel::K>(Thread()).Initialize(1);
      Filled<typename Kernel::V>(Thread()).Initialize(1);
      Barrier::Publish();
    }
    SyncBlock();
  }

  template <typename Operand, typename Panel>
  static DEVICE void Fill(const Kernel& kernel, Panel& panel, const Corner& corner, u32 turn) {
    if constexpr (Operand::kFeed != Feed::kTensorMap) {
      panel.template Fill<Kernel::kThreads>(kernel, corner);
    } else if (Thread() == 0) {
      RequestPanel<Operand>(kernel, panel, Filled<Operand>(turn), corner);
    }
  }

  template <typename Operand>
  static DEVICE void AwaitPanel(u32 turn) {
    if constexpr (Operand::kFeed == Feed::kTensorMap) Filled<Operand>(turn).Wait(turn / 2 % 2);
  }

  static DEVICE void ShowCopies() { FenceForTensorCores(); }
  static DEVICE void Sync() { SyncWarpgroups(); }

  static DEVICE bool IsSecondWarpgroup() {
    return Kernel::kThreads > kWarpgroupSize && Warpgroup() == 1;
  }
};

template <typename Kernel>
DEVICE void AttentionWgmma(const Kernel& kernel, Index block) {
  Attention<Kernel, WarpgroupCore<Kernel>>(kernel, block).Run();
}
