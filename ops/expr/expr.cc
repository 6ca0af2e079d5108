// Builds, rewrites and prints expressions. Their index algebra is in algebra.cc.
#include "ops/expr/expr.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/hash.h"

namespace shapevm {

using Kind = Expr::Kind;

std::string Name(Variable variable) {
  constexpr std::array kNames = {"batch", "row", "column", "inner", "depth", "lane"};
  const auto number = static_cast<size_t>(variable);
  return number < kNames.size() ? kNames[number] : absl::StrCat("result", number - kNames.size());
}

double FloatFromBits(DType type, int64_t bits) {
  if (type == DType::kF64) return std::bit_cast<double>(bits);
  const auto word = static_cast<uint32_t>(bits);
  if (type != DType::kF16) return std::bit_cast<float>(type == DType::kBF16 ? word << 16 : word);
  // In an f32's places, only the exponent's bias differs.
  const uint32_t magnitude = (word & 0x7fff) << 13;
  const bool is_finite = (word & 0x7c00) != 0x7c00;
  const double value =
      std::bit_cast<float>(is_finite ? magnitude : magnitude | 0x7f800000) * 0x1p112;
  return (word & 0x8000) != 0 ? -value : value;
}

ExprId& ExprPool::Bucket(const Expr& expr) {
  return buckets_[HashWords(expr.kind, expr.op, expr.number, expr.operands, expr.factors) &
                  (buckets_.size() - 1)];
}

void ExprPool::Grow() {
  buckets_.assign(std::max<size_t>(64, 2 * buckets_.size()), kNone);
  exprs_.reserve(buckets_.size());
  next_.resize(buckets_.size());
  for (ExprId id = 0; id < size(); ++id) next_[id] = std::exchange(Bucket(exprs_[id]), id);
}

ExprId ExprPool::Intern(Expr&& expr) {
  if (expr.kind != Kind::kConstant && expr.range && Same(expr.range->low, expr.range->high) &&
      expr.kind != Kind::kCheck) {
    return Index(expr.range->low);
  }
  if (exprs_.size() == buckets_.size()) Grow();
  ExprId& bucket = Bucket(expr);
  const auto same = [](Size a, Size b) { return Same(a, b); };
  const auto identity = [](const Expr& e) {
    return std::tie(e.kind, e.type, e.op, e.range, e.operands);
  };
  for (ExprId id = bucket; id != kNone; id = next_[id]) {
    const Expr& known = exprs_[id];
    if (same(known.number, expr.number) && identity(known) == identity(expr) &&
        std::ranges::equal(known.factors, expr.factors, same)) {
      return id;
    }
  }

  is_open_ |= expr.number.is_open() || IsOpen(expr.factors) ||
              (expr.range && IsOpen({expr.range->low, expr.range->high}));
  expr.variables = expr.kind == Kind::kVariable ? 1U << expr.number : 0;
  expr.reads_memory = expr.kind == Kind::kLoad;
  for (const ExprId operand : expr.operands) {
    expr.variables |= exprs_[operand].variables;
    expr.reads_memory |= exprs_[operand].reads_memory;
  }
  const ExprId id = size();
  next_[id] = std::exchange(bucket, id);
  exprs_.push_back(std::move(expr));
  return id;
}

ExprId ExprPool::Index(Size value) {
  if (!Same(value, 0)) return Constant(DType::kI64, value);
  if (zero_ == kNone) zero_ = Constant(DType::kI64, 0);
  return zero_;
}

ExprId ExprPool::Constant(DType type, Size bits) {
  Expr expr{Kind::kConstant, type, bits};
  if (type == DType::kI64 && bits >= -kMaxElements && bits <= kMaxElements) {
    expr.range = Range{bits, bits};
  }
  return Intern(std::move(expr));
}

std::optional<int64_t> ExprPool::AsConstant(ExprId id) const {
  if (exprs_[id].kind != Kind::kConstant || exprs_[id].number.is_open()) return std::nullopt;
  return exprs_[id].number;
}

ExprId ExprPool::Coordinate(Variable variable, Size size) {
  return Intern({.kind = Kind::kVariable,
                 .type = DType::kI64,
                 .number = static_cast<int64_t>(variable),
                 .range = Range{0, size - 1}});
}

ExprId ExprPool::Value(Variable variable, DType type) {
  return Intern({Kind::kVariable, type, static_cast<int64_t>(variable)});
}

std::optional<double> ExprPool::AsFloat(ExprId id) const {
  const Expr* expr = &exprs_[id];
  double limit = INFINITY;  // Up to which whole numbers survive the casts on the way.
  for (; expr->Is(ScalarOp::kCast) && IsFloat(expr->type); expr = &exprs_[expr->operands[0]]) {
    if (SizeOf(expr->type) <= SizeOf(exprs_[expr->operands[0]].type)) limit = 256;
  }
  if (expr->kind != Kind::kConstant || !IsFloat(expr->type)) return std::nullopt;
  const double value = FloatFromBits(expr->type, expr->number);
  const bool survives = std::isinf(limit) || std::isinf(value) ||
                        (std::abs(value) <= limit && value == std::trunc(value));
  return survives ? std::optional(value) : std::nullopt;
}

ExprId ExprPool::Apply(ScalarOp op, DType type, absl::Span<const ExprId> operands) {
  const ExprId a = operands.front();
  const ExprId b = operands.back();
  const Expr& first = exprs_[a];
  if (op == ScalarOp::kSelect) return Select(a, operands[1], b);
  if (op == ScalarOp::kCast) {
    if (first.type == type) return a;
    const bool undoes_widening = IsHalf(type) && first.Is(ScalarOp::kCast);
    if (undoes_widening && exprs_[first.operands[0]].type == type) return first.operands[0];
  }
  if (first.type == DType::kBool) {
    if (op == ScalarOp::kNot && AsConstant(a)) return Bool(first.number == 0);
    if (op == ScalarOp::kAnd && AsConstant(a)) return first.number != 0 ? b : a;
    if (op == ScalarOp::kAnd && AsConstant(b)) return exprs_[b].number != 0 ? a : b;
  }
  if (operands.size() == 2 && first.range && exprs_[b].range) {
    if (const std::optional<ExprId> index = ApplyToIndices(op, a, b)) return *index;
  }
  return Intern({Kind::kScalar, type, 0, {operands.begin(), operands.end()}, {}, op});
}

ExprId ExprPool::Select(ExprId condition, ExprId a, ExprId b) {
  if (const std::optional<int64_t> holds = AsConstant(condition)) return *holds != 0 ? a : b;
  if (a == b) return a;
  const Expr& x = exprs_[a];
  const Expr& y = exprs_[b];
  if (x.kind == Kind::kLoad && x.operands[1] == condition && AsConstant(b) == 0) return a;

  // Halves that only move are never converted.
  if (x.Is(ScalarOp::kCast) && y.Is(ScalarOp::kCast)) {
    const DType from = exprs_[x.operands[0]].type;
    if (IsHalf(from) && from == exprs_[y.operands[0]].type) {
      return Cast(Select(condition, x.operands[0], y.operands[0]), DType::kF32);
    }
  }
  Expr expr{Kind::kScalar, x.type, 0, {condition, a, b}, {}, ScalarOp::kSelect};
  if (x.range && y.range) {
    expr.range = {Lesser(x.range->low, y.range->low), Greater(x.range->high, y.range->high)};
  }
  return Intern(std::move(expr));
}

ExprId ExprPool::Load(int buffer, DType type, ExprId index, ExprId guard) {
  if (AsConstant(guard) == 0) return Constant(type, 0);
  return Intern({Kind::kLoad, type, buffer, {index, guard}});
}

ExprId ExprPool::Check(ExprId index, Size size, ExprId guard, bool from_end) {
  const std::optional<Range> range = exprs_[index].range;
  if (range && range->IsWithin(0, size)) return index;
  return Intern({.kind = Kind::kCheck,
                 .type = DType::kI64,
                 .number = size,
                 .operands = {index, guard, Bool(from_end)},
                 .range = Range{0, size - 1}});
}

ExprId ExprPool::After(ExprId value, ExprId check) {
  if (exprs_[check].kind != Kind::kCheck) return value;
  const std::vector<ExprId> reached = Reach({value}, [&](ExprId id) { return id < check; });
  if (std::ranges::find(reached, check) != reached.end()) return value;
  return Intern({Kind::kAfter, exprs_[value].type, 0, {value, check}});
}

ExprId ExprPool::Rebuild(const Expr& expr) {
  switch (expr.kind) {
    case Kind::kSum:
      return MultiplyAdd(Index(expr.number), 1, Dot(expr.operands, expr.factors));
    case Kind::kQuotient:
      return Quotient(expr.operands[0], expr.number);
    case Kind::kModulo:
      return Modulo(expr.operands[0], expr.number);
    case Kind::kScalar:
      return Apply(expr.op, expr.type, expr.operands);
    case Kind::kLoad:
      return Load(static_cast<int>(expr.number), expr.type, expr.operands[0], expr.operands[1]);
    case Kind::kCheck:
      return Check(expr.operands[0], expr.number, expr.operands[1],
                   AsConstant(expr.operands[2]) == 1);
    case Kind::kAfter:
      return After(expr.operands[0], expr.operands[1]);
    default:
      return Intern(Expr(expr));
  }
}

ExprId ExprPool::Replace(ExprId root, absl::flat_hash_map<ExprId, ExprId> replacements) {
  const auto replaced = [&](ExprId id) {
    const auto found = replacements.find(id);
    return found == replacements.end() ? id : found->second;
  };
  for (const ExprId id : Reach({root}, [&](ExprId each) { return replacements.contains(each); })) {
    Expr expr = exprs_[id];
    std::ranges::transform(expr.operands, expr.operands.begin(), replaced);
    if (expr.operands != exprs_[id].operands) replacements[id] = Rebuild(expr);
  }
  return replaced(root);
}

ExprId ExprPool::Substitute(ExprId root,
                            const absl::flat_hash_map<Variable, ExprId>& replacements) {
  absl::flat_hash_map<ExprId, ExprId> by_id;
  for (const ExprId id : Reach({root})) {
    if (exprs_[id].kind != Kind::kVariable) continue;
    const auto found = replacements.find(exprs_[id].variable());
    if (found != replacements.end()) by_id[id] = found->second;
  }
  return Replace(root, std::move(by_id));
}

ExprId ExprPool::Import(const ExprPool& other, ExprId root) {
  absl::flat_hash_map<ExprId, ExprId> own;
  for (const ExprId id : other.Reach({root})) {
    Expr expr = other[id];
    for (ExprId& operand : expr.operands) operand = own.at(operand);
    own[id] = Rebuild(expr);
  }
  return own.at(root);
}

ExprId ExprPool::Specialize(ExprId root) {
  if (!is_open_) return root;
  absl::flat_hash_map<ExprId, ExprId> fixed;
  for (const ExprId id : Reach({root})) {
    Expr expr = exprs_[id];
    for (ExprId& operand : expr.operands) operand = fixed.at(operand);
    for (Size& factor : expr.factors) factor = factor.value();
    expr.number = expr.number.value();
    if (expr.range) expr.range = {expr.range->low.value(), expr.range->high.value()};
    fixed[id] = Rebuild(expr);
  }
  return fixed.at(root);
}

std::vector<ExprId> ExprPool::Reach(absl::Span<const ExprId> roots,
                                    absl::FunctionRef<bool(ExprId)> skip) const {
  // Depth first, so that the order follows the structure and not the history of the pool.
  std::vector<ExprId> order;
  absl::InlinedVector<bool, 512> seen(exprs_.size());
  absl::InlinedVector<std::pair<ExprId, size_t>, 32> path;
  const auto enter = [&](ExprId id) {
    if (!std::exchange(seen[id], true) && !skip(id)) path.emplace_back(id, 0);
  };
  for (const ExprId root : roots) {
    enter(root);
    while (!path.empty()) {
      auto& [id, next_operand] = path.back();
      if (next_operand < exprs_[id].operands.size()) {
        enter(exprs_[id].operands[next_operand++]);
      } else {
        order.push_back(id);
        path.pop_back();
      }
    }
  }
  return order;
}

}  // namespace shapevm
