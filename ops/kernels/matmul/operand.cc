#include "ops/kernels/matmul/operand.h"

#include <algorithm>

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

// The axes of the operand's tensor map, if TMA can fetch it.
std::optional<Recipe> FindRecipe(const Operand& operand, const TileLayout& layout,
                                 const Strides& strides, const Slot& slot) {
  const int64_t size = SizeOf(operand.type);
  const int line = 128 / static_cast<int>(size);
  Recipe recipe{IsHalf(operand.type) ? Recipe::Element::kHalf : Recipe::Element::kTf32};
  const int64_t pitch = strides.outer * size;
  if (layout.permuted) {
    if (operand.outer.size % 32 != 0 || strides.batches > 1) return std::nullopt;
    recipe.axes = {{operand.inner.size, strides.inner * size, line},
                   {2, pitch, 2},
                   {4, 8 * pitch, 4},
                   {4, 2 * pitch, 4},
                   {operand.outer.size / 32, 32 * pitch, layout.tma_box_lines / 32}};
  } else {
    recipe.axes = {
        {operand.inner.size, strides.inner * size, line},
        {operand.outer.size, pitch},
        {strides.batches, strides.batches > 1 ? strides.batch * size : Recipe::kGranularity, 1}};
    if (!layout.k_major) std::swap(recipe.axes[0], recipe.axes[1]);
    recipe.axes[0].tile = line;
    recipe.axes[1].tile = layout.tma_box_lines;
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

// Each of these declares one way to load an operand, with the traits that it needs, if it can.

bool AddTma(Emitter& emitter, Traits& traits, const Operand& operand, const TileLayout& layout) {
  const std::optional<Strides>& strides = operand.strides;
  if (layout.tma_box_lines == 0 || !strides) return false;
  const auto number = static_cast<int>(emitter.exprs()[operand.value].number);
  const Slot& slot = emitter.slot(number);
  std::optional<Recipe> recipe = FindRecipe(operand, layout, *strides, slot);
  if (!recipe) return false;
  const int64_t offset = strides->offset * SizeOf(operand.type);
  emitter.AddGetter("const TensorMap&", "MapOf", operand.name,
                    emitter.NameTensorMap(number, offset, *std::move(recipe)));
  traits.Flag("kPrefetches", slot.constant);
  traits.Flag("kHasBatches", strides->batches > 1);
  return true;
}

bool AddCpAsync(Emitter& emitter, Traits& traits, const Operand& operand, const TileLayout& layout,
                Hook hook) {
  // wgmma would cut an f32 off where it should round it.
  const bool can_copy =
      layout.core == Core::kMma || (layout.core == Core::kWgmma && IsHalf(operand.type));
  if (!can_copy || operand.along_inner != layout.k_major) return false;
  const std::optional<PlainVector> plain = emitter.AsPlainVector(hook);
  if (!plain || plain->bytes < 4) return false;
  // Locate is also asked about places past the inner end.
  if (emitter.exprs()[plain->index].reads_memory || emitter.exprs()[plain->guard].reads_memory)
    return false;
  emitter.AddGetter("auto", "Base", operand.name, emitter.NamePointer(plain->slot, false));
  hook.name = "Locate";
  hook.loaded.reset();
  hook.parameters.push_back(HookParameter::Output("Index", "index", plain->index));
  hook.parameters.push_back(HookParameter::Output("bool", "present", plain->guard));
  emitter.AddHook(hook);
  traits.Flag("kRepeats", Overlaps(emitter, operand, plain->slot));
  return true;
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

void AddOperand(Emitter& emitter, const Operand& operand, const TileLayout& layout) {
  const Operand::Axis& along = operand.along_inner ? operand.inner : operand.outer;
  const Hook hook = operand.Load(along.variable, operand.vector);
  Traits traits;
  const bool uses_tma = AddTma(emitter, traits, operand, layout);
  const bool uses_cp_async = !uses_tma && AddCpAsync(emitter, traits, operand, layout, hook);
  const bool uses_hook = !uses_tma && !uses_cp_async;
  if (uses_hook) emitter.AddHook(hook);
  if (!uses_tma) traits.Flag("kPrefetches", false);
  traits.Flag("kUsesTma", uses_tma);
  traits.Flag("kUsesCpAsync", uses_cp_async);
  traits.Flag("kUsesHook", uses_hook);
  traits.Type("Value", Name(operand.type));
  traits.Constant("kVector", operand.vector);
  traits.Flag("kAlongInner", operand.along_inner);
  traits.Flag("kKMajor", layout.k_major);
  traits.Flag("kPermuted", layout.permuted);
  emitter.Struct(operand.name, traits);
  emitter.AddGetter("Index", "OuterSize", operand.name, operand.outer.size_name);
  emitter.AddGetter("Index", "InnerSize", operand.name, operand.inner.size_name);
}

void AddStores(Emitter& emitter, const Job& job, const Stores& stores, int segment) {
  const int sums = stores.sums_per_column;
  const int vector = std::min(
      segment / sums, Accesses(job, {}, stores.stores).VectorWidth(kColumn, stores.columns));
  emitter.Constant("kStoreVector", vector);
  emitter.Constant("kSumsPerColumn", sums);
  const Hook store = StoreHook({kBatch, kRow, kColumn}, stores.sum_type, kColumn, vector,
                               stores.stores, stores.first_result, sums);
  emitter.AddPasses({FetchHook(emitter.exprs(), {store}), store}, true);
}

}  // namespace shapevm
