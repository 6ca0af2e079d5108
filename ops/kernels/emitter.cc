#include "ops/kernels/emitter.h"

#include <algorithm>
#include <bit>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "ops/kernels/hook_writer.h"

namespace shapevm {
namespace {

// Leaves skeletons room to step past the end by a few tiles.
constexpr int64_t kMaxNarrowIndex = (int64_t{1} << 31) - (1 << 24);

// Calls `visit` on each expression that the hook computes.
void ForEachRoot(auto& hook, auto visit) {
  if (hook.loaded) visit(*hook.loaded);
  for (auto& parameter : hook.parameters) {
    for (auto& output : parameter.outputs) visit(output.value);
  }
  for (auto& store : hook.stores) {
    visit(store.index);
    visit(store.value);
  }
  for (auto& load : hook.fetches) visit(load);
}

std::vector<ExprId> Roots(absl::Span<const Hook> hooks) {
  std::vector<ExprId> roots;
  for (const Hook& hook : hooks) ForEachRoot(hook, [&](ExprId root) { roots.push_back(root); });
  return roots;
}

// Rewrites the hook's coordinate as vector * width + lane, keeping its Variable for the vector.
Hook Vectorize(ExprPool& exprs, Hook hook) {
  if (hook.width == 1) return hook;
  ForEachRoot(hook, [&](ExprId& root) {
    for (const ExprId id : exprs.Reach({root})) {
      if (exprs[id].kind != Expr::Kind::kVariable || !exprs[id].Uses(hook.along)) continue;
      const ExprId vector = exprs.Coordinate(hook.along, (exprs[id].range->high + 1) / hook.width);
      const ExprId lane = exprs.Coordinate(Variable::kLane, hook.width);
      root = exprs.Substitute(root, {{hook.along, exprs.MultiplyAdd(vector, hook.width, lane)}});
      return;
    }
  });
  return hook;
}

}  // namespace

Hook LoadHook(std::vector<Variable> coordinates, Variable along, int width, ExprId value,
              std::vector<HookParameter> parameters) {
  return {"Load", std::move(coordinates), std::move(parameters), along, width, {}, value};
}

Hook StoreHook(std::vector<Variable> coordinates, DType type, Variable along, int width,
               std::vector<Store> stores, int first, int count) {
  HookParameter values{"const " + VectorType(Name(type), width * count) + "&", "values"};
  for (int i = 0; i < count; ++i) {
    values.inputs.push_back({Result(first + i), {"[", count, " * ", Code::Lane(), " + ", i, "]"}});
  }
  return {"Store", std::move(coordinates), {values}, along, width, std::move(stores)};
}

Hook FetchHook(const ExprPool& exprs, absl::Span<const Hook> later) {
  const Hook& first = later.front();
  Hook fetch{"Fetch", first.coordinates, {}, first.along, first.width};
  for (const ExprId id : exprs.Reach(Roots(later))) {
    const Expr& load = exprs[id];
    const auto is_indirect = [&](ExprId operand) { return exprs[operand].reads_memory; };
    if (load.kind == Expr::Kind::kLoad && load.Uses(Variable::kColumn) && !load.UsesResults() &&
        std::ranges::none_of(load.operands, is_indirect)) {
      fetch.fetches.push_back(id);
    }
  }
  return fetch;
}

std::string CamelCase(absl::string_view name) {
  std::string result;
  for (size_t i = 0; i < name.size(); ++i) {
    if (name[i] != '_')
      result += i == 0 || name[i - 1] == '_' ? absl::ascii_toupper(name[i]) : name[i];
  }
  return result;
}

std::string CombinerType(Combiner combiner, DType type) {
  return absl::StrCat(CamelCase(Name(combiner)), "Of<", Name(type), ">");
}

Emitter::Emitter(const Job& job, std::string name, std::string header, std::string function)
    : job_(job),
      exprs_(job.group.exprs),
      kernel_{.header = std::move(header),
              .function = std::move(function),
              .geometry = {.kernel = std::move(name)}} {}

void Emitter::AddGetter(absl::string_view type, absl::string_view name, absl::string_view tag,
                        absl::string_view value) {
  absl::StrAppend(&methods_, "  DEVICE ", type, " ", name, "(", tag, ") const { return ", value,
                  "; }\n");
}

void Emitter::Cover(int64_t magnitude) { kernel_.wide_index |= magnitude > kMaxNarrowIndex; }

void Emitter::AddSize(std::string name, int64_t value) {
  Cover(value);
  kernel_.sizes.push_back({std::move(name), Size::Kind::kIndex, value});
}

void Emitter::AddArgument(std::string name, int64_t value) {
  AddSize(std::move(name), value);
  kernel_.sizes.back().is_argument = true;
}

void Emitter::AddFloat(std::string name, float value) {
  kernel_.sizes.push_back({std::move(name), Size::Kind::kBits32, std::bit_cast<uint32_t>(value)});
}

std::string Emitter::NameSize(Size::Kind kind, int64_t value) {
  if (kind == Size::Kind::kIndex || kind == Size::Kind::kDivisor) Cover(std::abs(value));
  kernel_.sizes.push_back({absl::StrCat("s", kernel_.sizes.size()), kind, value});
  return kernel_.sizes.back().name;
}

void Emitter::AddPointer(std::string name, absl::string_view type, int slot, bool writes) {
  kernel_.pointers.push_back({std::move(name), std::string(type), slot, writes});
}

std::string Emitter::NamePointer(int slot, bool writes) {
  const auto found = std::ranges::find(kernel_.pointers, slot, &Pointer::slot);
  if (found != kernel_.pointers.end()) return found->name;
  AddPointer(absl::StrCat("p", kernel_.pointers.size()),
             slot == Pointer::kFault ? "Fault" : Name(job_.slots[slot].type), slot, writes);
  return kernel_.pointers.back().name;
}

std::string Emitter::NameTensorMap(int slot, int64_t offset, jit::TensorMapRecipe recipe) {
  NamePointer(slot, false);
  const size_t pointer =
      std::ranges::find(kernel_.pointers, slot, &Pointer::slot) - kernel_.pointers.begin();
  std::string name = absl::StrCat("map", kernel_.tensor_maps.size());
  kernel_.tensor_maps.push_back({name, pointer, offset, std::move(recipe)});
  return name;
}

std::optional<PlainVector> Emitter::AsPlainVector(const Hook& hook) {
  const Expr load = exprs_[hook.loaded.value()];
  if (load.kind != Expr::Kind::kLoad) return std::nullopt;
  const Expr vector = exprs_[Vectorize(exprs_, hook).loaded.value()];
  if (vector.kind != Expr::Kind::kLoad || exprs_[vector.operands[1]].Uses(Variable::kLane)) {
    return std::nullopt;
  }
  const int slot = static_cast<int>(load.number);
  const int bytes = hook.width * SizeOf(load.type);
  const std::optional<Neighbors> access =
      FindNeighbors(exprs_, vector.operands[0], hook.width, job_.slots[slot]);
  if (!access || access->backward || access->access_bytes != bytes) return std::nullopt;
  return PlainVector{slot, load.operands[0], load.operands[1], bytes};
}

void Emitter::AddHook(const Hook& hook) { methods_ += WriteHook(*this, Vectorize(exprs_, hook)); }

void Emitter::AddPasses(absl::Span<const Hook> hooks, bool carry) {
  std::vector<Hook> passes;
  for (const Hook& hook : hooks) passes.push_back(Vectorize(exprs_, hook));

  // A value is carried from the pass that first computes it, if a later pass gets to it.
  absl::flat_hash_map<ExprId, size_t> computed_in;
  absl::flat_hash_set<ExprId> seen;
  std::vector<std::vector<HookParameter::Part<ExprId>>> saved(passes.size());
  Traits fields;
  for (size_t pass = 0; carry && pass < passes.size(); ++pass) {
    const auto is_carried = [&](ExprId id) {
      const auto found = computed_in.find(id);
      if (found == computed_in.end()) return false;
      if (seen.insert(id).second) {
        const std::string field = absl::StrCat("c", seen.size());
        saved[found->second].push_back({id, {".", field, "[", Code::Lane(), "]"}});
        fields.Member(absl::StrCat(TypeOf(exprs_[id]), " ", field, "[", passes[pass].width, "];"));
      }
      return true;
    };
    for (const ExprId id : exprs_.Reach(Roots({passes[pass]}), is_carried)) {
      const Expr& expr = exprs_[id];
      const bool per_element = expr.Uses(Variable::kColumn) || expr.Uses(Variable::kLane);
      if (per_element && expr.reads_memory && !expr.range) computed_in[id] = pass;
    }
  }
  Struct("Carried", fields);

  HookParameter carried{"Carried&", "carried"};
  for (size_t pass = 0; pass < passes.size(); ++pass) {
    carried.outputs = saved[pass];
    passes[pass].parameters.push_back(carried);
    methods_ += WriteHook(*this, passes[pass]);
    std::ranges::copy(saved[pass], std::back_inserter(carried.computed));
  }
}

Kernel Emitter::Finish(int64_t blocks, int threads, int64_t shared_bytes) && {
  Cover(blocks);
  Constant("kThreads", threads);
  Constant("kSharedBytes", shared_bytes);
  kernel_.members = members_ + methods_;
  kernel_.geometry.grid = {blocks, 1, 1};
  kernel_.geometry.block = {threads, 1, 1};
  kernel_.geometry.shared_bytes = shared_bytes;
  return std::move(kernel_);
}

}  // namespace shapevm
