#include "ops/kernels/matmul/operand.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/substitute.h"
#include "ops/kernels/access.h"

namespace shapevm {
namespace {

using enum Variable;
using Recipe = jit::TensorMapRecipe;
using Strides = Operand::Strides;

std::optional<Strides> FindStrides(const ExprPool& exprs, const Operand& operand) {
  const Expr& load = exprs[operand.value];
  if (load.kind != Expr::Kind::kLoad || exprs.AsConstant(load.operands[1]) != 1)
    return std::nullopt;
  const LinearForm form = exprs.Linear(load.operands[0]);
  Strides strides{form.offset};
  for (const auto& [atom, factor] : form.terms) {
    const Expr& term = exprs[atom];
    if (term.kind != Expr::Kind::kVariable) return std::nullopt;
    if (term.Uses(kBatch)) strides.batches = term.range->high + 1;
    (term.Uses(kBatch)                   ? strides.batch
     : term.Uses(operand.outer.variable) ? strides.outer
                                         : strides.inner) = factor;
  }
  return strides;
}

// Whether the operand reads elements many times over, as a convolution's windows do.
bool Overlaps(const Emitter& emitter, const Operand& operand, int slot) {
  return static_cast<double>(operand.outer.size) * static_cast<double>(operand.inner.size) >
         2.0 * static_cast<double>(emitter.slot(slot).count);
}

// The axes of the operand's tensor map, if the copy engine can fetch it.
std::optional<Recipe> FindRecipe(const Operand& operand, const Feeding& feeding,
                                 const Strides& strides, const Slot& slot) {
  const int64_t size = SizeOf(operand.type);
  const int line = 128 / static_cast<int>(size);
  Recipe recipe{IsHalf(operand.type) ? Recipe::Element::kHalf : Recipe::Element::kTf32};
  const int64_t pitch = strides.outer * size;
  if (feeding.interleaved) {
    if (operand.outer.size % 32 != 0 || strides.batches > 1) return std::nullopt;
    recipe.axes = {{operand.inner.size, strides.inner * size, line},
                   {2, pitch, 2},
                   {4, 8 * pitch, 4},
                   {4, 2 * pitch, 4},
                   {operand.outer.size / 32, 32 * pitch, feeding.tensor_map_lines / 32}};
  } else {
    recipe.axes = {
        {operand.inner.size, strides.inner * size, line},
        {operand.outer.size, pitch},
        {strides.batches, strides.batches > 1 ? strides.batch * size : Recipe::kGranularity, 1}};
    if (!feeding.lines_along_inner) std::swap(recipe.axes[0], recipe.axes[1]);
    recipe.axes[0].tile = line;
    recipe.axes[1].tile = feeding.tensor_map_lines;
  }
  const auto is_small = [](const Recipe::Axis& axis) { return axis.size <= Recipe::kMaxSize; };
  const auto is_aligned = [](const Recipe::Axis& axis) {
    return axis.stride_bytes > 0 && axis.stride_bytes <= Recipe::kMaxStride &&
           axis.stride_bytes % Recipe::kGranularity == 0;
  };
  const bool fits = recipe.axes[0].stride_bytes == size && slot.alignment >= Recipe::kGranularity &&
                    strides.offset * size % Recipe::kGranularity == 0 &&
                    std::ranges::all_of(recipe.axes, is_small) &&
                    std::all_of(recipe.axes.begin() + 1, recipe.axes.end(), is_aligned);
  return fits ? std::optional(recipe) : std::nullopt;
}

// Each of these declares one way to feed an operand if it can, and returns the traits that it
// needs.

std::optional<std::string> FeedByTensorMap(Emitter& emitter, const Operand& operand,
                                           const Feeding& feeding) {
  const std::optional<Strides>& strides = operand.strides;
  if (feeding.tensor_map_lines == 0 || !strides) return std::nullopt;
  const auto number = static_cast<int>(emitter.exprs()[operand.value].number);
  const Slot& slot = emitter.slot(number);
  std::optional<Recipe> recipe = FindRecipe(operand, feeding, *strides, slot);
  if (!recipe) return std::nullopt;
  const std::string field = "map_" + absl::AsciiStrToLower(operand.name);
  emitter.AddTensorMap(field, number, strides->offset * SizeOf(operand.type), *std::move(recipe));
  emitter.Member(absl::Substitute("DEVICE const TensorMap& MapOf($0) const { return $1; }",
                                  operand.name, field));
  return absl::Substitute("kIsConstant = $0, kHasBatches = $1", slot.constant,
                          strides->batches > 1);
}

std::optional<std::string> FeedByCopies(Emitter& emitter, const Operand& operand,
                                        const Feeding& feeding, Hook hook) {
  // wgmma would cut an f32 off where it should round it.
  const bool can_copy =
      feeding.core == Core::kMma || (feeding.core == Core::kWgmma && IsHalf(operand.type));
  if (!can_copy || operand.along_inner != feeding.lines_along_inner) return std::nullopt;
  const std::optional<PlainVector> plain = emitter.AsPlainVector(hook);
  if (!plain || plain->bytes < 4) return std::nullopt;
  // Locate is also asked about places past the inner end.
  if (emitter.exprs()[plain->index].reads_memory || emitter.exprs()[plain->guard].reads_memory)
    return std::nullopt;
  emitter.Member(absl::Substitute("DEVICE const $0* Base($1) const { return $2; }",
                                  Name(operand.type), operand.name,
                                  emitter.NamePointer(plain->slot, false)));
  hook.name = "Locate";
  hook.loaded.reset();
  hook.parameters = {operand.name, "Index& index", "bool& present"};
  hook.outputs = {{"index", plain->index}, {"present", plain->guard}};
  emitter.AddHook(hook);
  return absl::Substitute("kIsConstant = false, kRepeats = $0",
                          Overlaps(emitter, operand, plain->slot));
}

}  // namespace

Core BestCore(const Job& job, DType type) {
  const jit::Target& target = job.target;
  const bool is_tf32 = type == DType::kF32 && job.precision != Precision::kExact;
  const bool has_tensor_cores =
      type == DType::kF16 || ((type == DType::kBF16 || is_tf32) && target.architecture >= 80);
  if (!has_tensor_cores) return Core::kScalar;
  const bool has_room = job.Threads(512) == 512 && target.max_shared_bytes >= 227 << 10;
  return target.architecture == 90 && has_room ? Core::kWgmma : Core::kMma;
}

Unit UnitOf(Core core, DType type) {
  if (core == Core::kScalar) return Unit::kScalar;
  return IsHalf(type) ? Unit::kHalf : Unit::kTf32;
}

Operand::Operand(const Job& job, std::string name, ExprId value, Axis outer, Axis inner)
    : name(std::move(name)),
      value(value),
      type(job.group.exprs[value].type),
      outer(std::move(outer)),
      inner(std::move(inner)) {
  const Accesses accesses(job, {value});
  along_inner = !accesses.Prefers(this->outer.variable, this->outer.size, this->inner.variable,
                                  this->inner.size);
  const Axis& along = along_inner ? this->inner : this->outer;
  vector = std::min(accesses.VectorWidth(along.variable, along.size),
                    Slot::kMaxAlignment / SizeOf(type));
  strides = FindStrides(job.group.exprs, *this);
  const Expr& expr = job.group.exprs[value];
  is_computed =
      expr.kind == Expr::Kind::kScalar && expr.op != ScalarOp::kSelect && expr.reads_memory;
}

void AddOperand(Emitter& emitter, const Operand& operand, const Feeding& feeding) {
  const std::string& name = operand.name;
  emitter.Member("struct " + name + ";");
  Hook hook = LoadHook({kBatch, operand.outer.variable, operand.inner.variable},
                       (operand.along_inner ? operand.inner : operand.outer).variable,
                       operand.vector, operand.value);
  absl::string_view feed = "kTensorMap";
  std::optional<std::string> traits = FeedByTensorMap(emitter, operand, feeding);
  if (!traits) {
    feed = "kCopy";
    traits = FeedByCopies(emitter, operand, feeding, hook);
  }
  if (!traits) {
    feed = "kHook";
    hook.parameters = {name};
    emitter.AddHook(hook);
  }
  emitter.Member(absl::Substitute(R"(struct $0 {
    using Value = $1;
    static constexpr Feed kFeed = Feed::$2;
    static constexpr int kVector = $3;
    static constexpr bool kAlongInner = $4, kLinesAlongInner = $5, kInterleaved = $6;
    static constexpr bool $7;
  };
  DEVICE Index OuterSize($0) const { return $8; }
  DEVICE Index InnerSize($0) const { return $9; })",
                                  name, Name(operand.type), feed, operand.vector,
                                  operand.along_inner, feeding.lines_along_inner,
                                  feeding.interleaved, traits.value_or("kIsConstant = false"),
                                  operand.outer.size_name, operand.inner.size_name));
}

void AddStores(Emitter& emitter, const Job& job, const Stores& stores, int run) {
  const int sums = stores.sums_per_column;
  const int vector =
      std::min(run / sums, Accesses(job, {}, stores.stores).VectorWidth(kColumn, stores.columns));
  emitter.Constant("kStoreVector", vector);
  emitter.Constant("kSumsPerColumn", sums);
  const Hook store = StoreHook({kBatch, kRow, kColumn}, stores.sum_type, kColumn, vector,
                               stores.stores, stores.first_result, sums);
  emitter.AddPasses({FetchHook(emitter.exprs(), {store}), store}, true);
}

}  // namespace shapevm
