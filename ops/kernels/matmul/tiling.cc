#include "ops/kernels/matmul/tiling.h"

#include <algorithm>
#include <array>
#include <limits>

#include "base/math.h"
#include "ops/kernels/access.h"

namespace shapevm {
namespace {

using Core = MatmulTiling::Core;
using enum Variable;

struct Candidate {
  int tile_rows;
  int tile_columns;
  int part_rows;
  int part_columns;
  double speed;  // Of a full SM, relative to the best.
};

// Each list ends with one that a single warp runs.
constexpr std::array<Candidate, 4> kScalarCandidates = {
    {{128, 128, 8, 8, 1.0}, {64, 64, 4, 4, 0.6}, {32, 32, 4, 4, 0.35}, {16, 32, 4, 4, 0.25}}};
constexpr std::array<Candidate, 5> kMmaCandidates = {{{128, 128, 64, 64, 1.0},
                                                      {128, 64, 64, 32, 0.8},
                                                      {64, 64, 32, 32, 0.6},
                                                      {64, 64, 32, 64, 0.4},
                                                      {64, 64, 64, 64, 0.2}}};

MatmulTiling::Access ChooseAccess(const Accesses& accesses, Variable preferred,
                                  int64_t preferred_size, Variable other, int64_t other_size) {
  if (other_size > 1 && (preferred_size == 1 || accesses.Cost(other) < accesses.Cost(preferred))) {
    return {other, accesses.VectorWidth(other, other_size)};
  }
  return {preferred, accesses.VectorWidth(preferred, preferred_size)};
}

void Fit(MatmulTiling& tiling, const Candidate& candidate, DType type, const jit::Target& target) {
  tiling.tile_rows = candidate.tile_rows;
  tiling.tile_columns = candidate.tile_columns;
  tiling.part_rows = candidate.part_rows;
  tiling.part_columns = candidate.part_columns;
  const int parts =
      candidate.tile_rows / candidate.part_rows * candidate.tile_columns / candidate.part_columns;
  const int64_t lines = candidate.tile_rows + candidate.tile_columns;
  if (tiling.core == Core::kScalar) {
    tiling.threads = parts;
    tiling.tile_inner = 16;
    tiling.shared_bytes =
        (lines + 8) * tiling.stages * tiling.tile_inner * SizeOf(ComputeType(type));
    return;
  }
  tiling.threads = parts * kWarpSize;
  tiling.tile_inner = 128 / SizeOf(type);
  tiling.stages =
      static_cast<int>(std::clamp<int64_t>(target.max_shared_bytes / (lines * 128), 2, 3));
  tiling.shared_bytes = lines * 128 * tiling.stages;
}

}  // namespace

MatmulTiling TileMatmul(const Job& job, const family::Matmul& matmul) {
  const jit::Target& target = job.target;
  const DType type = job.group.exprs[matmul.a].type;
  MatmulTiling tiling{
      .a = ChooseAccess(Accesses(job, {matmul.a}), kInner, matmul.inner, kRow, matmul.rows),
      .b = ChooseAccess(Accesses(job, {matmul.b}), kInner, matmul.inner, kColumn, matmul.columns),
      .result = ChooseAccess(Accesses(job, {}, job.group.stores), kColumn, matmul.columns, kRow,
                             matmul.rows)};

  const bool has_tensor_cores =
      type == DType::kF16 || (type == DType::kBF16 && target.architecture >= 80);
  tiling.core = has_tensor_cores && target.max_shared_bytes >= 32768 ? Core::kMma : Core::kScalar;
  if (tiling.core == Core::kScalar) tiling.result.vector = std::min(tiling.result.vector, 4);

  const absl::Span<const Candidate> candidates = tiling.core == Core::kMma
                                                     ? absl::MakeSpan(kMmaCandidates)
                                                     : absl::MakeSpan(kScalarCandidates);
  const Candidate* best = &candidates.back();
  double best_time = std::numeric_limits<double>::infinity();
  for (const Candidate& candidate : candidates) {
    Fit(tiling, candidate, type, target);
    if (tiling.threads > job.Threads(1024) || tiling.shared_bytes > target.max_shared_bytes)
      continue;
    if (SizeOf(type) == 8 && candidate.part_rows > 4)
      continue;  // The sums would not fit in registers.
    const int64_t tiles = matmul.batches * CeilDiv(matmul.rows, candidate.tile_rows) *
                          CeilDiv(matmul.columns, candidate.tile_columns);
    const double time = static_cast<double>(CeilDiv(tiles, target.sm_count)) * candidate.tile_rows *
                        candidate.tile_columns / candidate.speed;
    if (time >= best_time) continue;
    best_time = time;
    best = &candidate;
  }
  Fit(tiling, *best, type, target);
  return tiling;
}

}  // namespace shapevm
