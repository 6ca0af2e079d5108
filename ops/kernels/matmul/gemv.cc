#include "ops/kernels/matmul/gemv.h"

#include <algorithm>

#include "base/math.h"
#include "ops/fuse/unpacking.h"
#include "ops/kernels/access.h"

namespace shapevm {
namespace {

using enum Variable;

constexpr int kGemvColumns = 16;
constexpr int kMaxScalarRows = 4;  // Of a tile. More take several, which each unpack again.
constexpr int kMaxGemvWarps = 16;

// The elements that fill one widest load of the packed weights.
int GemvVector(const Job& job, const family::Matmul& matmul) {
  const Accesses accesses(job, {matmul.b});
  int vector = 32;
  while (vector > kGemvGranularity &&
         (matmul.inner % vector != 0 || accesses.Reach(kInner, vector) > Slot::kMaxAlignment)) {
    vector /= 2;
  }
  return vector;
}

}  // namespace

std::optional<Kernel> GenerateGemv(const Job& job, const Product& product) {
  const family::Matmul& matmul = product.sizes;
  const DType type = product.b.type;
  if (!product.b.is_computed || !product.b.along_inner || !IsGemv(matmul.rows, matmul.inner)) {
    return std::nullopt;
  }
  const bool on_tensor_cores = IsHalf(type) && BestCore(job, type) != Core::kScalar;
  const int64_t tile_rows = on_tensor_cores
                                ? RoundUp(matmul.rows, 8)
                                : std::min(kMaxScalarRows, PowerOfTwoAbove(matmul.rows));
  const int64_t blocks =
      matmul.batches * CeilDiv(matmul.rows, tile_rows) * CeilDiv(matmul.columns, kGemvColumns);

  // As many warps as fill the GPU, have work, and have room for their sums. The scalar cores need
  // their registers for the rows, so they take one step at a time, with twice the warps.
  const int steps = on_tensor_cores ? 2 : 1;
  const int vector = GemvVector(job, matmul);
  const int turn = steps * 4 * vector;
  const int64_t warp_bytes = tile_rows * kGemvColumns * SizeOf(ComputeType(type));
  const int warps = PowerOfTwoBelow(
      std::min({2 * job.FullLoad() / steps / kWarpSize / blocks, CeilDiv(matmul.inner, turn),
                int64_t{job.Threads(kMaxGemvWarps * kWarpSize)} / kWarpSize,
                job.target.max_shared_bytes / warp_bytes}));

  Emitter emitter(job, "matmul_gemv", "matmul/gemv.cuh", "MatmulGemv");
  product.DeclareTiles(emitter, tile_rows, kGemvColumns, turn);
  emitter.Constant("kVector", vector);
  emitter.Flag("kOnTensorCores", on_tensor_cores);
  emitter.Type("Value", Name(type));
  emitter.Type("Sum", Name(ComputeType(type)));
  for (const Operand* operand : {&product.a, &product.b}) {
    emitter.Struct(operand->name, {});
    emitter.AddHook(operand->Load(kInner, vector));
  }
  AddStores(emitter, job, product.Results(job), 8);

  Kernel kernel = std::move(emitter).Finish(blocks, warps * kWarpSize, warps * warp_bytes);
  kernel.unit = UnitOf(on_tensor_cores ? Core::kMma : Core::kScalar, type);
  kernel.allows_pdl = true;
  return kernel;
}

}  // namespace shapevm
