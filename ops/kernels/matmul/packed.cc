#include "ops/kernels/matmul/packed.h"

#include <algorithm>
#include <array>

#include "base/math.h"
#include "ops/fuse/unpacking.h"
#include "ops/kernels/matmul/transform.h"
#include "ops/kernels/matmul/weights.h"
#include "ops/kernels/matmul/wgmma_instruction.h"

namespace shapevm {
namespace {

using enum Variable;

constexpr int kPackedThreads = 2 * kWarpgroupSize;
constexpr int kPackedColumns = 128;
constexpr std::array kPackedRows = {32, 64, 128, 192, 256};
constexpr int kMaxSmallRows = 64;          // Of a tile that leaves its SM room for a second block.
constexpr int kMaxPackedStages = 4;        // More would leave the weights' loads too little L1.
constexpr int kPackedBarrierBytes = 1024;  // With their padding.

// The model, in cycles of an SM.
constexpr double kProductsPerCycle = 2048;
constexpr double kWeightsPerCycle = 10;  // Of a block, which waits for its own loads.
constexpr double kStartCycles = 2500;
constexpr double kStoredSumsPerCycle = 8;

struct PackedTiling {
  int tile_rows;
  int splits;

  int blocks_per_sm() const { return tile_rows <= kMaxSmallRows ? 2 : 1; }
};

double Cycles(const jit::Target& target, const Workload& sizes, const PackedTiling& tiling) {
  const int64_t blocks = sizes.batches * CeilDiv(sizes.rows, tiling.tile_rows) *
                         CeilDiv(sizes.columns, kPackedColumns) * tiling.splits;
  const int64_t sms = UsableSms(target, tiling.splits);
  const auto weights = static_cast<double>(kPackedColumns * CeilDiv(sizes.inner, tiling.splits));
  const double products = weights * tiling.tile_rows / kProductsPerCycle;
  const double block = std::max(products, weights / kWeightsPerCycle) + kStartCycles +
                       tiling.tile_rows * kPackedColumns / kStoredSumsPerCycle;
  return std::max(static_cast<double>(CeilDiv(blocks, sms)) * products,
                  static_cast<double>(CeilDiv(blocks, sms * tiling.blocks_per_sm())) * block);
}

PackedTiling Fastest(const jit::Target& target, const Workload& sizes, int64_t max_splits) {
  std::vector<PackedTiling> tilings;
  for (int splits = sizes.splits.value_or(1); splits <= sizes.splits.value_or(max_splits);
       splits *= 2) {
    for (const int rows : kPackedRows) tilings.push_back({rows, splits});
  }
  return std::ranges::min(
      tilings, {}, [&](const PackedTiling& tiling) { return Cycles(target, sizes, tiling); });
}

// Split-K orders the sums, so it is the same in every fit. The tiles then suit the job's.
PackedTiling Tile(const Job& job, const family::Matmul& matmul, int step) {
  const jit::Target& target = job.target;
  const int64_t max_splits = std::max<int64_t>(
      1, std::min({target.max_cluster, target.max_grid[0], matmul.inner.bounds().low / step}));
  const auto sizes = [&](int64_t rows, std::optional<int> splits = {}) {
    return Workload{Typical(matmul.batches), rows, Typical(matmul.columns), Typical(matmul.inner),
                    splits};
  };
  const auto fastest = [&](int64_t rows, std::optional<int> splits = {}) {
    return Fastest(target, sizes(rows, splits), max_splits);
  };
  const auto cycles = [&](int64_t rows, const PackedTiling& tiling) {
    return Cycles(target, sizes(rows), tiling);
  };

  const auto splits_slowdown = [&](int64_t chosen_for, int64_t given) {
    return cycles(given, fastest(given, fastest(chosen_for).splits)) /
           cycles(given, fastest(given));
  };
  const int splits = fastest(SizeForSplits(matmul.rows, splits_slowdown)).splits;
  const auto tiles_slowdown = [&](int64_t chosen_for, int64_t given) {
    return cycles(given, fastest(chosen_for, splits)) / cycles(given, fastest(given, splits));
  };
  return fastest(job.Expected(matmul.rows, tiles_slowdown), splits);
}

// wgmma gives the threads of a quad two inner elements each in turn. Makes those of the rows the
// ones that each thread has in its vector of weights.
void ReorderRows(Group& group, int vector) {
  auto& matmul = std::get<family::Matmul>(group.operation);
  ExprPool& exprs = group.exprs;
  const ExprIds at = exprs.Unflatten(exprs.Coordinate(kInner, matmul.inner),
                                     {matmul.inner / (4 * vector), vector / 2, 4, 2});
  matmul.a = exprs.Substitute(matmul.a, {{kInner, exprs.Dot(at, {4 * vector, 2, vector, 1})}});
}

Kernel Emit(const Job& job, int vector) {
  const Product product(job, std::get<family::Matmul>(job.group.operation));
  const family::Matmul& matmul = product.sizes;
  const DType type = product.b.type;
  const int step = 4 * vector;
  const PackedTiling tiling = Tile(job, matmul, step);
  const SharedSums sums = {kPackedThreads, 1, tiling.tile_rows, kPackedColumns, tiling.splits};
  const int64_t stage_bytes = int64_t{tiling.tile_rows} * step * SizeOf(type);
  const int64_t stages = std::min<int64_t>(
      kMaxPackedStages, (job.target.max_shared_bytes - kPackedBarrierBytes) / stage_bytes);

  Emitter emitter(job, "matmul_packed", "matmul/packed.cuh", "MatmulPacked");
  product.DeclareTiles(emitter, tiling.tile_rows, kPackedColumns, step);
  emitter.AddSize("steps", matmul.inner / step);
  emitter.Constant("kStages", stages);
  using enum WgmmaInstruction::Source;
  emitter.Member(
      WgmmaInstruction{"Multiply", type, tiling.tile_rows, kRegisters, kKMajor}.ToString());
  AddOperand(emitter, product.a, {.core = Core::kWgmma, .tma_box_lines = tiling.tile_rows});
  AddWeights(emitter, product, vector);
  AddSharedSums(emitter, product, sums);

  const Size tiles = matmul.batches * CeilDiv(matmul.rows, tiling.tile_rows) *
                     CeilDiv(matmul.columns, kPackedColumns);
  const int64_t bytes =
      RoundUp(std::max(stages * stage_bytes, sums.Bytes(type)), kPackedBarrierBytes);
  Kernel kernel =
      std::move(emitter).Finish(tiles * tiling.splits, kPackedThreads, bytes + kPackedBarrierBytes);
  kernel.geometry.cluster = tiling.splits;
  kernel.blocks_per_sm = tiling.blocks_per_sm();
  kernel.unit = Unit::kHalf;
  kernel.waits_itself = true;
  return kernel;
}

// A GEMV unpacks the weights again for each tile of rows. But it needs no copy of the rows, and for
// small products that launch counts for more.
bool OutrunsGemv(const family::Matmul& matmul) {
  const bool is_large = Typical(matmul.columns) * Typical(matmul.inner) >= 1 << 24;
  return is_large ? !IsAtMost(matmul.rows, kMaxGemvRows) : Typical(matmul.rows) > kMaxGemvRows;
}

}  // namespace

std::vector<Kernel> GeneratePacked(const Job& job, const Product& product) {
  const family::Matmul& matmul = product.sizes;
  if (!IsHalf(product.b.type) || !HasWgmma(job) || matmul.chain_stride > 0 || !OutrunsGemv(matmul))
    return {};

  // A step of the rows is whole lines of a SharedTile.
  int vector = WeightVector(job, matmul);
  while (!IsMultiple(matmul.inner, 4 * vector) && vector > 1) vector /= 2;
  if (4 * vector * SizeOf(product.b.type) < 128) return {};

  Group reordered = job.group;
  ReorderRows(reordered, vector);
  const Size batches = job.group.exprs[matmul.a].Uses(kBatch) ? matmul.batches : Size(1);
  const Group copy = CopyAlongInner(
      job, {&family::Matmul::a, kRow, {batches, matmul.rows, matmul.inner}}, reordered);
  std::vector<Kernel> kernels = Generate(job.For(copy));
  kernels.push_back(Emit(job.For(reordered), vector));
  return kernels;
}

}  // namespace shapevm
