// Fits wgmma's tiles into an SM, and ranks them by a model of their time.
#include <algorithm>
#include <array>
#include <cmath>

#include "base/math.h"
#include "ops/kernels/matmul/tiling.h"

namespace shapevm {
namespace {

constexpr std::array kTileRows = {64, 128, 192};
constexpr std::array kTileColumns = {32, 64, 128, 192, 256};
constexpr std::array kSplits = {1, 2, 4, 8};
constexpr int kMaxStages = 8;

constexpr int kReservedSharedBytes = 1024;  // By the driver, for each block.
constexpr int kBarrierBytes = 1024;         // With their padding.
constexpr int kPartialBytes = 1024;         // See wgmma.cuh.

// What a consumer needs beside its accumulator and its fetches.
constexpr int kWorkingRegisters = 40;
constexpr int kRowRegisters = 16;  // More, if a step's rows pass through them.

// The model, in cycles of an SM. It is fitted to what each tiling adds to the time of whole
// transformers and convolutional networks on an H100. A step has one line for each row and column.
constexpr double kSumsPerCycle = 32;       // Over one step.
constexpr double kLineCycles = 1.2;        // From L2.
constexpr double kSharedLineCycles = 1.2;  // More, if all SMs load at once.
constexpr double kGatheredLineCycles = 2.9;
constexpr double kUnpackedLineCycles = 9;
constexpr double kGatherCycles = 290;  // The least that one block's gathered step takes.
constexpr double kLoadLatency = 1330;  // Which the stages overlap.
constexpr double kInstructionsPerCycle = 256;
constexpr double kJoinCycles = 250;  // For each block on an SM, and once more.
constexpr double kJoinedSumsPerCycle = 5;
constexpr double kSecondWaveFactor = 1.5;  // Where clusters must wait for others to end.

// A step of 3xTF32 takes its three products, and the splitting of its rows.
constexpr double kSplitRowCycles = 4.5;
constexpr double kSplitLatency = 550;     // The least for one block's step.
constexpr double kSplitColumnCycles = 9;  // What a column adds to that.

class HopperTiler {
 public:
  HopperTiler(const Job& job, const Product& product, const Workload& workload)
      : target_(job.target), product_(product), sizes_(workload) {
    std::vector<ExprId> roots;
    const ExprPool& exprs = job.group.exprs;
    roots.reserve(job.group.stores.size());
    for (const Store& store : job.group.stores) roots.push_back(store.value);
    for (const ExprId id : exprs.Reach(roots)) {
      const Expr& expr = exprs[id];
      if (expr.UsesResults()) {
        epilogue_instructions_ += IsTranscendental(expr) ? 12 : 1;
        has_slow_epilogue_ |= IsTranscendental(expr);
      }
      if (expr.kind != Expr::Kind::kLoad || !expr.Uses(Variable::kColumn)) continue;
      pair_registers_ += SizeOf(expr.type) * (expr.Uses(Variable::kRow) ? 4 : 2);
    }
  }

  std::vector<MatmulTiling> Run() const {
    std::vector<MatmulTiling> tilings;
    for (const int rows : kTileRows) {
      for (const int columns : kTileColumns) {
        for (const int splits : kSplits) {
          for (const int blocks_per_sm : {2, 1}) {
            if (const auto tiling = Try(rows, columns, splits, blocks_per_sm))
              tilings.emplace_back(*tiling).time = Cycles(*tiling);
          }
        }
      }
    }
    return tilings;
  }

 private:
  static bool IsTranscendental(const Expr& expr) {
    return expr.kind == Expr::Kind::kScalar && expr.op >= ScalarOp::kDiv &&
           expr.op <= ScalarOp::kErf;
  }

  // What one line costs the producer.
  static double ProducerCycles(const Operand& operand) {
    if (operand.MayUseTma()) return 0;
    return operand.is_computed ? kUnpackedLineCycles : kGatheredLineCycles;
  }

  // TMA needs lines that start at multiples of 16 bytes.
  bool Gathers() const {
    return !product_.a.MayUseTma() || !product_.b.MayUseTma() ||
           (product_.is_3xtf32 && !IsMultiple(product_.sizes.inner, 4));
  }
  int64_t Steps(const MatmulTiling& tiling) const {
    return CeilDiv(sizes_.inner, tiling.tile_inner);
  }

  std::optional<MatmulTiling> Try(int rows, int columns, int splits, int blocks_per_sm) const {
    MatmulTiling tiling{.core = Core::kWgmma,
                        .threads = (rows / 64 + 1) * kWarpgroupSize,
                        .tile_rows = rows,
                        .tile_columns = columns,
                        .tile_inner = 128 / SizeOf(product_.a.type),
                        .blocks_per_sm = blocks_per_sm,
                        .splits = splits};
    if (!Product::IsKMajor(product_.b) && columns % 64 != 0) return std::nullopt;
    if (sizes_.splits ? splits != sizes_.splits : !MaySplit(tiling)) return std::nullopt;
    return FitRegisters(tiling) && FitShared(tiling) ? std::optional(tiling) : std::nullopt;
  }

  // Each split needs a step. All clusters should run at once.
  bool MaySplit(const MatmulTiling& tiling) const {
    if (tiling.splits == 1) return true;
    const int64_t steps = CeilDiv(product_.sizes.inner.bounds().low, tiling.tile_inner);
    return tiling.splits <= std::min({steps, target_.max_grid[0], target_.max_cluster}) &&
           RunsAtOnce(tiling);
  }

  bool RunsAtOnce(const MatmulTiling& tiling) const {
    return tiling.Tiles(sizes_) * tiling.splits <=
           UsableSms(target_, tiling.splits) * tiling.blocks_per_sm;
  }

  // The consumers of 3xTF32's largest tiles leave the producer fewer.
  int ProducerRegisters(int consumers, int columns) const {
    const bool is_tight = product_.is_3xtf32 && consumers * columns >= 192;
    if (!Gathers()) return is_tight && columns > 64 ? 24 : 32;
    return is_tight ? 56 : 40 + 16 * consumers;
  }

  bool FitRegisters(MatmulTiling& tiling) const {
    const int consumers = tiling.tile_rows / 64;
    const int pairs = tiling.tile_columns / 32;
    const int even = static_cast<int>(std::min<int64_t>(
                         255, target_.registers_per_sm / (tiling.threads * tiling.blocks_per_sm))) /
                     8 * 8;
    const int sums = tiling.tile_columns / 2;
    const int least = sums + kWorkingRegisters + (product_.RoundsRowsLate() ? kRowRegisters : 0);
    const int producer = ProducerRegisters(consumers, tiling.tile_columns);
    if (even < std::max(producer, least - 14)) return false;

    // Three sums and the rows' two parts, whose registers the epilogue then takes over. The widest
    // tile just fits, with fewer to work in.
    const int least_in_loop =
        product_.is_3xtf32 ? 3 * sums + 2 * kRowRegisters + (sums < 64 ? 24 : 16) : 0;
    int available = even;
    if (even < std::max(least + pairs * pair_registers_, least_in_loop) && even > producer) {
      available = std::min(248, (even * (consumers + 1) - producer) / consumers / 8 * 8);
      tiling.producer_registers = producer;
      tiling.consumer_registers = available;
    }
    const int pairs_ahead = std::min(pairs, (available - least) / std::max(1, pair_registers_));
    tiling.segments_ahead = 2 * std::max(1, pairs_ahead);
    return available >= std::max(least + std::min(pair_registers_, 16) - 8, least_in_loop);
  }

  bool FitShared(MatmulTiling& tiling) const {
    const int64_t stage_bytes =
        int64_t{128} * (tiling.tile_rows + (product_.is_3xtf32 ? 2 : 1) * tiling.tile_columns);
    const int64_t partials =
        tiling.splits > 1 ? tiling.tile_rows / 16 * tiling.tile_columns / 16 : 1;
    const int64_t fixed = kBarrierBytes + partials * kPartialBytes;
    const int64_t room =
        std::min(target_.max_shared_bytes,
                 target_.shared_bytes_per_sm / tiling.blocks_per_sm - kReservedSharedBytes) -
        fixed;
    const int64_t steps = CeilDiv(Steps(tiling), tiling.splits) *
                          CeilDiv(tiling.Tiles(sizes_), target_.sm_count * tiling.blocks_per_sm);
    const int64_t wanted = std::clamp<int64_t>(steps, 2, kMaxStages);
    tiling.stages = static_cast<int>(std::min(wanted, room / stage_bytes));
    tiling.shared_bytes = fixed + tiling.stages * stage_bytes;
    return tiling.stages >= std::min<int64_t>(wanted, 3);
  }

  double Cycles(const MatmulTiling& tiling) const {
    const double sums = tiling.tile_rows * tiling.tile_columns;
    const double lines = tiling.tile_rows + tiling.tile_columns;
    const double producing = tiling.tile_rows * ProducerCycles(product_.a) +
                             tiling.tile_columns * ProducerCycles(product_.b);
    const auto steps = static_cast<double>(CeilDiv(Steps(tiling), tiling.splits));
    const double blocks_per_sm = static_cast<double>(tiling.Tiles(sizes_) * tiling.splits) /
                                 static_cast<double>(target_.sm_count);
    const double turns = std::ceil(blocks_per_sm);

    // Either an SM is busy throughout, or each of its blocks waits for its own loads and stores.
    double step = std::max({sums / kSumsPerCycle, lines * kLineCycles, producing});
    double latency = std::max(kLoadLatency / tiling.stages, Gathers() ? kGatherCycles : 0);
    if (product_.is_3xtf32) {
      step = std::max(step, 3 * sums / kSumsPerCycle + tiling.tile_rows * kSplitRowCycles);
      latency = std::max(latency, kSplitLatency + tiling.tile_columns * kSplitColumnCycles);
    }
    // Over many tiles it shows that one warpgroup alone cannot hide an activation's latency.
    const double pace = turns > 2 && tiling.tile_rows == 64 && has_slow_epilogue_ ? 0.5 : 1;
    const double instructions =
        1 + static_cast<double>(epilogue_instructions_) / product_.sizes.sums_per_column;
    const double store = sums * instructions / (pace * kInstructionsPerCycle) / tiling.splits;
    const double block = steps * std::max(step, latency) + store;
    const double own =
        std::max(turns * steps * step, std::ceil(turns / tiling.blocks_per_sm) * block);

    const double join = tiling.splits > 1
                            ? kJoinCycles * (tiling.blocks_per_sm + 1) + sums / kJoinedSumsPerCycle
                            : 0;
    const double waves = tiling.splits > 1 && !RunsAtOnce(tiling) ? kSecondWaveFactor : 1;
    return (own + join) * waves + blocks_per_sm * steps * lines * kSharedLineCycles;
  }

  const jit::Target& target_;
  const Product& product_;
  const Workload& sizes_;
  int epilogue_instructions_ = 0;  // For one result.
  bool has_slow_epilogue_ = false;
  int pair_registers_ = 0;  // What the epilogue fetches for two segments.
};

}  // namespace

std::vector<MatmulTiling> WgmmaTilings(const Job& job, const Product& product,
                                       const Workload& workload) {
  return HopperTiler(job, product, workload).Run();
}

}  // namespace shapevm
