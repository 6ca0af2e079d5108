// The forms in which a caller's kernel is compiled again when its launch does not fit, and what
// rules each one out.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "jit/compile/compiler.h"
#include "jit/foreign/ptx.h"
#include "jit/launch/gate.h"

namespace shapevm::jit {

// No form depends on a launch's extents, so each is compiled once. retile.cuh has their code.
enum class Tiling : uint8_t {
  kAsWritten,
  kSwapY,  // These two trade that axis of the grid with x, which costs the kernel nothing.
  kSwapZ,
  kFolded,  // Any grid, as the gate folds and splits it.
  kSplit,   // That, and each of the caller's blocks as several.
};

// Such a form holds one kernel, which takes a FoldLayout before its own parameters.
inline bool IsFolded(Tiling tiling) { return tiling >= Tiling::kFolded; }

struct FoldLayout {
  Window window;
  uint32_t grid[3];   // The caller's, as is the next. NOLINT(modernize-avoid-c-arrays)
  uint32_t block[3];  // NOLINT(modernize-avoid-c-arrays)
  uint32_t parts;     // How many blocks make up one of the caller's.
  uint32_t threads_per_part;
};

// "with x and y swapped", for messages.
absl::string_view DescribeTiling(Tiling tiling);

// All of the unit's kernels, for kSwapY or kSwapZ.
Unit Swapped(Unit unit, Tiling tiling);

// One of them, for kFolded or kSplit. It will take blocks of up to `signature.max_threads`.
Unit Folded(Unit unit, Tiling tiling, size_t entry, const KernelSignature& signature);

// These say, with kOverLimit, why a form would be wrong. The first judges the kernel as written,
// and the second what has become of it.
absl::Status CheckRetilable(const KernelHabits& as_written, Tiling tiling);
absl::Status CheckRetiled(const KernelHabits& retiled, Tiling tiling);

}  // namespace shapevm::jit
