// Flash attention's products through wgmma, with 64 queries to a warpgroup.
#pragma once

#include "ops/kernels/attention/attention.cuh"
#include "ops/kernels/matmul/tma.cuh"

template <typename Kernel>
struct WarpgroupCore {
  static constexpr bool kIsAsynchronous = true;

  template <int kFragments, typename Queries, typename Keys>
  static DEVICE void MultiplyKeys(f32 (&scores)[1][kFragments][4], Queries& queries, Keys& keys) {
    const int first_row = 64 * Warpgroup();
    WgmmaFence();
#pragma unroll
    for (int depth = 0; depth < Keys::kInner; depth += 16) {
      Kernel::MultiplyKeys(scores[0], Descriptor(queries, first_row, depth),
                           Descriptor(keys, 0, depth), depth > 0);
    }
    WgmmaCommit();
  }

  template <int kFragments, int kSteps, typename Values>
  static DEVICE void MultiplyValues(f32 (&accumulator)[1][kFragments][4],
                                    u32 (&probabilities)[kSteps][1][4], Values& values) {
    PinRegisters(accumulator[0]);
    WgmmaFence();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      Kernel::MultiplyValues(accumulator[0], probabilities[step][0],
                             Descriptor(values, 0, 16 * step), true);
    }
    WgmmaCommit();
  }

  template <typename Scores, typename Accumulator>
  static DEVICE void Finish(Scores& scores, Accumulator& accumulator) {
    WgmmaWait<0>();
    PinRegisters(scores[0]);
    PinRegisters(accumulator[0]);
  }

  // TMA's mbarriers lie at the end of shared memory: one for each buffer.
  template <typename Operand>
  static DEVICE Mbarrier& Full(u32 turn) {
    Mbarrier* end = reinterpret_cast<Mbarrier*>(SharedBytes() + Kernel::kSharedBytes);
    return (end - (kSame<Operand, typename Kernel::K> ? 4 : 2))[turn % 2];
  }

  static DEVICE void Begin(const Kernel& kernel) {
    if (!Kernel::K::kUsesTma && !Kernel::V::kUsesTma) return;
    if (Thread() < 2) {
      Full<typename Kernel::K>(Thread()).Initialize(1);
      Full<typename Kernel::V>(Thread()).Initialize(1);
      Mbarrier::FenceInit();
      if constexpr (Kernel::K::kUsesTma) kernel.MapOf(typename Kernel::K{}).Prefetch();
      if constexpr (Kernel::V::kUsesTma) kernel.MapOf(typename Kernel::V{}).Prefetch();
    }
    SyncBlock();
  }

  template <typename Tile>
  static DEVICE void Fill(const Kernel& kernel, Tile& tile, const OperandOrigin& origin, u32 turn) {
    using Operand = typename Tile::Operand;
    if constexpr (!Operand::kUsesTma) {
      FillTile<Kernel::kThreads>(kernel, tile, origin);
    } else if (Thread() == 0) {
      TmaLoadTile<Operand>(kernel, tile, Full<Operand>(turn), origin);
    }
  }

  template <typename Operand>
  static DEVICE void AwaitTile(u32 turn) {
    if constexpr (Operand::kUsesTma) Full<Operand>(turn).Wait(turn / 2 % 2);
  }

  static DEVICE void FenceCpAsync() { FenceProxyAsync(); }
  static DEVICE void Sync() { SyncWarpgroups(); }

  static DEVICE bool IsSecondWarpgroup() {
    return Kernel::kThreads > kWarpgroupSize && Warpgroup() == 1;
  }
};

template <typename Kernel>
DEVICE void AttentionWgmma(const Kernel& kernel, Index block) {
  FlashAttention<Kernel, WarpgroupCore<Kernel>>(kernel, block).Run();
}
