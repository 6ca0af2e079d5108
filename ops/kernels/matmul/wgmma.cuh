// A matmul on Hopper's tensor cores, for halves and tf32.
//
// The last warpgroup fills a ring of panels, and each of the others multiplies 64 rows of a tile. A
// block goes through several tiles, so the next one loads while this one is stored. Where tiles are
// few, the blocks of a cluster split one tile's inner axis instead, and then share out its runs.
#pragma once

#include "ops/kernels/matmul/epilogue.cuh"
#include "ops/kernels/matmul/request.cuh"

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
      if (kCopies || kHooks || Leads()) Produce();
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
  static constexpr int kRuns = Kernel::kTileColumns / 16;  // Of each consuming thread.
  using Sums = f32[2 * kRuns][4];

  struct Stage {
    Panel<A, Kernel::kTileRows, kInner> a;
    Panel<B, Kernel::kTileColumns, kInner> b;
  };

  // One run of each thread of a warp.
  using Parcel = Vector<f32, 4>[2][kWarpSize];
  static constexpr int kParcels = kSplits > 1 ? kWarps* kRuns : 1;
  static_assert(kParcels % kSplits == 0);

  struct Shared {
    Stage stages[kStages];
    Barrier filled[kStages];
    Barrier drained[kStages];
    Delivery<kSplits, kWarps * kWarpSize> delivery;
    Parcel inbox[kParcels];
  };

  // A place in the ring.
  struct Cursor {
    int stage = 0;
    u32 lap = 0;

    DEVICE void Advance() {
      lap ^= stage == kStages - 1;
      stage = stage == kStages - 1 ? 0 : stage + 1;
    }
  };

  // How the operands arrive.
  static constexpr int kTensorMaps =
      (A::kFeed == Feed::kTensorMap) + (B::kFeed == Feed::kTensorMap);
  static constexpr bool kCopies = A::kFeed == Feed::kCopy || B::kFeed == Feed::kCopy;
  static constexpr bool kHooks = A::kFeed == Feed::kHook || B::kFeed == Feed::kHook;

  static DEVICE bool Leads() { return Thread() == kConsumers * kWarpgroupSize; }

  DEVICE void SetUpBarriers() const {
    if (Thread() < kStages) {
      shared_.filled[Thread()].Initialize(kTensorMaps + (kCopies + kHooks) * kWarpgroupSize);
      shared_.drained[Thread()].Initialize(kWarps);
      if (kSplits > 1 && Thread() == 0) shared_.delivery.Initialize();
      Barrier::Publish();
    }
    if constexpr (A::kFeed == Feed::kTensorMap) {
      if (Leads()) kernel_.MapOf(A{}).Prefetch();
    }
    if constexpr (kSplits > 1) {
      SyncWarp();
      ArriveAtCluster();
      WaitForCluster();
    } else {
      SyncBlock();
    }
  }

  // Producing.

  template <typename Operand>
  static constexpr bool kAllowsPdl = (Operand::kFeed == Feed::kTensorMap) && Operand::kIsConstant;

  // Weights need not wait for the previous kernel. They fill the ring once, and no more: a prefetch
  // of the rest into L2 holds up the copies behind it.
  template <typename Operand, typename Panel>
  DEVICE void StartEarly(Panel Stage::*panel, Index batch, Index outer) const {
    if constexpr (kAllowsPdl<Operand>) {
      const int stages = Leads() ? Min<Index>(kStages, end_step_ - first_step_) : 0;
#pragma unroll 1
      for (int stage = 0; stage < stages; ++stage) {
        RequestPanel<Operand>(kernel_, shared_.stages[stage].*panel, shared_.filled[stage],
                              {batch, outer, (first_step_ + stage) * kInner});
      }
    }
  }

  template <typename Operand, typename Panel>
  DEVICE void Supply(Panel& panel, Barrier& filled, const Corner& corner, bool is_early) const {
    if constexpr (Operand::kFeed != Feed::kTensorMap) {
      panel.template Fill<kWarpgroupSize>(kernel_, corner);
    } else if (Leads() && !(kAllowsPdl<Operand> && is_early)) {
      RequestPanel<Operand>(kernel_, panel, filled, corner);
    }
  }

  DEVICE void Produce() const {
    const Origin first = TileOrigin(kernel_, first_tile_);
    StartEarly<A>(&Stage::a, first.batch, first.row);
    StartEarly<B>(&Stage::b, first.batch, first.column);
    FollowPredecessor();

    Cursor cursor;
#pragma unroll 1
    for (Index number = first_tile_; number < kernel_.tiles; number += kernel_.clusters) {
      const Origin tile = TileOrigin(kernel_, number);
#pragma unroll 1
      for (Index step = first_step_; step < end_step_; ++step, cursor.Advance()) {
        Stage& stage = shared_.stages[cursor.stage];
        Barrier& filled = shared_.filled[cursor.stage];
        const bool is_early = number == first_tile_ && step < first_step_ + kStages;
        shared_.drained[cursor.stage].Wait(cursor.lap ^ 1);
        Supply<B>(stage.b, filled, {tile.batch, tile.column, step * kInner}, is_early);
        Supply<A>(stage.a, filled, {tile.batch, tile.row, step * kInner}, is_early);
        if constexpr (kCopies) filled.ArriveAfterCopies();
        if constexpr (kHooks) {
          FenceForTensorCores();
          filled.Arrive();
        }
      }
    }
    if constexpr (kCopies) {
      CommitCopies();
      WaitForCopies<0>();
    }
  }

  // Consuming.

  DEVICE void Multiply(Sums& sums, Cursor& cursor) const {
    const int first_row = Warpgroup() * 64;
    Barrier* previous = nullptr;
#pragma unroll 1
    for (Index step = first_step_; step < end_step_; ++step, cursor.Advance()) {
      const Stage& stage = shared_.stages[cursor.stage];
      shared_.filled[cursor.stage].Wait(cursor.lap);
      if constexpr (kCopies) FenceForTensorCores();
      BeginProducts();
#pragma unroll
      for (int inner = 0; inner < kInner; inner += kInner / 4) {
        Kernel::Multiply(sums, Describe(stage.a, first_row, inner), Describe(stage.b, 0, inner),
                         inner > 0 || step > first_step_);
      }
      CommitProducts();
      WaitForProducts<1>();
      if (step > first_step_ && Lane() == 0) previous->Arrive();
      previous = &shared_.drained[cursor.stage];
    }
    WaitForProducts<0>();
    PinRegisters(sums);
    if (Lane() == 0) previous->Arrive();
  }

  // Parcels go round the cluster's blocks, each to a place of its sender's own.
  static DEVICE u32 ParcelNumber(int run) { return Warp() * kRuns + run; }
  DEVICE Parcel& Inbox(int run, int sender) const {
    return shared_.inbox[ParcelNumber(run) / kSplits * kSplits + sender];
  }

  DEVICE void SendRuns(const Sums& sums) const {
    shared_.delivery.Expect(sizeof(shared_.inbox));
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      const SumRun values = TakeRun<B::kInterleaved>(sums, run);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        shared_.delivery.Send(ParcelNumber(run) % kSplits, &Inbox(run, split_)[half][Lane()],
                              &values[4 * half]);
      }
    }
    shared_.delivery.Wait();
  }

  // In the senders' order, so that the result does not depend on timing.
  DEVICE SumRun ReceiveRun(int run) const {
    SumRun total;
#pragma unroll
    for (int sender = 0; sender < kSplits; ++sender) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const Vector<f32, 4> part = Inbox(run, sender)[half][Lane()];
#pragma unroll
        for (int i = 0; i < 4; ++i)
          total[4 * half + i] = sender == 0 ? part[i] : total[4 * half + i] + part[i];
      }
    }
    return total;
  }

  DEVICE void Consume() const {
    const auto owns = [&](int run) {
      return kSplits == 1 || ParcelNumber(run) % kSplits == split_;
    };
    Cursor cursor;
    Sums sums;
#pragma unroll 1
    for (Index number = first_tile_; number < kernel_.tiles; number += kernel_.clusters) {
      Epilogue<Kernel, kRuns, Kernel::kRunsAhead> epilogue(
          kernel_, TileOrigin(kernel_, number).Moved(16 * Warp(), 0));
      WaitForPredecessor();
      epilogue.Begin(owns);
      Multiply(sums, cursor);
      if constexpr (kSplits > 1) {
        SendRuns(sums);
        epilogue.Finish(owns, [&](int run) { return ReceiveRun(run); });
      } else {
        epilogue.Finish(owns, [&](int run) { return TakeRun<B::kInterleaved>(sums, run); });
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
