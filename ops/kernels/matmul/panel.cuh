// An operand's tile in shared memory, as tensor cores read it, and how threads fill one.
#pragma once

#include "ops/kernels/matmul/tile.cuh"

// Lines of 128 bytes, whose 16-byte words are permuted by the line's number, so that eight lines of
// one word cover all banks. This is the layout that TMA writes and wgmma reads, too.
//
// A line runs along the inner axis if kAlongInner. Otherwise it runs along the outer axis, and the
// panel is a series of squares.
template <typename T, int kOuter, bool kAlongInner>
struct alignas(128) Panel {
  static constexpr int kInner = 128 / sizeof(T);

  DEVICE T* At(u32 outer, u32 inner) {
    const u32 line = kAlongInner ? outer : outer / kInner * kInner + inner;
    const u32 byte = (kAlongInner ? inner : outer % kInner) * sizeof(T);
    return reinterpret_cast<T*>(&bytes[line * 128 + (byte ^ line % 8 * 16)]);
  }

  u8 bytes[kOuter * 128];
};

// Fills a panel by asynchronous copies where the operand is plain memory, and else through
// registers.
template <typename Which, typename Kernel, typename T, int kOuter, bool kAlongInner>
DEVICE void FillPanel(const Kernel& kernel, const ResultTile<Kernel>& tile, Index first_inner,
                      Panel<T, kOuter, kAlongInner>& panel) {
  constexpr int kInner = Panel<T, kOuter, kAlongInner>::kInner;
  using Cover = ::Cover<Kernel, Which, kOuter, kInner>;
  using Values = typename Cover::Values;
  if constexpr (Cover::kIsA ? Kernel::kCopiesA : Kernel::kCopiesB) {
#pragma unroll
    for (int i = 0; i < Cover::kLoads; ++i) {
      const Cover at(i);
      const bool inside = kernel.inner % kInner == 0 || first_inner + at.inner < kernel.inner;
      Index index;
      bool present;
      kernel.Locate(tile.batch, at.Outer(kernel, tile), first_inner + at.inner, Which{}, index,
                    present);
      present = present && inside;
      const T* base = Cover::kIsA ? kernel.a : kernel.b;
      CopyAsync<sizeof(Values)>(panel.At(at.outer, at.inner), base + (present ? index : 0),
                                present);
    }
  } else {
#pragma unroll 8
    for (int i = 0; i < Cover::kLoads; ++i) {
      const Cover at(i);
      const Values values = at.Load(kernel, tile, first_inner);
      if constexpr (Cover::kAlongInner == kAlongInner) {
        *reinterpret_cast<Values*>(panel.At(at.outer, at.inner)) = values;
      } else {
#pragma unroll
        for (int j = 0; j < Cover::kVector; ++j) *panel.At(at.outer + j, at.inner) = values[j];
      }
    }
  }
}
