// A matmul on Hopper's tensor cores, for halves, tf32 and 3xTF32.
//
// It uses warp specialization: the last warpgroup is the producer, which fills a pipeline of tiles,
// and each of the others is a consumer, which multiplies 64 rows. Blocks are persistent, so the
// next tile loads during this one's epilogue. Where tiles are few, a cluster does split-K on one.
#pragma once

#include "ops/kernels/matmul/epilogue.cuh"
#include "ops/kernels/matmul/tf32x3.cuh"
#include "ops/kernels/matmul/tma.cuh"

template <typename Kernel>
class WarpgroupMatmul {
 public:
  DEVICE WarpgroupMatmul(const Kernel& kernel, Index block)
      : kernel_(kernel),
        shared_(SharedAs<Kernel, Shared>()),
        first_tile_(Quotient(block, kSplits)),
        split_(Modulo(block, kSplits)),
        first_step_(Quotient(split_ * kernel.steps, kSplits)),
        end_step_(Quotient((split_ + 1) * kernel.steps, kSplits)) {}

  DEVICE void Run() {
    SetUpBarriers();
    if (Warpgroup() == kConsumers) {
      if constexpr (Kernel::kTradesRegisters) LowerRegisters<Kernel::kProducerRegisters>();
      if (kUsesCpAsync || kUsesHooks || Leads()) Produce();
    } else {
      if constexpr (Kernel::kTradesRegisters) RaiseRegisters<Kernel::kConsumerRegisters>();
      Consume();
    }
  }

 private:
  using A = typename Kernel::A;
  using B = typename Kernel::B;
  static constexpr int kStages = Kernel::kStages;
  static constexpr int kSplits = Kernel::kSplits;
  static constexpr int kInner = Kernel::kTileInner;
  static constexpr int kConsumers = Kernel::kTileRows / 64;
  static constexpr int kWarps = 4 * kConsumers;
  static constexpr int kSegments = Kernel::kTileColumns / 16;  // Of each consumer thread.
  using Accumulator = f32[2 * kSegments][4];

  using RowTile = SharedTile<A, Kernel::kTileRows, kInner>;
  using ColumnTile = SharedTile<B, Kernel::kTileColumns, kInner>;
  using RowFragments = u32[4][4];  // A warp's rows for one step, as wgmma takes them in registers.

  // What split-K sends: one segment of partial sums from each thread of a warp.
  using Partial = Vector<f32, 4>[2][kWarpSize];
  static constexpr int kPartials = kSplits > 1 ? kWarps* kSegments : 1;
  static_assert(kPartials % kSplits == 0);

  struct Shared {
    RowTile a[kStages];
    ColumnTile b[Kernel::kIs3xTf32 ? 2 * kStages : kStages];  // With 3xTF32's low parts last.
    Mbarrier full[kStages];
    Mbarrier empty[kStages];
    Mbarrier split[kStages];  // For 3xTF32.
    ClusterExchange<kSplits, kWarps * kWarpSize> exchange;
    Partial inbox[kPartials];
  };

  struct PipelineState {
    int stage = 0;
    u32 phase = 0;

    DEVICE void Advance() {
      phase ^= stage == kStages - 1;
      stage = stage == kStages - 1 ? 0 : stage + 1;
    }
  };

  // How the operands arrive.
  static constexpr int kTmaLoads = A::kUsesTma + B::kUsesTma;
  static constexpr bool kUsesCpAsync = A::kUsesCpAsync || B::kUsesCpAsync;
  static constexpr bool kUsesHooks = A::kUsesHook || B::kUsesHook;

  static DEVICE bool Leads() { return Thread() == kConsumers * kWarpgroupSize; }

  DEVICE void SetUpBarriers() const {
    if (Thread() < kStages) {
      shared_.full[Thread()].Initialize(kTmaLoads + (kUsesCpAsync + kUsesHooks) * kWarpgroupSize);
      shared_.empty[Thread()].Initialize(kWarps);
      if constexpr (Kernel::kIs3xTf32) shared_.split[Thread()].Initialize(kWarps);
      if (kSplits > 1 && Thread() == 0) shared_.exchange.Initialize();
      Mbarrier::FenceInit();
    }
    if constexpr (A::kUsesTma) {
      if (Leads()) kernel_.MapOf(A{}).Prefetch();
    }
    if constexpr (kSplits > 1) {
      SyncWarp();
      ClusterArriveRelaxed();
      ClusterWait();
    } else {
      SyncBlock();
    }
  }

  // The producer.

  // Under PDL, weights need not wait for the previous kernel. They fill the pipeline once, and no
  // more: a prefetch of the rest into L2 holds up the copies behind it.
  template <typename Operand, typename Tile>
  DEVICE void PrefetchWeights(Tile* tiles, Index batch, Index outer) const {
    if constexpr (Operand::kPrefetches) {
      const int stages = Leads() ? Min<Index>(kStages, end_step_ - first_step_) : 0;
#pragma unroll 1
      for (int stage = 0; stage < stages; ++stage) {
        TmaLoadTile<Operand>(kernel_, tiles[stage], shared_.full[stage],
                             {batch, outer, (first_step_ + stage) * kInner});
      }
    }
  }

  template <typename Operand, typename Tile>
  DEVICE void Load(Tile& tile, Mbarrier& full, const OperandOrigin& origin,
                   bool is_prefetched) const {
    if constexpr (!Operand::kUsesTma) {
      FillTile<kWarpgroupSize>(kernel_, tile, origin);
    } else if (Leads() && !(Operand::kPrefetches && is_prefetched)) {
      TmaLoadTile<Operand>(kernel_, tile, full, origin);
    }
  }

  // A tile's origin takes a general kernel long divisions, which should not follow the wait. So
  // each is worked out a turn ahead, unless the producer needs its registers to gather.
  static constexpr bool kLooksAhead = !kUsesCpAsync && !kUsesHooks;

  DEVICE void Produce() const {
    Origin tile = TileOrigin(kernel_, first_tile_);
    PrefetchWeights<A>(shared_.a, tile.batch, tile.row);
    PrefetchWeights<B>(shared_.b, tile.batch, tile.column);
    PdlWaitAndLaunchDependents();

    PipelineState state;
#pragma unroll 1
    for (Index number = first_tile_; kLooksAhead || number < kernel_.tiles;) {
      if constexpr (!kLooksAhead) tile = TileOrigin(kernel_, number);
#pragma unroll 1
      for (Index step = first_step_; step < end_step_; ++step, state.Advance()) {
        Mbarrier& full = shared_.full[state.stage];
        const bool is_prefetched = number == first_tile_ && step < first_step_ + kStages;
        shared_.empty[state.stage].Wait(state.phase ^ 1);
        Load<B>(shared_.b[state.stage], full, {tile.batch, tile.column, step * kInner},
                is_prefetched);
        Load<A>(shared_.a[state.stage], full, {tile.batch, tile.row, step * kInner}, is_prefetched);
        if constexpr (kUsesCpAsync) full.ArriveAfterCpAsync();
        if constexpr (kUsesHooks) {
          FenceProxyAsync();
          full.Arrive();
        }
      }
      number += kernel_.clusters;
      if constexpr (kLooksAhead) {  // Each block has a first tile, so the test can come last.
        if (number >= kernel_.tiles) break;
        tile = TileOrigin(kernel_, number);
      }
    }
    if constexpr (kUsesCpAsync) {
      CpAsyncCommit();
      CpAsyncWait<0>();
    }
  }

  // The consumers.

  // Each starts on one step's product.
  static DEVICE void Start(Accumulator& sums, const RowTile& a, int first_row, const ColumnTile& b,
                           bool accumulates) {
#pragma unroll
    for (int inner = 0; inner < kInner; inner += kInner / 4) {
      Kernel::Multiply(sums, Descriptor(a, first_row, inner), Descriptor(b, 0, inner),
                       inner > 0 || accumulates);
    }
  }
  static DEVICE void Start(Accumulator& sums, const RowFragments& a, const ColumnTile& b,
                           bool accumulates) {
#pragma unroll
    for (int i = 0; i < 4; ++i)
      Kernel::Multiply(sums, a[i], Descriptor(b, 0, i * kInner / 4), i > 0 || accumulates);
  }

  static DEVICE void LoadRows(RowFragments& rows, RowTile& tile) {
#pragma unroll
    for (int i = 0; i < 4; ++i)
      tile.template LoadFragment<kLeft>(rows[i], 16 * Warp(), i * kInner / 4);
  }

  DEVICE void Multiply(Accumulator& accumulator, PipelineState& state) const {
    const int first_row = Warpgroup() * 64;
    Mbarrier* previous = nullptr;
#pragma unroll 1
    for (Index step = first_step_; step < end_step_; ++step, state.Advance()) {
      shared_.full[state.stage].Wait(state.phase);
      if constexpr (kUsesCpAsync) FenceProxyAsync();
      WgmmaFence();
      Start(accumulator, shared_.a[state.stage], first_row, shared_.b[state.stage],
            step > first_step_);
      WgmmaCommit();
      WgmmaWait<1>();
      if (step > first_step_ && Lane() == 0) previous->Arrive();
      previous = &shared_.empty[state.stage];
    }
    WgmmaWait<0>();
    PinRegisters(accumulator);
    if (Lane() == 0) previous->Arrive();
  }

  // cp.async cannot round to tf32, so the rows pass through registers. While a consumer loads them,
  // the others have the tensor cores.
  DEVICE void MultiplyRounded(Accumulator& accumulator, PipelineState& state) const {
#pragma unroll 1
    for (Index step = first_step_; step < end_step_; ++step, state.Advance()) {
      shared_.full[state.stage].Wait(state.phase);
      RowFragments rows;
      LoadRows(rows, shared_.a[state.stage]);
      PinRegisters(rows);
      WgmmaFence();
      Start(accumulator, rows, shared_.b[state.stage], step > first_step_);
      WgmmaCommit();
      WgmmaWait<0>();
      if (Lane() == 0) shared_.empty[state.stage].Arrive();
    }
    PinRegisters(accumulator);
  }

  // Each consumer splits its share of the columns.
  DEVICE void SplitColumns(const PipelineState& state) const {
    shared_.full[state.stage].Wait(state.phase);
    SplitIntoTf32<kWarps * kWarpSize>(shared_.b[state.stage], shared_.b[kStages + state.stage]);
    FenceProxyAsync();
    SyncWarp();
    if (Lane() == 0) shared_.split[state.stage].Arrive();
  }

  // The rows are split in registers, since shared memory could not keep up with their parts too.
  // Meanwhile the other consumers have the tensor cores. A step waits for all its products at once:
  // after a partial wait, ptxas reuses the registers of rows that are still being multiplied.
  DEVICE void Multiply3xTf32(Accumulator& accumulator, PipelineState& state) const {
    constexpr int kSums = sizeof(Accumulator) / sizeof(f32);
    Accumulator corrections;
    DefineRegisters(corrections);
#pragma unroll
    for (int i = 0; i < kSums; ++i) accumulator[i / 4][i % 4] = 0;
    SplitColumns(state);
#pragma unroll 1
    for (Index step = first_step_; step < end_step_; ++step) {
      const PipelineState now = state;
      state.Advance();
      RowFragments high, low;
      LoadRows(high, shared_.a[now.stage]);
#pragma unroll
      for (int i = 0; i < 4; ++i) SplitIntoTf32(high[i], high[i], low[i]);
      PinRegisters(high);
      PinRegisters(low);
      shared_.split[now.stage].Wait(now.phase);

      Accumulator products;
      WgmmaFence();
      Start(products, high, shared_.b[now.stage], false);
      Start(corrections, low, shared_.b[now.stage], step > first_step_);
      Start(corrections, high, shared_.b[kStages + now.stage], true);
      WgmmaCommit();
      if (step + 1 < end_step_) SplitColumns(state);
      WgmmaWait<0>();
      PinRegisters(products);
      if (Lane() == 0) shared_.empty[now.stage].Arrive();
#pragma unroll
      for (int i = 0; i < kSums; ++i) accumulator[i / 4][i % 4] += products[i / 4][i % 4];
    }
    PinRegisters(corrections);
#pragma unroll
    for (int i = 0; i < kSums; ++i) {
      f32& sum = accumulator[i / 4][i % 4];
      sum = Corrected(sum, corrections[i / 4][i % 4]);
    }
  }

  // Partials go round the cluster's blocks, each to a place of its sender's own.
  static DEVICE u32 PartialNumber(int segment) { return Warp() * kSegments + segment; }
  DEVICE Partial& Inbox(int segment, int sender) const {
    return shared_.inbox[PartialNumber(segment) / kSplits * kSplits + sender];
  }

  DEVICE void SendPartials(const Accumulator& accumulator) const {
    shared_.exchange.Expect(sizeof(shared_.inbox));
#pragma unroll
    for (int segment = 0; segment < kSegments; ++segment) {
      const Segment values = TakeSegment<B::kPermuted>(accumulator, segment);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        shared_.exchange.Send(PartialNumber(segment) % kSplits,
                              &Inbox(segment, split_)[half][Lane()], &values[4 * half]);
      }
    }
    shared_.exchange.Wait();
  }

  // In the senders' order, so that the result does not depend on timing.
  DEVICE Segment SumPartials(int segment) const {
    Segment total;
#pragma unroll
    for (int sender = 0; sender < kSplits; ++sender) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const Vector<f32, 4> part = Inbox(segment, sender)[half][Lane()];
#pragma unroll
        for (int i = 0; i < 4; ++i)
          total[4 * half + i] = sender == 0 ? part[i] : total[4 * half + i] + part[i];
      }
    }
    return total;
  }

  DEVICE void Consume() const {
    const auto owns = [&](int segment) {
      return kSplits == 1 || PartialNumber(segment) % kSplits == split_;
    };
    PipelineState state;
    Accumulator accumulator;
    if constexpr (!Kernel::kIs3xTf32) DefineRegisters(accumulator);
#pragma unroll 1
    for (Index number = first_tile_; number < kernel_.tiles; number += kernel_.clusters) {
      Epilogue<Kernel, kSegments, Kernel::kSegmentsAhead> epilogue(
          kernel_, TileOrigin(kernel_, number).Moved(16 * Warp(), 0));
      PdlWait();
      if constexpr (Kernel::kIs3xTf32) {  // Its three sums leave no registers to fetch into.
        Multiply3xTf32(accumulator, state);
        epilogue.Begin(owns);
      } else if constexpr (A::kRoundsToTf32 && A::kUsesCpAsync) {
        epilogue.Begin(owns);
        MultiplyRounded(accumulator, state);
      } else {
        epilogue.Begin(owns);
        Multiply(accumulator, state);
      }
      if constexpr (kSplits > 1) {
        SendPartials(accumulator);
        epilogue.Finish(owns, [&](int segment) { return SumPartials(segment); });
      } else {
        epilogue.Finish(
            owns, [&](int segment) { return TakeSegment<B::kPermuted>(accumulator, segment); });
      }
    }
  }

  const Kernel& kernel_;
  Shared& shared_;
  const Index first_tile_;
  const int split_;
  const Index first_step_;
  const Index end_step_;
};

template <typename Kernel>
DEVICE void MatmulWgmma(const Kernel& kernel, Index block) {
  WarpgroupMatmul<Kernel>(kernel, block).Run();
}
