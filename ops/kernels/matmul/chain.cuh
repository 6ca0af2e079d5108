// Runs all the steps of a recurrent layer in one launch, as the batches of a GEMV.
//
// A block has one tile of one step. It loads its weights, from L2, while earlier steps still run,
// and then waits for the step before. Tiles are handed out as blocks start, so a block only ever
// waits for ones that are running.
#pragma once

#include "ops/kernels/prelude.cuh"

template <typename Kernel>
class Chain {
 public:
  // The number of the block's tile. `shared` is in shared memory.
  static DEVICE Index TakeTicket(const Kernel& kernel, u64& shared) {
    if (Thread() == 0) shared = AtomicAdd(reinterpret_cast<u64*>(kernel.counters), u64(1));
    SyncBlock();
    return shared;
  }

  static DEVICE void WaitForEarlier(const Kernel& kernel, Index batch) {
    if (Thread() == 0 && batch >= Kernel::kChainStride) {
      const u32* done = TilesDone(kernel, batch - Kernel::kChainStride);
      while (LoadAcquire(done) != kernel.row_tiles * kernel.column_tiles) {
      }
    }
    SyncBlock();
  }

  static DEVICE void Finish(const Kernel& kernel, Index batch) {
    SyncBlock();
    if (Thread() == 0) IncrementRelease(TilesDone(kernel, batch));
  }

 private:
  static DEVICE u32* TilesDone(const Kernel& kernel, Index batch) {
    return reinterpret_cast<u32*>(kernel.counters + (1 + i64(batch)) * Kernel::kCounterBytes);
  }
};
