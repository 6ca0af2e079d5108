// Merges a row's sorted runs in pairs, keeping the best of each pair.
#pragma once

#include "ops/kernels/sort/entry.cuh"

// An entry's rank is its place in its own run plus the number that beat it in the other.
template <typename Kernel>
DEVICE void MergeRuns(const Kernel& kernel, Index block) {
  const Index number = block * Kernel::kThreads + Thread();
  if (number >= kernel.rows * kernel.length) return;
  const StageRow<Kernel> row(kernel, Quotient(number, kernel.length));
  const Index at = Modulo(number, kernel.length);
  const Index run = Quotient(at, kernel.run_length);
  const auto entry = row.Read(at);

  const Index other = Min<Index>((run ^ 1) * kernel.run_length, kernel.length);
  Index low = 0;
  Index high = Min<Index>(kernel.run_length, kernel.length - other);
  while (low < high) {
    const Index middle = low + (high - low) / 2;
    if (row.Read(other + middle).Beats(entry)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  const Index rank = at - run * kernel.run_length + low;
  if (rank < kernel.kept) row.Write(run / 2 * kernel.kept + rank, entry);
}
