// Compiles many kernels ahead of time, the small ones in batches. It needs no driver.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "jit/compile/cubin_store.h"
#include "jit/compile/kernel_table.h"

namespace shapevm::jit {

struct Precompiled {
  int64_t compiled = 0;
  int64_t cache_hits = 0;
  int64_t compiles = 0;                // Calls of NVRTC that succeeded.
  std::vector<absl::Status> failures;  // Each names one kernel, and holds its log.
};

// Called by one thread at a time. An error ends the work.
using BinarySink = std::function<absl::Status(const KernelSource&, const Binary&)>;

// Hands each of `sources`, which differ, to `sink`. Each batch goes to the disk cache as soon as it
// is compiled, so an interrupted run resumes from there. Neighbors share batches, so kernels that
// run together are best listed together. A kernel that fails to compile is no error here.
absl::StatusOr<Precompiled> Precompile(absl::Span<const KernelSource> sources, int architecture,
                                       const KernelTableOptions& options, const BinarySink& sink);

}  // namespace shapevm::jit
