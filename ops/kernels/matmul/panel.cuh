// An operand's tile in shared memory, as tensor cores read it.
#pragma once

#include "ops/kernels/matmul/operand.cuh"

// Lines of 128 bytes, whose 16-byte words are permuted by the line's number, so that eight lines of
// one word cover all banks. This is the layout that TMA writes and wgmma reads, too. A tile that is
// wider than a line is a series of sheets.
template <typename Operand, int kOuterSize, int kInnerSize>
class alignas(1024) Panel {
 public:
  using T = typename Operand::Value;
  static constexpr int kOuter = kOuterSize;
  static constexpr int kInner = kInnerSize;
  static constexpr bool kAlongInner = Operand::kLinesAlongInner;
  static constexpr u32 kLineSize = 128 / sizeof(T);
  static constexpr int kSheets = ((kAlongInner ? kInner : kOuter) + kLineSize - 1) / kLineSize;
  static constexpr int kSheetBytes = (kAlongInner ? kOuter : kInner) * 128;

  // In bytes, before the words are permuted.
  static DEVICE u32 Offset(u32 outer, u32 inner) {
    const u32 place = kAlongInner ? inner : outer;
    return place / kLineSize * kSheetBytes + (kAlongInner ? outer : inner) * 128 +
           place % kLineSize * sizeof(T);
  }

  DEVICE T* At(u32 outer, u32 inner) {
    const u32 place = kAlongInner ? inner : outer;
    const u32 line = kAlongInner ? outer : inner;
    return reinterpret_cast<T*>(
        &sheets_[place / kLineSize][line * 128 + (place % kLineSize * sizeof(T) ^ line % 8 * 16)]);
  }

  // By asynchronous copies where the operand is plain memory, and else through registers.
  template <int kThreads, typename Kernel>
  DEVICE void Fill(const Kernel& kernel, const Corner& corner) {
    using Cover = ::Cover<Operand, kOuter, kInner, kThreads>;
    if constexpr (Operand::kFeed == Feed::kCopy) {
#pragma unroll
      for (int i = 0; i < Cover::kLoads; ++i) Copy(kernel, corner, Cover(i));
    } else {
      constexpr int kBatch = Cover::kLoads % 8 == 0   ? 8
                             : Cover::kLoads % 4 == 0 ? 4
                             : Cover::kLoads % 2 == 0 ? 2
                                                      : 1;
#pragma unroll 1
      for (int first = 0; first < Cover::kLoads; first += kBatch) {
        typename Cover::Values values[kBatch];
#pragma unroll
        for (int i = 0; i < kBatch; ++i) values[i] = Cover(first + i).Load(kernel, corner);
#pragma unroll
        for (int i = 0; i < kBatch; ++i) Deposit(Cover(first + i), values[i]);
      }
    }
  }

  // Loads 16 outer elements by 32 bytes of inner ones, as four matrices for mma.sync, with the
  // outer half varying fastest.
  DEVICE void LoadFragment(u32 (&to)[4], int outer, int inner) {
    const int line = Lane() % 8;
    outer += Lane() / 8 % 2 * 8 + (kAlongInner ? line : 0);
    inner += Lane() / 16 * (16 / sizeof(T)) + (kAlongInner ? 0 : line);
    LoadMatrices<!kAlongInner>(to, At(outer, inner));
    if constexpr (kSame<T, f32> && Operand::kFeed == Feed::kCopy) {
#pragma unroll
      for (u32& word : to) word = RoundToTf32(Bitcast<f32>(word));
    }
  }

 private:
  template <typename Kernel, typename Cover>
  DEVICE void Copy(const Kernel& kernel, const Corner& corner, const Cover& at) {
    Index index;
    bool present;
    kernel.Locate(corner.batch, at.Outer(kernel, corner), corner.inner + at.inner, Operand{}, index,
                  present);
    present = present && at.IsInside(kernel, corner);
    CopyAsync<sizeof(typename Cover::Values), Operand::kRepeats>(
        At(at.outer, at.inner), kernel.Base(Operand{}) + index, present);
  }

  template <typename Cover>
  DEVICE void Deposit(const Cover& at, typename Cover::Values values) {
    if constexpr (kSame<T, f32>) {
#pragma unroll
      for (f32& value : values.items) value = Bitcast<f32>(RoundToTf32(value));
    }
    if constexpr (Cover::kAlongInner == kAlongInner) {
      *reinterpret_cast<typename Cover::Values*>(At(at.outer, at.inner)) = values;
    } else {
#pragma unroll
      for (int i = 0; i < Cover::kVector; ++i) {
        *At(at.outer + (kAlongInner ? i : 0), at.inner + (kAlongInner ? 0 : i)) = values[i];
      }
    }
  }

  u8 sheets_[kSheets][kSheetBytes];
};

// sums += a * the columns of `b` from `column` on, over one fragment's inner elements from `inner`
// on.
template <int kRowSteps, int kColumnSteps, typename Panel>
DEVICE void MultiplyByPanel(f32 (*sums)[kColumnSteps][4], const u32 (*a)[4], Panel& b, int column,
                            int inner) {
#pragma unroll
  for (int j = 0; j < kColumnSteps; j += 2) {
    u32 fragment[4];
    b.LoadFragment(fragment, column + 8 * j, inner);
#pragma unroll
    for (int i = 0; i < 2 * kRowSteps; ++i) {
      const int half = i % 2;
      if constexpr (kIsHalf<typename Panel::T>) {
        MultiplyMatrices<typename Panel::T>(sums[i / 2][j + half], a[i / 2], fragment[half],
                                            fragment[half + 2]);
      } else {
        MultiplyMatricesTf32(sums[i / 2][j + half], a[i / 2], fragment[half], fragment[half + 2]);
      }
    }
  }
}
