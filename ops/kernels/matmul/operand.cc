#include "ops/kernels/matmul/operand.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "ops/kernels/access.h"

namespace shapevm {
namespace {

using enum Variable;
using Recipe = jit::TensorMapRecipe;
using Strides = Operand::Strides;

// As much as the kernel knows of a size. TMA rounds f32 by itself, so that knowledge must not
// decide whether TMA loads it.
Size KnownSize(const Job& job, DType type, Size size) {
  return type == DType::kF32 && BestCore(job, type) == Core::kWgmma ? size : job.Known(size);
}

bool IsPartOfBatch(const Expr& term) {
  return term.variables == 1U << static_cast<int>(kBatch) && !term.reads_memory &&
         IsAtMost(0, term.range->low);
}

std::optional<Strides> FindStrides(const Job& job, const Operand& operand) {
  const ExprPool& exprs = job.group.exprs;
  const auto known = [&](Size size) { return KnownSize(job, operand.type, size); };
  const Expr& load = exprs[operand.value];
  if (load.kind != Expr::Kind::kLoad || exprs.AsConstant(load.operands[1]) != 1)
    return std::nullopt;
  const LinearForm form = exprs.Linear(load.operands[0]);
  const auto is_awkward = [&](Size step) {
    return !step.is_open() && (step < 0 || step * SizeOf(operand.type) % Recipe::kGranularity != 0);
  };
  Strides strides{.offset = known(form.offset), .rules_out_tma = is_awkward(form.offset)};
  for (const auto& [atom, factor] : form.terms) {
    const Expr& term = exprs[atom];
    strides.rules_out_tma |= is_awkward(factor) && (!Same(factor, 1) || term.Uses(kBatch));
    if (IsPartOfBatch(term) && strides.stacks.size() < Strides::kMaxStacks) {
      strides.stacks.push_back({atom, known(term.range->high + 1), known(factor)});
    } else if (term.kind == Expr::Kind::kVariable && !term.Uses(kBatch)) {
      (term.Uses(operand.outer.variable) ? strides.outer : strides.inner) = known(factor);
    } else {
      return std::nullopt;
    }
  }
  return strides;
}

// Whether the operand reads elements many times over, as a convolution's windows do.
bool Overlaps(const Emitter& emitter, const Operand& operand, int slot) {
  return static_cast<double>(Typical(operand.outer.size)) *
             static_cast<double>(Typical(operand.inner.size)) >
         2.0 * static_cast<double>(Typical(emitter.job().Known(emitter.slot(slot).count)));
}

// The operand's tensor map, if TMA can fetch it.
std::optional<TensorMap> FindTensorMap(const Operand& operand, const TileLayout& layout,
                                       const Strides& strides, const Slot& slot) {
  const int64_t size = SizeOf(operand.type);
  const int line = 128 / static_cast<int>(size);
  const auto wide = layout.rounds_to_tf32 ? Recipe::Element::kTf32 : Recipe::Element::kF32;
  TensorMap map{.offset = strides.offset * size,
                .element = IsHalf(operand.type) ? Recipe::Element::kHalf : wide};
  const Size pitch = strides.outer * size;
  if (layout.permuted) {
    if (!IsMultiple(operand.outer.size, 32) || !strides.stacks.empty()) return std::nullopt;
    map.axes = {{operand.inner.size, strides.inner * size, line},
                {2, pitch, 2},
                {4, 8 * pitch, 4},
                {4, 2 * pitch, 4},
                {operand.outer.size / 32, 32 * pitch, layout.tma_box_lines / 32}};
  } else {
    map.axes = {{operand.inner.size, strides.inner * size, line}, {operand.outer.size, pitch}};
    for (const Strides::Stack& stack : strides.stacks)
      map.axes.push_back({stack.size, stack.stride * size, 1});
    if (strides.stacks.empty()) map.axes.push_back({1, Recipe::kGranularity, 1});
    if (!layout.k_major) std::swap(map.axes[0], map.axes[1]);
    map.axes[0].tile = line;
    map.axes[1].tile = layout.tma_box_lines;
  }
  const auto is_small = [](const TensorMap::Axis& axis) { return axis.size <= Recipe::kMaxSize; };
  const auto is_aligned = [](const TensorMap::Axis& axis) {
    return axis.stride_bytes > 0 && axis.stride_bytes <= Recipe::kMaxStride &&
           IsMultiple(axis.stride_bytes, Recipe::kGranularity);
  };
  const bool fits =
      Same(map.axes[0].stride_bytes, size) && slot.alignment >= Recipe::kGranularity &&
      IsMultiple(map.offset, Recipe::kGranularity) && std::ranges::all_of(map.axes, is_small) &&
      std::all_of(map.axes.begin() + 1, map.axes.end(), is_aligned);
  return fits ? std::optional(map) : std::nullopt;
}

// Each of these declares one way to load an operand, with the traits that it needs, if it can.

bool AddTma(Emitter& emitter, Traits& traits, const Operand& operand, const TileLayout& layout) {
  const std::optional<Strides>& strides = operand.strides;
  if (layout.tma_box_lines == 0 || !strides) return false;
  const auto number = static_cast<int>(emitter.exprs()[operand.value].number);
  const Slot& slot = emitter.slot(number);
  std::optional<TensorMap> map = FindTensorMap(operand, layout, *strides, slot);
  if (!map) return false;
  emitter.AddGetter("const TensorMap&", "MapOf", operand.name,
                    emitter.NameTensorMap(number, *std::move(map)));
  traits.Flag("kPrefetches", slot.constant);
  traits.Constant("kStacks", std::ssize(strides->stacks));
  if (strides->stacks.empty()) return true;
  Hook hook = {"SplitBatch", {kBatch}, {{operand.name}}};
  for (const Strides::Stack& stack : strides->stacks) {
    hook.parameters.push_back(HookParameter::Output(
        "Index", absl::StrCat("part", hook.parameters.size()), stack.coordinate));
  }
  emitter.AddHook(hook);
  return true;
}

bool AddCpAsync(Emitter& emitter, Traits& traits, const Operand& operand, const TileLayout& layout,
                const Hook& hook) {
  // wgmma would cut an f32 off where it should round it.
  const bool can_copy =
      layout.core == Core::kMma ||
      (layout.core == Core::kWgmma && (!layout.rounds_to_tf32 || layout.may_round_late));
  if (!can_copy || operand.along_inner != layout.k_major) return false;
  const std::optional<int> slot = AddLocate(emitter, operand, hook);
  if (slot) traits.Flag("kRepeats", layout.is_shared || Overlaps(emitter, operand, *slot));
  return slot.has_value();
}

}  // namespace

std::optional<int> AddLocate(Emitter& emitter, const Operand& operand, Hook hook) {
  const std::optional<PlainVector> plain = emitter.AsPlainVector(hook);
  if (!plain || plain->bytes < 4) return std::nullopt;
  // Locate is also asked about places past the inner end.
  if (emitter.exprs()[plain->index].reads_memory || emitter.exprs()[plain->guard].reads_memory)
    return std::nullopt;
  emitter.AddGetter("auto", "Base", operand.name, emitter.NamePointer(plain->slot, false));
  hook.name = "Locate";
  hook.loaded.reset();
  hook.parameters.push_back(HookParameter::Output("Index", "index", plain->index));
  hook.parameters.push_back(HookParameter::Output("bool", "present", plain->guard));
  emitter.AddHook(hook);
  return plain->slot;
}

bool HasWgmma(const Job& job) {
  const bool has_room = job.Threads(512) == 512 && job.target.max_shared_bytes >= 227 << 10;
  return job.target.architecture == 90 && has_room;
}

Core BestCore(const Job& job, DType type) {
  const jit::Target& target = job.target;
  const bool is_tf32 = type == DType::kF32 && job.precision != Precision::kExact;
  const bool has_tensor_cores =
      type == DType::kF16 || ((type == DType::kBF16 || is_tf32) && target.architecture >= 80);
  if (!has_tensor_cores) return Core::kScalar;
  return HasWgmma(job) ? Core::kWgmma : Core::kMma;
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
  for (Axis* axis : {&this->outer, &this->inner}) axis->size = KnownSize(job, type, axis->size);
  const Accesses accesses(job, {value});
  along_inner = !accesses.Prefers(this->outer.variable, this->outer.size, this->inner.variable,
                                  this->inner.size);
  const Axis& along = along_inner ? this->inner : this->outer;
  vector = std::min(accesses.VectorWidth(along.variable, along.size),
                    Slot::kMaxAlignment / SizeOf(type));
  strides = FindStrides(job, *this);
  const Expr& expr = job.group.exprs[value];
  is_computed =
      expr.kind == Expr::Kind::kScalar && expr.op != ScalarOp::kSelect && expr.reads_memory;
}

Loader AddOperand(Emitter& emitter, const Operand& operand, const TileLayout& layout) {
  const Operand::Axis& along = operand.along_inner ? operand.inner : operand.outer;
  const Hook hook = operand.Load(along.variable, operand.vector);
  Traits traits;
  const bool uses_tma = AddTma(emitter, traits, operand, layout);
  const bool uses_cp_async = !uses_tma && AddCpAsync(emitter, traits, operand, layout, hook);
  const bool uses_hook = !uses_tma && !uses_cp_async;
  if (uses_hook) {
    emitter.AddHook(hook);
    traits.Constant("kLoadsAtOnce", layout.loads_at_once);
  }
  if (!uses_tma) traits.Flag("kPrefetches", false);
  traits.Flag("kUsesTma", uses_tma);
  traits.Flag("kUsesCpAsync", uses_cp_async);
  traits.Flag("kUsesHook", uses_hook);
  traits.Type("Value", Name(operand.type));
  traits.Constant("kVector", operand.vector);
  traits.Flag("kAlongInner", operand.along_inner);
  traits.Flag("kKMajor", layout.k_major);
  traits.Flag("kPermuted", layout.permuted);
  traits.Flag("kRoundsToTf32", layout.rounds_to_tf32);
  emitter.Struct(operand.name, traits);
  emitter.AddGetter("Index", "OuterSize", operand.name, operand.outer.size_name);
  emitter.AddGetter("Index", "InnerSize", operand.name, operand.inner.size_name);
  if (uses_tma) return Loader::kTma;
  return uses_cp_async ? Loader::kCpAsync : Loader::kHook;
}

void AddStores(Emitter& emitter, const Job& job, const Stores& stores, int segment) {
  const int sums = stores.sums_per_column;
  const int vector =
      std::min(segment / sums,
               Accesses(job, {}, stores.stores).VectorWidth(kColumn, job.Known(stores.columns)));
  emitter.Constant("kStoreVector", vector);
  emitter.Constant("kSumsPerColumn", sums);
  const Hook store = StoreHook({kBatch, kRow, kColumn}, stores.sum_type, kColumn, vector,
                               stores.stores, stores.first_result, sums);
  emitter.AddPasses({FetchHook(emitter.exprs(), {store}), store}, true);
}

}  // namespace shapevm
