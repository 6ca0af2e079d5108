#include "ops/kernels/matmul/tiling.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <utility>

#include "base/math.h"
#include "ops/kernels/peaks.h"

namespace shapevm {
namespace {

using enum Variable;

struct Candidate {
  int tile_rows;
  int tile_columns;
  int part_rows;
  int part_columns;
  double speed;  // Of a full SM, relative to the best.

  // Stages for mma.sync, and blocks on an SM for the scalar cores. If it is given, the speed is a
  // guess, and only timing can choose the tiling.
  int depth = 0;
};

// Each list ends with one that a single warp runs.
constexpr std::array<Candidate, 5> kScalarCandidates = {{{128, 128, 8, 8, 1.0, 2},
                                                         {128, 128, 8, 8, 1.0},
                                                         {64, 64, 4, 4, 0.6},
                                                         {32, 32, 4, 4, 0.35},
                                                         {16, 32, 4, 4, 0.25}}};
constexpr std::array<Candidate, 13> kMmaCandidates = {{{128, 256, 64, 64, 1.0, 2},
                                                       {256, 128, 64, 64, 1.0, 2},
                                                       {128, 128, 64, 32, 1.0, 3},
                                                       {128, 64, 64, 32, 0.8, 2},
                                                       {64, 128, 32, 64, 0.8, 2},
                                                       {64, 64, 32, 32, 0.6, 3},
                                                       {128, 128, 64, 64, 1.0},
                                                       {192, 128, 48, 64, 0.88},
                                                       {128, 64, 64, 32, 0.8},
                                                       {64, 64, 32, 32, 0.6},
                                                       {64, 64, 16, 32, 0.5},
                                                       {64, 64, 32, 64, 0.4},
                                                       {64, 64, 64, 64, 0.2}}};

// What is left of the speed if an SM has only one block, of fewer threads than these.
constexpr double kLoneBlockSpeed = 0.8;
constexpr int kMinLoneThreads = 256;

constexpr int kMinMmaSharedBytes = 32 << 10;

// The multiply-adds that an SM does in the time of the launch that joins a split's sums.
constexpr double kScalarJoinCost = 4e5;
constexpr double kMmaJoinCost = 6e6;
constexpr int kMaxSplits = 16;

constexpr int64_t kBandRows = 16;  // In tiles: see Rasterized in operand.cuh.
constexpr size_t kMaxTimedTilings = 8;

MatmulTiling TilingOf(Core core, const Candidate& candidate, DType type,
                      const jit::Target& target) {
  MatmulTiling tiling{.core = core,
                      .threads = candidate.tile_rows / candidate.part_rows *
                                 candidate.tile_columns / candidate.part_columns,
                      .tile_rows = candidate.tile_rows,
                      .tile_columns = candidate.tile_columns,
                      .part_rows = candidate.part_rows,
                      .part_columns = candidate.part_columns};
  tiling.only_if_timed = candidate.depth > 0;
  const int64_t lines = candidate.tile_rows + candidate.tile_columns;
  if (core == Core::kScalar) {
    tiling.tile_inner = 16;
    tiling.shared_bytes =
        (lines + 8) * tiling.stages * tiling.tile_inner * SizeOf(ComputeType(type));
    // Two blocks leave a thread 128 registers, in which 8 by 8 sums may spill. Cards with SMs
    // as large as the H100's keep both, since that is what has been measured.
    const bool runs_alone = candidate.part_rows == 8 && target.threads_per_sm < 2048;
    tiling.blocks_per_sm = tiling.only_if_timed ? candidate.depth : runs_alone ? 1 : 2;
    return tiling;
  }
  tiling.threads *= kWarpSize;
  tiling.tile_inner = 128 / SizeOf(type);
  tiling.stages = static_cast<int>(std::clamp<int64_t>(target.max_shared_bytes / (lines * 128), 2,
                                                       lines > 128                        ? 3
                                                       : tiling.threads < kMinLoneThreads ? 4
                                                                                          : 6));
  if (tiling.only_if_timed) tiling.stages = candidate.depth;
  tiling.shared_bytes = lines * 128 * tiling.stages;
  return tiling;
}

// Each tiling that fits, or else the smallest. Times are in an SM's multiply-adds.
std::vector<MatmulTiling> TilingsOf(Core core, const Job& job, const Product& product,
                                    const Workload& workload) {
  const jit::Target& target = job.target;
  const DType type = product.a.type;
  const absl::Span<const Candidate> candidates =
      core == Core::kMma ? absl::MakeSpan(kMmaCandidates) : absl::MakeSpan(kScalarCandidates);
  const double join_cost = core == Core::kMma ? kMmaJoinCost : kScalarJoinCost;
  std::vector<MatmulTiling> tilings;
  for (const Candidate& candidate : candidates) {
    MatmulTiling tiling = TilingOf(core, candidate, type, target);
    // Four warps lack the registers to gather such a tile, so eight come first.
    if (core == Core::kMma && !product.a.strides && candidate.tile_rows == 128 &&
        candidate.tile_columns == 128) {
      tiling.only_if_timed = tiling.threads == 4 * kWarpSize;
    }
    const bool sums_fit = SizeOf(type) < 8 || candidate.part_rows <= 4;
    if (!sums_fit || tiling.threads > job.Threads(1024) ||
        tiling.shared_bytes > target.max_shared_bytes)
      continue;
    const int64_t tiles = tiling.Tiles(workload);
    for (; tiling.splits <= kMaxSplits; ++tiling.splits) {
      const bool is_split = tiling.splits > 1;
      const bool may_split = tiles * tiling.splits <= target.sm_count &&
                             IsMultiple(product.sizes.inner, tiling.splits * 8);
      if (workload.splits ? tiling.splits != workload.splits : is_split && !may_split) continue;
      const int64_t steps = CeilDiv(tiles * tiling.splits, target.sm_count) *
                            CeilDiv(workload.inner / tiling.splits, tiling.tile_inner);
      const bool is_lone = core == Core::kMma && tiles * tiling.splits <= target.sm_count &&
                           tiling.threads < kMinLoneThreads;
      const double step_cost = tiling.tile_rows * tiling.tile_columns * tiling.tile_inner /
                               (candidate.speed * (is_lone ? kLoneBlockSpeed : 1));
      tiling.time = static_cast<double>(steps) * step_cost + (is_split ? join_cost : 0);
      tilings.push_back(tiling);
    }
  }
  if (std::ranges::all_of(tilings, &MatmulTiling::only_if_timed)) {
    tilings = {TilingOf(core, candidates.back(), type, target)};
    tilings[0].splits = workload.splits.value_or(1);
  }
  return tilings;
}

// Blocks that run together share their operands through L2. Where those are too large to stay
// there, each such wave reads its own from memory again. This is the time of those extra reads.
double RereadTime(const jit::Target& target, DType type, const Workload& workload,
                  const MatmulTiling& tiling) {
  const auto bytes_of = [&](int64_t lines) {
    return static_cast<double>(lines) * static_cast<double>(workload.inner) * SizeOf(type);
  };
  const double operand_bytes = bytes_of(workload.rows + workload.columns);
  const Peaks peaks = Peaks::Of(target);
  if (operand_bytes <= static_cast<double>(target.l2_bytes) || peaks.bytes_per_second == 0)
    return 0;

  const int64_t row_tiles = CeilDiv(workload.rows, tiling.tile_rows);
  const int64_t column_tiles = CeilDiv(workload.columns, tiling.tile_columns);
  const int64_t band = std::min({row_tiles, kBandRows, target.sm_count});
  const int64_t width = std::min(column_tiles, target.sm_count / band);
  const int64_t height = std::max(band, target.sm_count / width);
  const double read_bytes = bytes_of(workload.rows * CeilDiv(column_tiles, width) +
                                     workload.columns * CeilDiv(row_tiles, height));
  const double seconds =
      static_cast<double>(workload.batches) * (read_bytes - operand_bytes) / peaks.bytes_per_second;
  return seconds * peaks.FlopsPerSecond(UnitOf(tiling.core, type)) / 2 /
         static_cast<double>(target.sm_count);
}

bool IsBetterChoice(const MatmulTiling& a, const MatmulTiling& b) {
  return std::pair(a.only_if_timed, a.time) < std::pair(b.only_if_timed, b.time);
}

// Split-K orders the sums, so it is settled first, and is the same in every fit. The tiles then
// suit the job's. Both follow the rows, or the columns if only those are open.
class MatmulTiler {
 public:
  MatmulTiler(const Job& job, const Product& product)
      : job_(job), product_(product), sizes_(product.sizes) {
    const auto slowdown = std::bind_front(&MatmulTiler::SplitsSlowdown, this);
    settled_ = WorkloadAt(SizeForSplits(Axis(), slowdown), Typical);
    settled_tilings_ = Tilings(settled_);
    splits_ = std::ranges::min(settled_tilings_, IsBetterChoice).splits;
  }

  // The cost model's choice, and then the other tilings with its split-K, the fastest first.
  std::vector<MatmulTiling> Run() const {
    return Rank(job_.Expected(Axis(), std::bind_front(&MatmulTiler::TilesSlowdown, this)));
  }

 private:
  bool FollowsColumns() const { return sizes_.columns.is_open() && !sizes_.rows.is_open(); }
  Size Axis() const { return FollowsColumns() ? sizes_.columns : sizes_.rows; }

  Workload WorkloadAt(int64_t size, absl::FunctionRef<int64_t(Size)> other) const {
    return {other(sizes_.batches), FollowsColumns() ? other(sizes_.rows) : size,
            FollowsColumns() ? size : other(sizes_.columns), other(sizes_.inner)};
  }

  // Their times leave out the card's rates, so that its clocks never change a result.
  std::vector<MatmulTiling> Tilings(const Workload& workload) const {
    Core core = product_.is_3xtf32 ? Core::kWgmma : BestCore(job_, product_.a.type);
    if (core == Core::kMma && job_.target.max_shared_bytes < kMinMmaSharedBytes)
      core = Core::kScalar;
    return core == Core::kWgmma ? WgmmaTilings(job_, product_, workload)
                                : TilingsOf(core, job_, product_, workload);
  }

  MatmulTiling Best(const Workload& workload) const {
    return std::ranges::min(Tilings(workload), IsBetterChoice);
  }

  double SplitsSlowdown(int64_t chosen_for, int64_t given) const {
    Workload workload = WorkloadAt(given, Typical);
    const double least = Best(workload).time;
    workload.splits = Best(WorkloadAt(chosen_for, Typical)).splits;
    return Best(workload).time / least;
  }

  std::vector<MatmulTiling> Rank(int64_t size) const {
    Workload workload = WorkloadAt(size, [&](Size other) { return Typical(job_.Known(other)); });
    // Only other sizes may need a split whose blocks do not all run at once.
    const bool is_settled = workload == settled_;
    if (!is_settled) workload.splits = splits_;
    std::vector<MatmulTiling> tilings = is_settled ? settled_tilings_ : Tilings(workload);
    std::erase_if(tilings, [&](const MatmulTiling& tiling) { return tiling.splits != splits_; });
    // The model of wgmma is fitted to the only cards that have it, with their memory.
    if (tilings[0].core != Core::kWgmma) {
      for (MatmulTiling& tiling : tilings)
        tiling.time =
            std::max(tiling.time, RereadTime(job_.target, product_.a.type, workload, tiling));
    }
    std::iter_swap(tilings.begin(), std::ranges::min_element(tilings, IsBetterChoice));
    std::ranges::sort(tilings.begin() + 1, tilings.end(), {}, [](const MatmulTiling& tiling) {
      return std::pair(tiling.time, tiling.Id());
    });
    return tilings;
  }

  double TilesSlowdown(int64_t chosen_for, int64_t given) const {
    const std::vector<MatmulTiling> tilings = Rank(given);
    const auto kept = std::ranges::find(tilings, Rank(chosen_for)[0].Id(), &MatmulTiling::Id);
    return kept == tilings.end() ? INFINITY : kept->time / tilings[0].time;
  }

  const Job& job_;
  const Product& product_;
  const family::Matmul& sizes_;
  Workload settled_;  // What split-K is chosen for.
  std::vector<MatmulTiling> settled_tilings_;
  int splits_;
};

}  // namespace

TilingId MatmulTiling::Id() const {
  const int depth = core == Core::kMma ? stages : blocks_per_sm;
  return TilingId{tile_rows} << 48 | TilingId{tile_columns} << 32 | threads << 16 | depth;
}

Product::Product(const Job& job, const family::Matmul& matmul, bool is_3xtf32)
    : sizes(matmul),
      a(job, "A", matmul.a, {kRow, matmul.rows, "rows"}, {kInner, matmul.inner, "inner"}),
      b(job, "B", matmul.b, {kColumn, matmul.columns, "columns"}, {kInner, matmul.inner, "inner"}),
      is_3xtf32(is_3xtf32) {}

void Product::DeclareTiles(Emitter& emitter, int64_t rows, int64_t columns, int64_t inner) const {
  emitter.AddSize("rows", sizes.rows);
  emitter.AddSize("columns", sizes.columns);
  emitter.AddSize("inner", sizes.inner);
  emitter.AddSize("row_tiles", CeilDiv(sizes.rows, rows));
  emitter.AddSize("column_tiles", CeilDiv(sizes.columns, columns));
  emitter.Constant("kTileRows", rows);
  emitter.Constant("kTileColumns", columns);
  emitter.Constant("kTileInner", inner);
}

Stores Product::Results(const Job& job) const {
  const int sums = sizes.sums_per_column;
  return {job.group.stores, ComputeType(a.type), sizes.columns / sums, sums, sums > 1 ? 1 : 0};
}

MatmulTilings TileMatmul(const Job& job, const Product& product) {
  const std::vector<MatmulTiling> ranked = MatmulTiler(job, product).Run();
  const auto tuned = std::ranges::find(ranked, job.fit.tiling, &MatmulTiling::Id);
  MatmulTilings tilings{tuned != ranked.end() ? *tuned : ranked.front()};
  for (const MatmulTiling& tiling : ranked) {
    if (tilings.best.size() < kMaxTimedTilings &&
        std::ranges::count(tilings.best, tiling.Id()) == 0)
      tilings.best.push_back(tiling.Id());
  }
  return tilings;
}

}  // namespace shapevm
