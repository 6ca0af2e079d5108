// Flash attention's products through mma.sync. A warp has kSlices times 16 queries.
#pragma once

#include "ops/kernels/attention/attention.cuh"

struct WarpCore {
  static constexpr bool kIsAsynchronous = false;

  template <int kSlices, int kFragments, typename Queries, typename Keys>
  static DEVICE void MultiplyKeys(f32 (&scores)[kSlices][kFragments][4], Queries& queries,
                                  Keys& keys) {
    Clear(scores);
#pragma unroll
    for (int depth = 0; depth < Keys::kInner; depth += 16) {
      u32 rows[kSlices][4];
      LoadQueries(rows, queries, depth);
      MultiplyByTile(scores, rows, keys, depth);
    }
  }

  template <int kSlices, int kFragments, int kSteps, typename Values>
  static DEVICE void MultiplyValues(f32 (&accumulator)[kSlices][kFragments][4],
                                    u32 (&probabilities)[kSteps][kSlices][4], Values& values) {
#pragma unroll
    for (int step = 0; step < kSteps; ++step)
      MultiplyByTile(accumulator, probabilities[step], values, 16 * step);
  }

  template <typename Scores, typename Accumulator>
  static DEVICE void Finish(Scores&, Accumulator&) {}

  template <typename Kernel>
  static DEVICE void Begin(const Kernel&) {}

  template <typename Kernel, typename Tile>
  static DEVICE void Fill(const Kernel& kernel, Tile& tile, const OperandOrigin& origin, u32) {
    FillTile<Kernel::kThreads>(kernel, tile, origin);
  }

  template <typename Operand>
  static DEVICE void AwaitTile(u32) {}

  static DEVICE void FenceCpAsync() {}
  static DEVICE void Sync() { SyncBlock(); }
  static DEVICE bool IsSecondWarpgroup() { return false; }

 protected:
  template <int kSlices, int kFragments>
  static DEVICE void Clear(f32 (&sums)[kSlices][kFragments][4]) {
#pragma unroll
    for (int i = 0; i < 4 * kSlices * kFragments; ++i)
      sums[i / 4 / kFragments][i / 4 % kFragments][i % 4] = 0;
  }

  template <int kSlices, typename Queries>
  static DEVICE void LoadQueries(u32 (&rows)[kSlices][4], Queries& queries, int depth) {
#pragma unroll
    for (int i = 0; i < kSlices; ++i)
      queries.template LoadFragment<kLeft>(rows[i], 16 * (kSlices * Warp() + i), depth);
  }

 private:
  // Adds a * all the columns of `b`, over one fragment's inner elements from `inner` on.
  template <int kSlices, int kFragments, typename Tile>
  static DEVICE void MultiplyByTile(f32 (&sums)[kSlices][kFragments][4], const u32 (&a)[kSlices][4],
                                    Tile& b, int inner) {
#pragma unroll
    for (int j = 0; j < kFragments; j += 2) {
      u32 fragment[4];
      b.template LoadFragment<kRight>(fragment, 8 * j, inner);
#pragma unroll
      for (int i = 0; i < 2 * kSlices; ++i)
        MultiplyFragment<typename Tile::T>(sums[i / 2][j + i % 2], a[i / 2], fragment, i % 2);
    }
  }
};

template <typename Kernel>
DEVICE void AttentionMma(const Kernel& kernel, Index block) {
  FlashAttention<Kernel, WarpCore>(kernel, block).Run();
}
