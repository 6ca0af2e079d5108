#include "ops/fuse/merges.h"

#include <algorithm>

#include "absl/functional/function_ref.h"
#include "ops/fuse/unpacking.h"

namespace shapevm {
namespace {

using enum Variable;

constexpr size_t kMaxNormSums = 2;  // A layer norm's, for which matmul/norm.cuh has room.

// Drops each group that `merge` has moved into the next.
void MergeNeighbors(std::vector<Group>& groups,
                    absl::FunctionRef<bool(const Group& first, Group& second)> merge) {
  size_t kept = 0;
  for (size_t i = 0; i < groups.size(); ++i) {
    if (i + 1 < groups.size() && merge(groups[i], groups[i + 1])) continue;
    if (kept != i) groups[kept] = std::move(groups[i]);
    ++kept;
  }
  groups.resize(kept);
}

// Whether the row program does nothing but normalize one row into all of a temporary slot.
bool IsNorm(const Group& group, const family::Reduce& program, const std::vector<Slot>& slots) {
  const auto is_sum = [&](const family::Reduce::Reduction& each) {
    return each.combiner == Combiner::kSum && group.exprs[each.value].type == DType::kF32;
  };
  if (!Same(program.rows, 1) || group.stores.size() != 1 ||
      program.reductions.size() > kMaxNormSums ||
      !std::ranges::all_of(program.reductions, is_sum)) {
    return false;
  }
  const Slot& slot = slots[group.stores[0].slot];
  return slot.kind == Slot::Kind::kTemporary && Same(slot.count, program.columns) &&
         group.exprs[group.stores[0].index].kind == Expr::Kind::kVariable &&
         group.exprs[group.stores[0].index].Uses(kColumn);
}

// Whether the matmul's one row is the whole slot, in order, and no part of its other operand.
bool MultipliesRow(const Group& group, const family::Matmul& matmul, int slot, Size count) {
  const ExprPool& exprs = group.exprs;
  const Expr& a = exprs[matmul.a];
  if (!Same(matmul.batches, 1) || !Same(matmul.rows, 1) || !Same(matmul.inner, count) ||
      !IsMultiple(count, kGemvGranularity) || a.kind != Expr::Kind::kLoad || a.number != slot) {
    return false;
  }
  const Expr& index = exprs[a.operands[0]];
  return index.kind == Expr::Kind::kVariable && index.Uses(kInner) &&
         exprs.AsConstant(a.operands[1]) == 1 &&
         std::ranges::count(exprs.Reach({matmul.b}), matmul.a) == 0;
}

const family::Scatter* AsSingleUpdate(const Group& group) {
  const auto* scatter = std::get_if<family::Scatter>(&group.operation);
  return scatter != nullptr && scatter->unique && scatter->updates.size() == 1 ? scatter : nullptr;
}

}  // namespace

void AbsorbNorms(Schedule& schedule) {
  std::vector<int> loads;  // Of each slot.
  MergeNeighbors(schedule.groups, [&](const Group& norm, Group& product) {
    const auto* program = std::get_if<family::Reduce>(&norm.operation);
    auto* matmul = std::get_if<family::Matmul>(&product.operation);
    if (program == nullptr || matmul == nullptr || !IsNorm(norm, *program, schedule.slots))
      return false;
    const Store& store = norm.stores[0];
    if (!MultipliesRow(product, *matmul, store.slot, program->columns)) return false;
    if (loads.empty()) {
      loads.resize(schedule.slots.size());
      for (const Group* group = &product; group != std::to_address(schedule.groups.end());
           ++group) {
        for (const ExprId load : group->Loads()) ++loads[group->exprs[load].number];
      }
    }
    if (loads[store.slot] > 1) return false;

    ExprPool& exprs = product.exprs;
    const auto import = [&](ExprId value) {
      return exprs.Substitute(exprs.Import(norm.exprs, value),
                              {{kColumn, exprs.Coordinate(kInner, matmul->inner)}});
    };
    for (const auto& sum : program->reductions) matmul->norm_sums.push_back(import(sum.value));
    matmul->a = import(store.value);
    return true;
  });
}

void PairScatters(const Boundary& boundary, Schedule& schedule) {
  MergeNeighbors(schedule.groups, [&](const Group& first, Group& second) {
    const family::Scatter* a = AsSingleUpdate(first);
    const family::Scatter* b = AsSingleUpdate(second);
    if (a == nullptr || b == nullptr || a->combiner != b->combiner || !Same(a->columns, b->columns))
      return false;
    const Store update = a->updates[0];
    const int other = b->updates[0].slot;
    const Slot& written = schedule.slots[other];
    const int tied =
        written.kind == Slot::Kind::kOutput ? boundary.outputs[written.number].tied_input : -1;
    if (update.slot == other || schedule.slots[update.slot].type != schedule.slots[other].type ||
        second.Reads(update.slot) || first.Reads(other) || first.Reads(tied)) {
      return false;
    }
    const Store moved = {update.slot, second.exprs.Import(first.exprs, update.index),
                         second.exprs.Import(first.exprs, update.value)};
    std::get<family::Scatter>(second.operation).updates.push_back(moved);
    return true;
  });
}

}  // namespace shapevm
