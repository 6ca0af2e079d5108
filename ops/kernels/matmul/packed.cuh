// A matmul of many rows by packed weights, on Hopper's tensor cores.
//
// Each warpgroup dequantizes 64 columns into registers (weights.cuh), and wgmma multiplies them by
// a tile of rows. Meanwhile the other warpgroup dequantizes. The rows arrive by TMA, from a copy
// whose inner elements have the order of the weights' fragments.
#pragma once

#include "ops/kernels/matmul/shared_sums.cuh"
#include "ops/kernels/matmul/tma.cuh"

template <typename Kernel>
class PackedMatmul {
 public:
  DEVICE PackedMatmul(const Kernel& kernel, Index block)
      : kernel_(kernel),
        shared_(SharedAs<Kernel, Shared>()),
        tile_(TileOrigin(kernel, Quotient(block, kSplits))),
        split_(Modulo(block, kSplits)),
        first_step_(Quotient(split_ * kernel.steps, kSplits)),
        steps_(Quotient((split_ + 1) * kernel.steps, kSplits) - first_step_) {}

  DEVICE void Run() {
    Begin();
#pragma unroll 1
    for (Index first = 0; first < steps_; first += kAhead) {
      // A warp can only wait for all of its loads, so they come in batches.
      const Batch batch = next_;
      Fetch(first + kAhead);
#pragma unroll
      for (int i = 0; i < kAhead; ++i) {
        if (i == 0 || first + i < steps_) Multiply(batch.steps[i], first + i);
      }
    }
    PinRegisters(accumulator_);

    SyncBlock();  // The sums take the place of the rows.
    Sums sums(kernel_, tile_, split_, shared_.parts);
    sums.Begin();
    sums.LeaveFragments(0, 16 * Warp(), accumulator_);
    sums.Finish();
  }

 private:
  using A = typename Kernel::A;
  using Step = WeightStep<Kernel>;
  using Sums = SharedSums<Kernel, 1>;
  static constexpr int kStages = Kernel::kStages;
  static constexpr int kSplits = Kernel::kSplits;
  static constexpr int kAhead = 2;  // Steps of the weights.
  static constexpr int kSlices = Step::kInner / 16;

  struct Batch {
    Step steps[kAhead];
  };

  struct Shared {
    union {
      SharedTile<A, Kernel::kTileRows, Step::kInner> rows[kStages];
      typename Sums::Parts parts;
    };
    Mbarrier full[kStages];
    Mbarrier empty[kStages];
  };

  DEVICE OperandOrigin OriginOf(Index outer, Index step) const {
    return {tile_.batch, outer, (first_step_ + step) * Step::kInner};
  }
  DEVICE OperandOrigin WeightsAt(Index step) const {
    return OriginOf(tile_.column + 16 * Warp(), step);
  }

  DEVICE void Fetch(Index first) {
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      if (first + i < steps_) next_.steps[i].Fetch(kernel_, WeightsAt(first + i));
    }
  }

  DEVICE void Begin() {
    if (Thread() < kStages) {
      shared_.full[Thread()].Initialize(1);
      shared_.empty[Thread()].Initialize(Kernel::kThreads / kWarpSize);
      Mbarrier::FenceInit();
      kernel_.MapOf(A{}).Prefetch();
    }
    if constexpr (!Kernel::B::kPrefetches) PdlWaitAndLaunchDependents();
    Fetch(0);
    SyncBlock();
    if constexpr (Kernel::B::kPrefetches) PdlWaitAndLaunchDependents();
#pragma unroll 1
    for (int step = 0; step < kStages - 1; ++step) LoadRows(step);
    PinRegisters(accumulator_);
  }

  DEVICE void LoadRows(u32 step) const {
    if (Thread() == 0 && step < steps_) {
      const u32 stage = step % kStages;
      shared_.empty[stage].Wait(step / kStages % 2 ^ 1);
      TmaLoadTile<A>(kernel_, shared_.rows[stage], shared_.full[stage], OriginOf(tile_.row, step));
    }
    SyncWarp();
  }

  DEVICE void Multiply(const Step& weights, u32 step) {
    const auto left = weights.Take(kernel_, WeightsAt(step), 0);
    const auto right = weights.Take(kernel_, WeightsAt(step), 1);
    u32 columns[kSlices][4];
#pragma unroll
    for (int i = 0; i < 4 * kSlices; ++i)
      columns[i / 4][i % 4] = (i % 2 == 0 ? left : right)[i / 2];
    PinRegisters(columns);

    const u32 stage = step % kStages;
    shared_.full[stage].Wait(step / kStages % 2);
    WgmmaFence();
#pragma unroll
    for (int i = 0; i < kSlices; ++i)
      Kernel::Multiply(accumulator_, columns[i], Descriptor(shared_.rows[stage], 0, 16 * i), true);
    WgmmaCommit();
    WgmmaWait<0>();
    if (Lane() == 0) shared_.empty[stage].Arrive();

    // Into the stage before, which the other warpgroup has most likely left.
    LoadRows(step + kStages - 1);
  }

  const Kernel& kernel_;
  Shared& shared_;
  const Origin tile_;
  const int split_;
  const Index first_step_;
  const Index steps_;
  Batch next_;
  f32 accumulator_[Kernel::kTileRows / 8][4] = {};
};

template <typename Kernel>
DEVICE void MatmulPacked(const Kernel& kernel, Index block) {
  PackedMatmul<Kernel>(kernel, block).Run();
}
