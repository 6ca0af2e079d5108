#include "ops/fuse/group.h"

#include <algorithm>

#include "base/overloaded.h"

namespace shapevm {

std::vector<ExprId> Group::Operands() const {
  using Ids = std::vector<ExprId>;
  return std::visit(Overloaded{
                        [](const family::Reduce& reduce) {
                          Ids values;
                          for (const auto& each : reduce.reductions) values.push_back(each.value);
                          return values;
                        },
                        [](const family::Scatter& op) {
                          Ids values;
                          for (const Store& each : op.updates)
                            values.insert(values.end(), {each.index, each.value});
                          return values;
                        },
                        [](const family::Matmul& op) {
                          Ids values = {op.a, op.b};
                          values.insert(values.end(), op.norm_sums.begin(), op.norm_sums.end());
                          return values;
                        },
                        [](const family::Stencil& op) {
                          return Ids{op.x, op.filter};
                        },
                        [](const family::Attention& op) {
                          return Ids{op.q, op.k, op.score, op.v, op.sink};
                        },
                        [](const auto& op) { return Ids{op.value}; },
                    },
                    operation);
}

void Group::SubstituteInStores(const absl::flat_hash_map<Variable, ExprId>& replacements) {
  for (Store& store : stores) {
    store.index = exprs.Substitute(store.index, replacements);
    store.value = exprs.Substitute(store.value, replacements);
  }
}

std::vector<ExprId> Group::Loads() const {
  std::vector<ExprId> roots = Operands();
  for (const Store& store : stores) roots.push_back(store.value);
  std::vector<ExprId> loads = exprs.Reach(roots);
  std::erase_if(loads, [&](ExprId id) { return exprs[id].kind != Expr::Kind::kLoad; });
  return loads;
}

bool Group::Reads(int slot) const {
  return std::ranges::any_of(Loads(), [&](ExprId id) { return exprs[id].number == slot; });
}

Shape Group::Extents() const {
  return std::visit(Overloaded{
                        [](const family::Map& op) { return op.shape; },
                        [](const family::Scatter& op) { return Shape{op.columns}; },
                        [](const family::Matmul& op) {
                          return Shape{op.batches, op.rows, op.columns, op.inner};
                        },
                        [](const family::Stencil& op) {
                          return Shape{op.batches, op.rows, op.columns, op.lines * op.taps};
                        },
                        [](const family::Attention& op) {
                          return Shape{op.batches, op.rows, op.keys, op.depth + op.columns};
                        },
                        [](const auto& op) {
                          return Shape{op.rows, op.columns};
                        },
                    },
                    operation);
}

Group CopyGroup(int from, int to, DType type, Size count) {
  Group group;
  ExprPool& exprs = group.exprs;
  const ExprId column = exprs.Coordinate(Variable::kColumn, count);
  group.operation = family::Map{{count}, exprs.Load(from, type, column, exprs.Bool(true))};
  group.stores = {{to, column, exprs.Value(Result(0), type)}};
  return group;
}

}  // namespace shapevm
