#include "ops/kernels/matmul/gemv.h"

#include <algorithm>
#include <utility>

#include "base/math.h"
#include "ops/fuse/unpacking.h"
#include "ops/kernels/matmul/transform.h"
#include "ops/kernels/matmul/weights.h"

namespace shapevm {
namespace {

using enum Variable;

// Of a tile. More take several, which each unpack the weights again.
constexpr int kMaxScalarRows = 4;
constexpr int kMaxTensorRows = 64;

constexpr int kMaxWarps = 16;
constexpr int kMinInnerWarps = 8;
constexpr int kMinLongInner = 4096;
constexpr int kWarpsPerSm = 32;  // With fewer, loads do not fill the bandwidth.
constexpr int kMaxStageBytes = 34 << 10;
constexpr int kMaxStageBytesOfThread = 272;
constexpr int kFixedBytes = 144;    // Of shared memory, for a norm's sums and a chain's ticket.
constexpr int kCounterBytes = 128;  // Of a chain: each has its own cache line.
constexpr int kMaxNormChunks = 4;   // Vectors of the row that each thread holds.

// Of plain weights, and for each of a thread's columns.
constexpr int kHalfVector = 16;  // A quad then loads 128 bytes in a row.
constexpr int kMaxWeightsInFlight = 64;

// From so many rows on, their own traffic counts: they are shared by wider warps and blocks.
constexpr int kMinTallRows = 9;

bool UsesTensorCores(const Job& job, DType type) {
  return IsHalf(type) && BestCore(job, type) != Core::kScalar;
}

struct GemvTiling {
  DType type;
  bool on_tensor_cores;
  int vector;
  int tile_rows;
  int slices = 1;
  int column_warps = 1;
  int inner_warps = 1;
  int steps = 1;
  int splits = 1;
  int whole_span = 0;  // If the rows stay in shared memory throughout.

  int step() const { return 4 * vector; }
  int turn() const { return inner_warps * steps * step(); }
  int span() const { return whole_span > 0 ? whole_span : turn(); }
  int stages() const { return whole_span > 0 ? 1 : 2; }
  int row_vector() const { return Slot::kMaxAlignment / SizeOf(type); }
  int warps() const { return column_warps * inner_warps; }
  int threads() const { return warps() * kWarpSize; }
  int tile_columns() const { return column_warps * slices * kSliceColumns; }
  SharedSums sums() const { return {threads(), inner_warps, tile_rows, tile_columns(), splits}; }

  // Whether two blocks should share an SM, which the registers that ptxas takes may prevent. One
  // then unpacks while the other waits. With more rows than these, they would spill.
  bool RunsInPairs() const {
    if (slices > 1) return tile_rows <= 32;
    const bool is_widest = column_warps > 1 && warps() == kMaxWarps;
    return on_tensor_cores && is_widest && tile_rows > 1 && tile_rows < kMinTallRows;
  }

  int64_t StageBytes() const { return tile_rows * (int64_t{span()} * SizeOf(type) | 64); }
  int64_t SharedBytes() const {
    return std::max(stages() * StageBytes(), sums().Bytes(type)) + kFixedBytes;
  }
  Size Tiles(const family::Matmul& sizes) const {
    return sizes.batches * CeilDiv(sizes.rows, tile_rows) * CeilDiv(sizes.columns, tile_columns());
  }
};

class GemvTiler {
 public:
  GemvTiler(const Job& job, const Product& product)
      : job_(job),
        matmul_(product.sizes),
        is_packed_(product.b.is_computed),
        max_warps_(job.Threads(kMaxWarps * kWarpSize) / kWarpSize) {
    const DType type = product.b.type;
    tiling_ = {type, UsesTensorCores(job, type), WeightVector(job, matmul_)};
  }

  // The warps and the splits order the sums, so they are chosen for the typical sizes.
  GemvTiling Run() {
    SetRows(Typical(matmul_.rows));
    const bool is_chain = matmul_.chain_stride > 0;
    const bool is_tall = !is_chain && tiling_.tile_rows >= kMinTallRows && !IsSmall();
    is_chain ? SpreadChain() : is_tall ? SpreadTall() : SpreadShort();
    const int steps = tiling_.steps;
    Shrink({&tiling_.steps, &tiling_.inner_warps, &tiling_.column_warps});
    if (is_tall) Split();

    if (!is_chain) SetRows(job_.Known(matmul_.rows).bounds().high);
    const int rows = tiling_.tile_rows;
    StageRows(rows, steps, /*may_be_whole=*/!is_tall);
    if (!is_chain && !is_tall && AreRowsCostly()) {
      Widen();
      StageRows(rows, steps, /*may_be_whole=*/true);
    }
    return tiling_;
  }

 private:
  int64_t AllSteps() const { return CeilDiv(Typical(matmul_.inner), tiling_.step()); }

  void SetRows(int64_t rows) {
    const int64_t most = tiling_.on_tensor_cores ? kMaxTensorRows : kMaxScalarRows;
    const int64_t even = CeilDiv(rows, CeilDiv(rows, most));
    tiling_.tile_rows = even < 8 ? PowerOfTwoAbove(even) : static_cast<int>(RoundUp(even, 8));
  }

  // With as many of these rows and steps as fit.
  void StageRows(int rows, int steps, bool may_be_whole) {
    tiling_.tile_rows = rows;
    tiling_.steps = steps;
    const int64_t span = AllSteps() * tiling_.step();
    if (may_be_whole && !matmul_.inner.is_open() && span <= kMaxStageBytes) {
      tiling_.whole_span = static_cast<int>(span);
      if (!Fits()) tiling_.whole_span = 0;
    }
    Shrink({&tiling_.steps});
  }

  // Each block has its own copy of the rows. If the copies take over half of the shared memory,
  // the blocks need another wave, or keep those of the next kernel from starting early.
  bool AreRowsCostly() const {
    const int64_t sms = job_.target.sm_count;
    const int64_t running = std::min(Tiles(), sms * (kWarpsPerSm / tiling_.warps()));
    return tiling_.on_tensor_cores && tiling_.tile_rows > 1 &&
           2 * running * tiling_.SharedBytes() > sms * job_.target.shared_bytes_per_sm;
  }

  // Gives a block as many columns as it has warps for, while most SMs still get a block.
  void Widen() {
    while (2 * tiling_.warps() <= max_warps_ && 2 * Tiles() > 3 * job_.target.sm_count)
      tiling_.column_warps *= 2;
  }

  // Halves each of these in turn, and then lowers the tile, until the tiling fits.
  void Shrink(std::initializer_list<int*> factors) {
    for (int* factor : factors) {
      while (*factor > 1 && !Fits()) *factor /= 2;
    }
    while (tiling_.tile_rows > 1 && !Fits())
      tiling_.tile_rows -= tiling_.tile_rows > 8 ? 8 : tiling_.tile_rows / 2;
  }

  // Those that can run together.
  int64_t Tiles() const {
    const int64_t batches =
        matmul_.chain_stride > 0 ? matmul_.chain_stride : Typical(matmul_.batches);
    return batches * CeilDiv(Typical(matmul_.rows), tiling_.tile_rows) *
           CeilDiv(Typical(matmul_.columns), tiling_.tile_columns());
  }

  // Whether each block's rows are so few bytes that only latency counts.
  bool IsSmall() const {
    return tiling_.tile_rows <= 16 && Tiles() <= 2 * job_.target.sm_count &&
           tiling_.tile_rows * AllSteps() * tiling_.step() * SizeOf(tiling_.type) <= kMaxStageBytes;
  }

  bool Fits() const {
    return tiling_.SharedBytes() <= job_.target.max_shared_bytes &&
           tiling_.StageBytes() <=
               std::min(kMaxStageBytes, kMaxStageBytesOfThread * tiling_.threads());
  }

  // The fewest warps that share a tile's inner axis, and the most steps that each has under way.
  // Steps take registers, and so leave an SM with fewer blocks.
  std::pair<int64_t, int> Depth() const {
    const int64_t sms = job_.target.sm_count;
    if (!is_packed_) {
      const bool is_large = Typical(matmul_.inner) >= kMinLongInner && 2 * Tiles() > 3 * sms;
      if (is_large) return {kMaxWarps, 2};
      return {kMinInnerWarps, kMaxWeightsInFlight / tiling_.vector};
    }
    if (tiling_.on_tensor_cores && Tiles() <= sms) return {kMinInnerWarps, 4};
    // A chosen expert's weights cannot load early, so many blocks must hide their latency.
    if (!HasConstantWeights(job_, matmul_)) return {kMinInnerWarps, 1};
    const bool fits_one_wave = Tiles() * kMinInnerWarps / 2 <= kWarpsPerSm * sms;
    return {fits_one_wave ? kMinInnerWarps / 2 : kMinInnerWarps, 2};
  }

  // As many warps as keep memory busy.
  void SpreadShort() {
    const int64_t sms = job_.target.sm_count;
    tiling_.column_warps = std::min({2, max_warps_, PowerOfTwoBelow(Tiles() / (8 * sms))});
    if (!is_packed_ && tiling_.on_tensor_cores && IsMultiple(matmul_.inner, kHalfVector))
      tiling_.vector = std::max(tiling_.vector, kHalfVector);
    auto [least, steps] = Depth();
    if (!matmul_.norm_sums.empty()) {
      least = std::max(least,
                       CeilDiv(Typical(matmul_.inner), int64_t{tiling_.row_vector()} * kWarpSize *
                                                           kMaxNormChunks * tiling_.column_warps));
    }
    const int64_t wanted = std::max(least, CeilDiv(kWarpsPerSm * sms, Tiles()));
    ShareSteps(std::min<int64_t>(wanted, max_warps_ / tiling_.column_warps), steps);
  }

  // A step takes as long as one tile, so tiles are as small as gives each an SM. The blocks are
  // small too, so that those of later steps can load their weights meanwhile.
  void SpreadChain() {
    const int warps = std::min(max_warps_, 8);
    const int most_rows = tiling_.tile_rows;
    tiling_.tile_rows = std::min(most_rows, 8);
    while (Tiles() > job_.target.sm_count) {
      if (tiling_.tile_rows < most_rows && 2 * tiling_.tile_rows < tiling_.tile_columns()) {
        tiling_.tile_rows = std::min(most_rows, 2 * tiling_.tile_rows);
      } else if (2 * tiling_.column_warps < warps) {
        tiling_.column_warps *= 2;
      } else {
        break;
      }
    }
    ShareSteps(warps / tiling_.column_warps, 8);
  }

  // Among so many warps at most, and so that the turns come out even.
  void ShareSteps(int64_t warps, int max_steps) {
    const int64_t turns = CeilDiv(AllSteps(), warps * max_steps);
    tiling_.steps = static_cast<int>(CeilDiv(AllSteps(), warps * turns));
    tiling_.inner_warps = static_cast<int>(CeilDiv(AllSteps(), tiling_.steps * turns));
  }

  void SpreadTall() {
    const int warps = std::min(max_warps_, 8);
    tiling_.slices = 2;
    tiling_.steps = std::max(2, 32 / tiling_.vector);
    tiling_.column_warps = std::min({warps, 4, PowerOfTwoAbove(tiling_.tile_rows / 8)});
    tiling_.inner_warps = PowerOfTwoBelow(
        std::min<int64_t>(warps / tiling_.column_warps, CeilDiv(AllSteps(), tiling_.steps)));
  }

  // Within a cluster, or else through memory, which needs equal parts.
  void Split() {
    const jit::Target& target = job_.target;
    const int64_t most =
        target.has_clusters ? std::min(target.max_cluster, target.max_grid[0]) : jit::kMaxCluster;
    for (int splits = 2; splits <= most; splits *= 2) {
      const int64_t sms = target.has_clusters ? UsableSms(target, splits) : target.sm_count;
      if (Tiles() * splits > 2 * sms || !IsAtMost(splits * tiling_.turn(), matmul_.inner) ||
          (!target.has_clusters && !IsMultiple(matmul_.inner, splits * tiling_.step()))) {
        break;
      }
      tiling_.splits = splits;
    }
  }

  const Job& job_;
  const family::Matmul& matmul_;
  const bool is_packed_;
  const int max_warps_;
  GemvTiling tiling_{};
};

// Its passes go over the inner axis as a row program's go over its columns.
void AddNorm(Emitter& emitter, const family::Matmul& matmul, const GemvTiling& tiling) {
  ExprPool& exprs = emitter.exprs();
  HookParameter totals{"const f32*", "totals"};
  for (int i = 0; i < matmul.norm_sums.size(); ++i)
    totals.inputs.push_back({Result(i), {"[", i, "]"}});
  std::vector<Hook> hooks;
  const auto add = [&](ExprId value, std::string tag) {
    value = exprs.Substitute(value, {{kInner, exprs.Coordinate(kColumn, matmul.inner)}});
    hooks.push_back(
        LoadHook({kColumn}, kColumn, tiling.row_vector(), value, {{std::move(tag)}, totals}));
  };
  for (int i = 0; i < matmul.norm_sums.size(); ++i) add(matmul.norm_sums[i], PassTag(i));
  add(matmul.a, "A");
  hooks.insert(hooks.begin(), FetchConstantsHook(emitter, hooks));

  Traits traits;
  traits.Type("Value", Name(tiling.type));
  traits.Constant("kVector", tiling.row_vector());
  emitter.Struct("A", traits);
  emitter.AddPasses(hooks, true, "NormCarried");
}

Kernel Emit(const Job& job, const GemvTiling& tiling, int counters = Pointer::kNull) {
  const Product product(job, std::get<family::Matmul>(job.group.operation));
  const family::Matmul& matmul = product.sizes;
  Emitter emitter(job, "matmul_gemv", "matmul/gemv.cuh", "MatmulGemv");
  product.DeclareTiles(emitter, tiling.tile_rows, tiling.tile_columns(), tiling.turn());
  emitter.AddSize("rounds", CeilDiv(matmul.inner, tiling.inner_warps * tiling.step()));
  emitter.Flag("kOnTensorCores", tiling.on_tensor_cores);
  emitter.Constant("kInnerWarps", tiling.inner_warps);
  emitter.Constant("kSlices", tiling.slices);
  emitter.Constant("kSteps", tiling.steps);
  emitter.Constant("kSpan", tiling.span());
  emitter.Constant("kStages", tiling.stages());
  emitter.Constant("kChainStride", matmul.chain_stride);
  if (matmul.chain_stride > 0) {
    emitter.AddPointer("counters", "u8", counters, true);
    emitter.Constant("kCounterBytes", kCounterBytes);
  }
  emitter.Constant("kNormSums", std::ssize(matmul.norm_sums));
  if (matmul.norm_sums.empty()) {
    Operand rows = product.a;
    rows.along_inner = true;
    rows.vector = tiling.row_vector();
    AddOperand(emitter, rows,
               {.core = Core::kMma, .is_shared = tiling.splits == 1, .loads_at_once = 4});
  } else {
    AddNorm(emitter, matmul, tiling);
  }
  AddWeights(emitter, product, tiling.vector);
  AddSharedSums(emitter, product, tiling.sums());

  Kernel kernel = std::move(emitter).Finish(tiling.Tiles(matmul) * tiling.splits, tiling.threads(),
                                            tiling.SharedBytes());
  kernel.geometry.cluster = tiling.splits;
  kernel.blocks_per_sm = job.BlocksPerSm(tiling.SharedBytes());
  if (kernel.blocks_per_sm == 0 && tiling.RunsInPairs()) kernel.blocks_per_sm = 2;
  kernel.unit = UnitOf(tiling.on_tensor_cores ? Core::kMma : Core::kScalar, tiling.type);
  kernel.waits_itself = true;
  return kernel;
}

}  // namespace

bool SuitsGemv(const Job& job, const Product& product) {
  const family::Matmul& matmul = product.sizes;
  const DType type = product.b.type;
  if (!matmul.norm_sums.empty() || matmul.chain_stride > 0) return true;
  if (!product.b.along_inner || !IsMultiple(matmul.inner, kGemvGranularity) || SizeOf(type) == 1)
    return false;
  const bool on_tensor_cores = UsesTensorCores(job, type);
  if (product.b.is_computed) {
    return matmul.rows <= kMaxGemvRows ||
           (on_tensor_cores && !matmul.is_convolution && Typical(matmul.rows) <= kMaxPackedRows);
  }
  // An open number of rows keeps the kernels that serve its other ranges too.
  const int most = HasWgmma(job) ? kMinTallRows - 1 : kMaxGemvRows;
  return on_tensor_cores && !matmul.rows.is_open() && matmul.rows <= most && product.b.strides &&
         HasConstantWeights(job, matmul);
}

std::vector<Kernel> GenerateGemv(const Job& job, const Product& product) {
  GemvTiling tiling = GemvTiler(job, product).Run();
  if (product.sizes.chain_stride > 0) {
    const int counters = job.AddScratch((1 + product.sizes.batches) * kCounterBytes);
    std::vector<Kernel> kernels = GenerateClear(job, counters);
    kernels.push_back(Emit(job, tiling, counters));
    return kernels;
  }
  if (!product.sizes.norm_sums.empty() && tiling.whole_span == 0) {
    const auto [norm, rest] = SplitOffNorm(job);
    std::vector<Kernel> kernels = Generate(job.For(norm));
    kernels.push_back(Emit(job.For(rest), tiling));
    return kernels;
  }
  if (tiling.splits == 1 || job.target.has_clusters) return {Emit(job, tiling)};

  const SplitMatmul split = SplitK(job, std::exchange(tiling.splits, 1));
  std::vector<Kernel> kernels = Generate(job.For(split.join));
  kernels.insert(kernels.begin(), Emit(job.For(split.parts), tiling));
  return kernels;
}

}  // namespace shapevm
