// Flash attention's products in f32, through mma.sync: as 3xTF32, or on operands rounded to tf32.
#pragma once

#include "ops/kernels/attention/mma.cuh"
#include "ops/kernels/matmul/tf32x3.cuh"

// The tiles stay f32 in shared memory, and each warp splits what it loads.
template <bool kIs3xTf32>
class Tf32Core : public WarpCore {
 public:
  template <int kSlices, int kFragments, typename Queries, typename Keys>
  static DEVICE void MultiplyKeys(f32 (&scores)[kSlices][kFragments][4], Queries& queries,
                                  Keys& keys) {
    constexpr int kSteps = Keys::kInner % (8 * kMaxRun) == 0 ? kMaxRun : 2;
    Clear(scores);
#pragma unroll 1
    for (int depth = 0; depth < Keys::kInner; depth += 8 * kSteps) {
      u32 rows[kSteps][kSlices][4];
#pragma unroll
      for (int step = 0; step < kSteps; ++step) LoadQueries(rows[step], queries, depth + 8 * step);
      AddRun<kSteps>(scores, rows, [&](u32(&to)[4], int key, int step) {
        keys.template LoadFragment<kRight>(to, key, depth + 8 * step);
      });
    }
  }

  // ldmatrix cannot transpose words, but the swizzle keeps these loads in different banks too.
  template <int kSlices, int kFragments, int kAllSteps, typename Values>
  static DEVICE void MultiplyValues(f32 (&accumulator)[kSlices][kFragments][4],
                                    u32 (&probabilities)[kAllSteps][kSlices][4], Values& values) {
    constexpr int kSteps = kAllSteps < kMaxRun ? kAllSteps : kMaxRun;
#pragma unroll
    for (int first = 0; first < kAllSteps; first += kSteps) {
      AddRun<kSteps>(accumulator, &probabilities[first], [&](u32(&to)[4], int column, int step) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const int key = 8 * (first + step) + QuadLane() * 2 + i % 2;
          to[i] = Bitcast<u32>(*values.At(column + i / 2 * 8 + Quad(), key));
        }
      });
    }
  }

 private:
  // The steps that are added up inside the tensor cores, which truncate.
  static constexpr int kMaxRun = 4;

  struct Parts {
    u32 high[4];
    u32 low[4];
  };

  static DEVICE Parts Split(const u32 (&words)[4]) {
    Parts parts;
    SplitIntoTf32(words, parts.high, parts.low);
    return parts;
  }

  // Adds the product of kSteps fragments of a with those of b. load(to, column, step) gives 16
  // columns of b, as SharedTile::LoadFragment does.
  template <int kSteps, int kSlices, int kFragments, typename Load>
  static DEVICE void AddRun(f32 (&sums)[kSlices][kFragments][4], const u32 (*a)[kSlices][4],
                            Load load) {
    Parts left[kSteps][kSlices];
#pragma unroll
    for (int i = 0; i < kSteps * kSlices; ++i)
      left[i / kSlices][i % kSlices] = Split(a[i / kSlices][i % kSlices]);
#pragma unroll
    for (int j = 0; j < kFragments; j += 2) {
      f32 run[2 * kSlices][4] = {};
      f32 correction[2 * kSlices][4] = {};
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        u32 words[4];
        load(words, 8 * j, step);
        const auto [high, low] = Split(words);
#pragma unroll
        for (int i = 0; i < 2 * kSlices; ++i) {
          const Parts& rows = left[step][i / 2];
          const int first = i % 2 * 2;
          MmaSyncTf32(run[i], rows.high, high[first], high[first + 1]);
          if constexpr (!kIs3xTf32) continue;
          MmaSyncTf32(correction[i], rows.low, high[first], high[first + 1]);
          MmaSyncTf32(correction[i], rows.high, low[first], low[first + 1]);
        }
      }
#pragma unroll
      for (int i = 0; i < 8 * kSlices; ++i) {
        const f32 sum = run[i / 4][i % 4];
        sums[i / 8][j + i / 4 % 2][i % 4] +=
            kIs3xTf32 ? Corrected(sum, correction[i / 4][i % 4]) : sum;
      }
    }
  }
};

template <typename Kernel>
DEVICE void AttentionTf32(const Kernel& kernel, Index block) {
  FlashAttention<Kernel, Tf32Core<Kernel::kIs3xTf32>>(kernel, block).Run();
}
