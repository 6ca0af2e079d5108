// Generates row programs.
#include "absl/strings/substitute.h"
#include "base/math.h"
#include "ops/kernels/reduce/tiling.h"

namespace shapevm {
namespace {

using enum Variable;

// The passes that one launch runs over the columns. The last of all is the one that stores.
struct Passes {
  int first;
  int last;
};

HookParameter DeclareTotals(Emitter& emitter, const family::Reduce& program, const Team& team) {
  HookParameter totals{"const Totals&", "totals"};
  Traits fields;
  for (int i = 0; i < program.reductions.size(); ++i) {
    const auto& [combiner, value] = program.reductions[i];
    const DType type = emitter.exprs()[value].type;
    const std::string field = absl::StrCat("of", i);
    emitter.AddGetter(CombinerType(combiner, type), "CombinerOf", PassTag(i), "{}");
    fields.Member(absl::Substitute("$0 $1[$2]; DEVICE $0* Of($3) { return $1; }",
                                   IsArg(combiner) ? "Index" : Name(type), field,
                                   team.vector_rows(), PassTag(i)));
    totals.inputs.push_back({Result(i), {".", field, "[", team.across ? Code::Lane() : 0, "]"}});
  }
  emitter.Struct("Totals", fields);
  return totals;
}

// Returns whether the launch goes over the columns at all.
bool AddHooks(Emitter& emitter, const Job& job, const family::Reduce& program,
              const ReduceTiling& tiling, Passes passes) {
  const Team& team = tiling.team;
  const int reductions = static_cast<int>(program.reductions.size());
  const HookParameter totals = DeclareTotals(emitter, program, team);

  std::vector<Hook> hooks;
  for (int i = passes.first; i <= passes.last && i < reductions; ++i) {
    const ExprId value = program.reductions[i].value;
    hooks.push_back(
        LoadHook({kRow, kColumn}, team.along(), team.vector, value, {{PassTag(i)}, totals}));
  }
  Hook elements{"Store", {kRow, kColumn}, {totals}, team.along(), team.vector};
  if (passes.last == reductions) {
    Hook row{"StoreRow", {kRow}, {totals}, kRow, team.vector_rows()};
    for (const Store& store : job.group.stores) {
      (StoresElements(job.group, store) ? elements : row).stores.push_back(store);
    }
    emitter.AddHook(row);
  }
  emitter.Flag("kStoresElements", !elements.stores.empty());
  if (!elements.stores.empty()) hooks.push_back(std::move(elements));
  const bool has_passes = !hooks.empty();
  if (has_passes && tiling.fetches) {
    hooks.insert(hooks.begin(), FetchConstantsHook(emitter, hooks));
  }
  emitter.Flag("kFetches", has_passes && tiling.fetches);
  emitter.AddPasses(hooks, tiling.resident);
  return has_passes;
}

Kernel Emit(const Job& job, const family::Reduce& program, const ReduceTiling& tiling,
            Passes passes, int partials) {
  const int64_t reductions = std::ssize(program.reductions);
  const Size row_blocks = CeilDiv(program.rows, tiling.team.rows_per_block());
  Emitter emitter(job, "reduce", "reduce/reduce.cuh", "Reduce");
  emitter.AddPointer("partials", "u8", partials, true);
  emitter.AddSize("rows", program.rows);
  emitter.AddSize("columns", program.columns);
  emitter.AddSize("row_blocks", row_blocks);
  emitter.AddSize("parts", tiling.parts);
  emitter.AddSize("part_columns", tiling.part_columns);
  emitter.Cover(tiling.parts * tiling.part_columns);
  emitter.Cover(tiling.parts * reductions * program.rows);
  tiling.team.Declare(emitter);
  emitter.Constant("kRunVectors", tiling.run_vectors);
  emitter.Constant("kChunks", tiling.chunks);
  emitter.Flag("kResident", tiling.resident);
  emitter.Flag("kInCluster", tiling.in_cluster);
  emitter.Constant("kClusterSize", tiling.in_cluster ? tiling.parts : 1);
  emitter.Constant("kReductions", reductions);
  emitter.Constant("kFirstPass", passes.first);
  emitter.Constant("kLastPass", passes.last);
  emitter.Constant("kStateBytes", tiling.state_bytes);
  const int64_t parts = AddHooks(emitter, job, program, tiling, passes) ? tiling.parts : 1;

  Kernel kernel = std::move(emitter).Finish(row_blocks * parts, tiling.team.threads,
                                            tiling.SharedBytes(reductions));
  kernel.waits_itself = true;
  kernel.uses_pdl = !job.NeedsIdleGpu();
  if (tiling.in_cluster) {
    kernel.geometry.cluster = tiling.parts;
    kernel.blocks_per_sm = 1024 / tiling.team.threads;
  }
  return kernel;
}

}  // namespace

std::vector<Kernel> Generate(const Job& job, const family::Reduce& program) {
  const ReduceTiling tiling = TileReduce(job, program);
  const int reductions = static_cast<int>(program.reductions.size());
  if (tiling.parts == 1 || tiling.in_cluster) {
    return {Emit(job, program, tiling, {0, reductions}, Pointer::kNull)};
  }
  const int partials =
      job.AddScratch(reductions * tiling.parts * program.rows * tiling.state_bytes);
  std::vector<Kernel> kernels;
  for (int pass = 0; pass <= reductions; ++pass) {
    kernels.push_back(Emit(job, program, tiling, {pass, pass}, partials));
  }
  return kernels;
}

}  // namespace shapevm
