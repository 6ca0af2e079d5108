// The algebra of indices. It merges axes, drops bounds checks and exposes vector accesses.
//
// Every rule holds for all integers in the operands' ranges, with division rounding down, so an
// index stays exact even where a guard will discard it.
#include <algorithm>
#include <numeric>
#include <utility>

#include "base/math.h"
#include "ops/expr/expr.h"

namespace shapevm {
namespace {

using Kind = Expr::Kind;
using Term = LinearForm::Term;
__extension__ using Wide = __int128;

int64_t Magnitude(const Range& range) { return std::max(-range.low, range.high); }

void Accumulate(LinearForm& sum, const LinearForm& addend, int64_t factor) {
  sum.offset += addend.offset * factor;
  for (const Term& term : addend.terms) {
    auto* same = std::ranges::find(sum.terms, term.atom, &Term::atom);
    if (same == sum.terms.end()) same = sum.terms.insert(same, {term.atom, 0});
    same->factor += term.factor * factor;
    if (same->factor == 0) sum.terms.erase(same);
  }
}

// form = whole * divisor + rest.
struct Division {
  LinearForm whole;
  LinearForm rest;
};

Division Divide(const LinearForm& form, int64_t divisor) {
  Division parts{.rest = {.offset = form.offset}};
  for (const Term& term : form.terms) {
    if (term.factor % divisor == 0) {
      parts.whole.terms.push_back({term.atom, term.factor / divisor});
    } else {
      parts.rest.terms.push_back(term);
    }
  }
  return parts;
}

}  // namespace

LinearForm ExprPool::Linear(ExprId index) const {
  const Expr& expr = exprs_[index];
  if (expr.kind == Kind::kConstant) return {{}, expr.number};
  if (expr.kind != Kind::kSum) return {{{index, 1}}};
  LinearForm form{{}, expr.number};
  for (size_t i = 0; i < expr.operands.size(); ++i) {
    form.terms.push_back({expr.operands[i], expr.factors[i]});
  }
  return form;
}

Range ExprPool::RangeOf(const LinearForm& form) const {
  Range range{form.offset, form.offset};
  for (const auto& [atom, factor] : form.terms) {
    const Range& own = *exprs_[atom].range;
    range.low += factor * (factor > 0 ? own.low : own.high);
    range.high += factor * (factor > 0 ? own.high : own.low);
  }
  return range;
}

// Joins one pair of neighboring digits: x%m + x/m*m is x, and x%m + x/m%n*m is x%(m*n).
bool ExprPool::JoinDigits(LinearForm& form) {
  for (const Term low : form.terms) {
    if (exprs_[low.atom].kind != Kind::kModulo) continue;
    const ExprId x = exprs_[low.atom].operands[0];
    const int64_t base = exprs_[low.atom].number;
    for (const Term high : form.terms) {
      if (Wide{low.factor} * base != high.factor) continue;
      const ExprId quotient = Quotient(x, base);
      const Expr digit = exprs_[high.atom];
      const bool partial = digit.kind == Kind::kModulo && digit.operands[0] == quotient;
      if (high.atom != quotient && !partial) continue;
      Accumulate(form, {{low, high}}, -1);
      Accumulate(form, Linear(partial ? Modulo(x, base * digit.number) : x), low.factor);
      return true;
    }
  }
  return false;
}

ExprId ExprPool::Sum(LinearForm form) {
  while (JoinDigits(form)) {
  }
  if (form.terms.empty()) return Index(form.offset);
  if (form.terms.size() == 1 && form.terms[0].factor == 1 && form.offset == 0) {
    return form.terms[0].atom;
  }
  std::ranges::sort(form.terms, {}, &Term::atom);
  Expr sum{.kind = Kind::kSum, .type = DType::kI64, .number = form.offset, .range = RangeOf(form)};
  for (const auto& [atom, factor] : form.terms) {
    sum.operands.push_back(atom);
    sum.factors.push_back(factor);
  }
  return Intern(std::move(sum));
}

ExprId ExprPool::MultiplyAdd(ExprId a, int64_t factor, ExprId b) {
  if (a == zero_) return b;
  if (b == zero_ && factor == 1) return a;
  return Dot({a, b}, {factor, 1});
}

ExprId ExprPool::Dot(absl::Span<const ExprId> indices, absl::Span<const int64_t> factors) {
  LinearForm form;
  for (size_t i = 0; i < indices.size(); ++i) {
    if (indices[i] != zero_) Accumulate(form, Linear(indices[i]), factors[i]);
  }
  return Sum(std::move(form));
}

// Succeeds if the terms that `divisor` does not divide can never carry: (4*a + b)/4 is a for b < 4.
std::optional<ExprId> ExprPool::QuotientWithoutDividing(const LinearForm& form, int64_t divisor) {
  auto [whole, rest] = Divide(form, divisor);
  const Range range = RangeOf(rest);
  whole.offset = FloorDiv(range.low, divisor);
  if (whole.offset != FloorDiv(range.high, divisor)) return std::nullopt;
  return Sum(std::move(whole));
}

// Finds a unit above 1 that divides `multiple` and whose quotient takes no dividing.
std::optional<ExprPool::Coarse> ExprPool::Coarsen(LinearForm form, int64_t multiple) {
  std::ranges::sort(form.terms, std::greater(), [](Term term) { return std::abs(term.factor); });
  int64_t unit = multiple;
  for (const Term& term : form.terms) {
    unit = std::gcd(unit, term.factor);
    if (unit == 1) break;
    if (const auto quotient = QuotientWithoutDividing(form, unit)) return Coarse{*quotient, unit};
  }
  return std::nullopt;
}

ExprId ExprPool::Quotient(ExprId dividend, int64_t divisor) {
  const LinearForm form = Linear(dividend);
  if (const auto quotient = QuotientWithoutDividing(form, divisor)) return *quotient;

  auto [whole, rest] = Divide(form, divisor);
  whole.offset = FloorDiv(RangeOf(rest).low, divisor);
  rest.offset -= whole.offset * divisor;
  const ExprId x = Sum(rest);
  const Expr expr = exprs_[x];
  ExprId quotient = 0;
  if (const auto coarse = Coarsen(rest, divisor)) {
    quotient = Quotient(coarse->quotient, divisor / coarse->unit);
  } else if (expr.kind == Kind::kQuotient) {
    quotient = Quotient(expr.operands[0], expr.number * divisor);
  } else if (expr.kind == Kind::kModulo && expr.number % divisor == 0) {
    quotient = Modulo(Quotient(expr.operands[0], divisor), expr.number / divisor);
  } else {
    const Range range{expr.range->low / divisor, expr.range->high / divisor};
    quotient = Intern({Kind::kQuotient, DType::kI64, divisor, {x}, {}, {}, range});
  }
  return MultiplyAdd(quotient, 1, Sum(std::move(whole)));
}

ExprId ExprPool::Modulo(ExprId dividend, int64_t divisor) {
  LinearForm rest = Divide(Linear(dividend), divisor).rest;
  rest.offset -= FloorDiv(RangeOf(rest).low, divisor) * divisor;
  const ExprId x = Sum(rest);
  if (RangeOf(rest).high < divisor) return x;

  if (const auto coarse = Coarsen(rest, divisor)) {
    const ExprId upper = Modulo(coarse->quotient, divisor / coarse->unit);
    return Dot({upper, x, coarse->quotient}, {coarse->unit, 1, -coarse->unit});
  }
  const Expr& expr = exprs_[x];
  if (expr.kind == Kind::kModulo && expr.number % divisor == 0) {
    return Modulo(expr.operands[0], divisor);
  }
  return Intern({Kind::kModulo, DType::kI64, divisor, {x}, {}, {}, Range{0, divisor - 1}});
}

ExprId ExprPool::IsNegative(ExprId index) {
  LinearForm form = Linear(index);
  const Range range = RangeOf(form);
  if (range.high < 0 || range.low >= 0) return Bool(range.high < 0);
  if (const auto coarse = Coarsen(form, 0)) return IsNegative(coarse->quotient);
  const ExprId bound = Index(-std::exchange(form.offset, 0));
  return Intern({Kind::kScalar, DType::kBool, 0, {Sum(form), bound}, {}, ScalarOp::kLess});
}

std::optional<ExprId> ExprPool::ApplyToIndices(ScalarOp op, ExprId a, ExprId b) {
  const Range x = *exprs_[a].range;
  const Range y = *exprs_[b].range;
  const bool can_add = Magnitude(x) + Magnitude(y) <= kMaxElements;
  const bool can_multiply = Wide{Magnitude(x)} * Magnitude(y) <= kMaxElements;
  const bool can_divide = x.low >= 0 && y.low == y.high && y.low > 0;
  const auto opaque = [&](Range range) {
    return Intern({Kind::kScalar, DType::kI64, 0, {a, b}, {}, op, range});
  };
  switch (op) {
    case ScalarOp::kAdd:
    case ScalarOp::kSub:
      if (!can_add) break;
      return MultiplyAdd(b, op == ScalarOp::kAdd ? 1 : -1, a);
    case ScalarOp::kMul:
      if (!can_multiply) break;
      if (x.low == x.high) return Dot({b}, {x.low});
      if (y.low == y.high) return Dot({a}, {y.low});
      if (x.low < 0 || y.low < 0) break;
      return opaque({x.low * y.low, x.high * y.high});
    case ScalarOp::kDiv:
      if (!can_divide) break;
      return Quotient(a, y.low);
    case ScalarOp::kRem:
      if (!can_divide) break;
      return Modulo(a, y.low);
    case ScalarOp::kMin:
      if (x.high <= y.low || y.high <= x.low) return x.high <= y.low ? a : b;
      return opaque({std::min(x.low, y.low), std::min(x.high, y.high)});
    case ScalarOp::kMax:
      if (x.high <= y.low || y.high <= x.low) return x.high <= y.low ? b : a;
      return opaque({std::max(x.low, y.low), std::max(x.high, y.high)});
    case ScalarOp::kLess:
      return IsNegative(MultiplyAdd(b, -1, a));
    case ScalarOp::kLessEqual:
      return IsNegative(Dot({a, b, Index(1)}, {1, -1, -1}));
    default:
      break;
  }
  return std::nullopt;
}

ExprId ExprPool::Flatten(absl::Span<const ExprId> coordinates, const Shape& shape) {
  return Dot(coordinates, View::Contiguous(shape).strides);
}

ExprIds ExprPool::Unflatten(ExprId position, const Shape& shape) {
  ExprIds coordinates(shape.size(), Index(0));
  int64_t remaining = ElementCount(shape);
  for (size_t axis = shape.size(); axis-- > 0 && remaining > 1;) {
    remaining /= shape[axis];
    coordinates[axis] = remaining == 1 ? position : Modulo(position, shape[axis]);
    if (remaining > 1) position = Quotient(position, shape[axis]);
  }
  return coordinates;
}

int64_t ExprPool::Step(ExprId index, Variable variable, int64_t distance) const {
  const std::vector<ExprId> order = Reach({index}, [&](ExprId id) { return !exprs_[id].range; });
  const auto evaluate = [&](int64_t at) {
    absl::InlinedVector<int64_t, 128> values(index + 1);
    for (const ExprId id : order) {
      const Expr& expr = exprs_[id];
      const auto operand = [&](size_t i) { return values[expr.operands[i]]; };
      int64_t value = expr.kind == Kind::kConstant || expr.kind == Kind::kSum ? expr.number : 0;
      for (size_t i = 0; i < expr.factors.size(); ++i) value += expr.factors[i] * operand(i);
      if (expr.kind == Kind::kVariable && expr.Uses(variable)) value = at;
      if (expr.kind == Kind::kQuotient) value = operand(0) / expr.number;
      if (expr.kind == Kind::kModulo) value = operand(0) % expr.number;
      if (expr.Is(ScalarOp::kMin)) value = std::min(operand(0), operand(1));
      if (expr.Is(ScalarOp::kMax)) value = std::max(operand(0), operand(1));
      values[id] = value;
    }
    return values[index];
  };
  return evaluate(distance) - evaluate(0);
}

}  // namespace shapevm
