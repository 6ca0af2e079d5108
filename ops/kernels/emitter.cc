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

Hook FetchConstantsHook(Emitter& emitter, absl::Span<const Hook> later) {
  Hook fetch = FetchHook(emitter.exprs(), later);
  fetch.precedes_wait = true;
  std::erase_if(fetch.fetches, [&](ExprId load) {
    return !emitter.slot(static_cast<int>(emitter.exprs()[load].number)).constant;
  });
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

// Rewrites the hook's coordinate as vector * width + lane, keeping its Variable for the vector.
Hook Emitter::Vectorize(Hook hook) {
  ForEachRoot(hook, [&](ExprId& root) {
    if (job_.fit.is_exact) root = exprs_.Specialize(root);
    if (hook.width == 1) return;
    for (const ExprId id : exprs_.Reach({root})) {
      if (exprs_[id].kind != Expr::Kind::kVariable || !exprs_[id].Uses(hook.along)) continue;
      const Size vectors = FloorDiv(exprs_[id].range->high + 1, hook.width);
      const ExprId vector = exprs_.Coordinate(hook.along, vectors);
      const ExprId lane = exprs_.Coordinate(Variable::kLane, hook.width);
      root = exprs_.Substitute(root, {{hook.along, exprs_.MultiplyAdd(vector, hook.width, lane)}});
      return;
    }
  });
  return hook;
}

void Emitter::AddGetter(absl::string_view type, absl::string_view name, absl::string_view tag,
                        absl::string_view value) {
  absl::StrAppend(&methods_, "  DEVICE ", type, " ", name, "(", tag, ") const { return ", value,
                  "; }\n");
}

void Emitter::Cover(Size magnitude) {
  kernel_.wide_index = kernel_.wide_index || job_.Known(magnitude) > kMaxNarrowIndex;
}

void Emitter::AddSize(std::string name, Size value) {
  Cover(value);
  kernel_.quantities.push_back({std::move(name), Quantity::Kind::kIndex, job_.Known(value)});
}

void Emitter::AddArgument(std::string name, Size value) {
  AddSize(std::move(name), value);
  kernel_.quantities.back().is_argument = true;
}

void Emitter::AddFloat(std::string name, float value) {
  kernel_.quantities.push_back(
      {std::move(name), Quantity::Kind::kBits32, std::bit_cast<uint32_t>(value)});
}

std::string Emitter::NameQuantity(Quantity::Kind kind, Size value) {
  if (kind != Quantity::Kind::kBits32 && kind != Quantity::Kind::kBits64) Cover(Magnitude(value));
  kernel_.quantities.push_back({absl::StrCat("s", kernel_.quantities.size()), kind, value});
  return kernel_.quantities.back().name;
}

void Emitter::AddPointer(std::string name, absl::string_view type, int slot, bool writes) {
  kernel_.pointers.push_back({std::move(name), std::string(type), slot, writes});
}

std::string Emitter::NamePointer(int slot, bool writes) {
  const auto found = std::ranges::find(kernel_.pointers, slot, &Pointer::slot);
  if (found != kernel_.pointers.end()) {
    found->writes |= writes;
    return found->name;
  }
  AddPointer(absl::StrCat("p", kernel_.pointers.size()),
             slot == Pointer::kFault ? "Fault" : Name(job_.slots[slot].type), slot, writes);
  return kernel_.pointers.back().name;
}

std::string Emitter::NameTensorMap(int slot, TensorMap map) {
  NamePointer(slot, false);
  map.pointer =
      std::ranges::find(kernel_.pointers, slot, &Pointer::slot) - kernel_.pointers.begin();
  map.name = absl::StrCat("map", kernel_.tensor_maps.size());
  return kernel_.tensor_maps.emplace_back(std::move(map)).name;
}

std::optional<PlainVector> Emitter::AsPlainVector(const Hook& hook) {
  const Expr load = exprs_[hook.loaded.value()];
  if (load.kind != Expr::Kind::kLoad) return std::nullopt;
  const Expr vector = exprs_[Vectorize(hook).loaded.value()];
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

void Emitter::AddHook(const Hook& hook) { methods_ += WriteHook(*this, Vectorize(hook)); }

void Emitter::AddFetchAndLoad(const Hook& hook) {
  methods_ += WriteFetchAndLoad(*this, Vectorize(hook));
}

void Emitter::AddPasses(absl::Span<const Hook> hooks, bool carry, const std::string& type) {
  std::vector<Hook> passes;
  for (const Hook& hook : hooks) passes.push_back(Vectorize(hook));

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
  Struct(type, fields);

  HookParameter carried{type + "&", "carried"};
  for (size_t pass = 0; pass < passes.size(); ++pass) {
    carried.outputs = saved[pass];
    passes[pass].parameters.push_back(carried);
    methods_ += WriteHook(*this, passes[pass]);
    std::ranges::copy(saved[pass], std::back_inserter(carried.computed));
  }
}

Kernel Emitter::Finish(Size blocks, int threads, int64_t shared_bytes) && {
  Cover(blocks);
  Constant("kThreads", threads);
  Constant("kSharedBytes", shared_bytes);
  kernel_.members = members_ + methods_;
  kernel_.blocks = job_.Known(blocks);
  kernel_.geometry.grid = {blocks.value(), 1, 1};
  kernel_.geometry.block = {threads, 1, 1};
  kernel_.geometry.shared_bytes = shared_bytes;
  return std::move(kernel_);
}

}  // namespace shapevm
