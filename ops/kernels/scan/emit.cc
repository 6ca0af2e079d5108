// Generates scans.
#include "base/math.h"
#include "ops/kernels/scan/tiling.h"

namespace shapevm {

using enum Variable;

std::vector<Kernel> Generate(const Job& job, const family::Scan& scan) {
  const ScanTiling tiling = TileScan(job, scan);
  const Team& team = tiling.team;
  const DType type = job.group.exprs[scan.value].type;
  const Size tiles = CeilDiv(scan.columns, tiling.tile_columns());
  const Size row_blocks = CeilDiv(scan.rows, team.rows_per_block());
  const Size status_count = row_blocks * team.rows_per_block() * tiles;

  // A chain's ticket counter and statuses start from zero in every run.
  std::vector<Kernel> kernels;
  int statuses = Pointer::kNull;
  if (tiles > 1) {
    statuses = job.AddScratch(8 * (1 + status_count * CeilDiv(SizeOf(type), 4)));
    kernels = GenerateClear(job, statuses);
  }

  Emitter emitter(job, "scan", "scan/scan.cuh", "Scan");
  emitter.AddPointer("statuses", "u64", statuses, true);
  emitter.AddSize("rows", scan.rows);
  emitter.AddSize("columns", scan.columns);
  emitter.AddSize("row_blocks", row_blocks);
  emitter.AddSize("tiles", tiles);
  emitter.Cover(status_count);
  team.Declare(emitter);
  emitter.Type("Combiner", CombinerType(scan.combiner, type));
  emitter.Constant("kChunks", tiling.chunks);
  emitter.Constant("kItems", tiling.items);
  emitter.Flag("kExclusive", scan.exclusive);
  emitter.Flag("kChained", tiles > 1);
  emitter.AddHook(LoadHook({kRow, kColumn}, team.along(), team.vector, scan.value));
  emitter.AddHook(StoreHook({kRow, kColumn}, type, team.along(), team.vector, job.group.stores));

  const int64_t totals =
      int64_t{team.row_threads} * team.vector_rows() * (1 + team.threads / kWarpSize);
  const int64_t shared_bytes =
      tiles > 1 || team.size() > kWarpSize ? 8 + RoundUp(totals * SizeOf(type), 8) : 0;
  kernels.push_back(std::move(emitter).Finish(row_blocks * tiles, team.threads, shared_bytes));
  if (tiles > 1) kernels.back().blocks_per_sm = std::min(8, 1024 / team.threads);
  return kernels;
}

}  // namespace shapevm
