// Has the copy engine fill a panel.
#pragma once

#include "ops/kernels/hopper.cuh"
#include "ops/kernels/matmul/panel.cuh"

// One thread calls this, and it counts as that thread's arrival at the barrier.
template <typename Operand, typename Kernel, typename Panel>
DEVICE void RequestPanel(const Kernel& kernel, Panel& panel, Barrier& filled,
                         const Corner& corner) {
  const TensorMap& map = kernel.MapOf(Operand{});
  const int outer = corner.outer;
  const int inner = corner.inner;
  filled.ArriveAndExpect(sizeof(Panel));
  if constexpr (Operand::kInterleaved) {
    map.CopyTile(&panel, filled, inner, 0, 0, 0, outer / 32);
  } else {
#pragma unroll
    for (int sheet = 0; sheet < Panel::kSheets; ++sheet) {
      map.CopyTile(reinterpret_cast<u8*>(&panel) + sheet * Panel::kSheetBytes, filled,
                   (Panel::kAlongInner ? inner : outer) + sheet * Panel::kLineSize,
                   Panel::kAlongInner ? outer : inner, Operand::kHasBatches ? corner.batch : 0);
    }
  }
}
