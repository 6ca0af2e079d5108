// Generates matmuls.
#include <numeric>

#include "base/math.h"
#include "ops/kernels/emitter.h"
#include "ops/kernels/matmul/tiling.h"

namespace shapevm {
namespace {

using enum Variable;
using Core = MatmulTiling::Core;

// `letter` is "A" or "B".
void AddOperand(Emitter& emitter, const MatmulTiling& tiling, const std::string& letter,
                Variable outer, const MatmulTiling::Access& access, ExprId value) {
  emitter.Constant("kVector" + letter, access.vector);
  emitter.Flag("kAlongInner" + letter, access.along == kInner);
  Hook hook = LoadHook({kBatch, outer, kInner}, "Operand", access.along, access.vector, value);
  const std::string tag = "Operand" + letter + ", ";
  hook.parameters = tag + hook.parameters;

  // Only halves can lie in shared memory along the outer axis.
  const bool keeps_order = access.along == kInner || IsHalf(emitter.exprs()[value].type);
  const std::optional<PlainVector> plain = emitter.AsPlainVector(hook);
  const bool copies = tiling.core == Core::kMma && keeps_order && plain && plain->bytes >= 4;
  emitter.Flag("kCopies" + letter, copies);
  emitter.AddPointer(letter == "A" ? "a" : "b", Name(emitter.exprs()[value].type),
                     copies ? plain->slot : Pointer::kNull, false);
  if (copies) {
    hook.name = "Locate";
    hook.parameters = tag + "Index& index, bool& present";
    hook.outputs = {{"if (lane == 0) index", plain->index}, {"present", plain->guard}};
  }
  emitter.AddHook(hook);
}

}  // namespace

std::vector<Kernel> Generate(const Job& job, const family::Matmul& matmul) {
  const MatmulTiling tiling = TileMatmul(job, matmul);
  const DType type = job.group.exprs[matmul.a].type;
  const int64_t row_tiles = CeilDiv(matmul.rows, tiling.tile_rows);
  const int64_t column_tiles = CeilDiv(matmul.columns, tiling.tile_columns);
  Emitter emitter = tiling.core == Core::kMma
                        ? Emitter(job, "matmul_mma", "matmul/mma.cuh", "MatmulMma")
                        : Emitter(job, "matmul", "matmul/scalar.cuh", "MatmulScalar");
  emitter.AddSize("rows", matmul.rows);
  emitter.AddSize("columns", matmul.columns);
  emitter.AddSize("inner", matmul.inner);
  emitter.AddSize("row_tiles", row_tiles);
  emitter.AddSize("column_tiles", column_tiles);
  emitter.Type("Operand", Name(type));
  emitter.Type("Sum", Name(ComputeType(type)));
  emitter.Constant("kTileRows", tiling.tile_rows);
  emitter.Constant("kTileColumns", tiling.tile_columns);
  if (tiling.core == Core::kMma) {
    emitter.Constant("kWarpRows", tiling.part_rows);
    emitter.Constant("kWarpColumns", tiling.part_columns);
    emitter.Constant("kStages", tiling.stages);
  } else {
    emitter.Constant("kTileInner", tiling.tile_inner);
    emitter.Constant("kRuns", tiling.part_rows / 4);
  }
  AddOperand(emitter, tiling, "A", kRow, tiling.a, matmul.a);
  AddOperand(emitter, tiling, "B", kColumn, tiling.b, matmul.b);
  emitter.Constant("kStoreVector", tiling.result.vector);
  emitter.Flag("kStoreAlongRows", tiling.result.along == kRow);
  emitter.AddHook(StoreHook({kBatch, kRow, kColumn}, "Sum", tiling.result.along,
                            tiling.result.vector, job.group.stores));
  return {std::move(emitter).Finish(matmul.batches * row_tiles * column_tiles, tiling.threads,
                                    tiling.shared_bytes)};
}

}  // namespace shapevm
