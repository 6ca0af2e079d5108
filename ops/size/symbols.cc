#include "ops/size/symbols.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/hash.h"

namespace shapevm {
namespace {

using FormulaKind = Formula::Kind;

// The formula, where `of` gives each of its parts. No divisor is below 1 while the guards hold.
int64_t Evaluate(const Formula& formula, auto of) {
  if (formula.kind == FormulaKind::kMax) return std::max(of(formula.first), of(formula.second));
  if (formula.kind == FormulaKind::kFloorDiv)
    return FloorDiv(of(formula.first), std::max<int64_t>(of(formula.second), 1));
  int64_t sum = 0;
  for (const auto& [atoms, coefficient] : formula.polynomial.terms()) {
    int64_t product = coefficient;
    for (Formula* atom : atoms) product = SaturatingMultiply(product, of(Size::Of(atom)));
    sum = SaturatingAdd(sum, product);
  }
  return sum;
}

std::string DescribeInterval(const Interval& interval) {
  if (interval.low == interval.high) return absl::StrCat(interval.low);
  return absl::StrCat("in ", interval.low, "..", interval.high);
}

}  // namespace

// Four times as wide as the one before. Narrower ranges would fit their tilings better, but each
// costs a plan and some compiles. Their ends are those of tiles: 16 rows for GEMV, 64 for wgmma.
Interval RangeAround(int64_t value) {
  if (value < 2 || value > kSaturated / 4) return {value, value};
  const int64_t high = int64_t{1} << RoundUp(std::bit_width<uint64_t>(value - 1), 2);
  return {high / 4 + 1, high};
}

Interval AtomBounds(FormulaKind kind, Interval first, Interval second) {
  const auto [low, high] = first;
  if (kind == FormulaKind::kMax) return {std::max(low, second.low), std::max(high, second.high)};
  const int64_t least = std::max<int64_t>(second.low, 1);
  const int64_t most = std::max<int64_t>(second.high, 1);
  return {low == -kSaturated ? low : FloorDiv(low, low < 0 ? least : most),
          high == kSaturated ? high : FloorDiv(high, high < 0 ? most : least)};
}

Size Symbols::Add(std::string name, int64_t value) {
  const Interval range = RangeAround(value);
  if (range.low == range.high) return value;
  return Add({std::move(name), range, range.high / 2, value});
}

Size Symbols::AddOne(std::string name) {
  return Add({std::move(name), {1, RangeAround(2).high}, 1, 1});
}

Size Symbols::Add(Symbol symbol) {
  Formula& formula = Append({.kind = FormulaKind::kSymbol,
                             .symbol = static_cast<int>(symbols_.size()),
                             .bounds = symbol.range,
                             .nominal = symbol.nominal,
                             .value = symbol.value});
  symbols_.push_back(std::move(symbol));
  return Size::Of(&formula);
}

Dims Symbols::values() const {
  Dims values;
  for (const Symbol& symbol : symbols_) values.push_back(symbol.value);
  return values;
}

Formula& Symbols::Append(Formula formula) {
  formula.symbols = this;
  formula.number = static_cast<int>(formulas_.size());
  formula.moves = moves_;
  formula.allowed = formula.bounds;
  if (formula.kind != FormulaKind::kSymbol) {
    formula.nominal = Evaluate(formula, [](Size part) { return part.nominal(); });
    formula.value = Evaluate(formula, [](Size part) { return part.value(); });
  }
  Formula& added = formulas_.emplace_back(std::move(formula));
  if (added.kind != FormulaKind::kPolynomial) added.polynomial.Add({{&added}, 1});
  return added;
}

Size Symbols::Make(Polynomial polynomial) {
  const int64_t offset = polynomial.TakeConstant();
  const Polynomial::Terms& terms = polynomial.terms();
  if (terms.empty()) return offset;
  if (terms.size() == 1 && terms[0].coefficient == 1 && terms[0].atoms.size() == 1)
    return Size::Of(terms[0].atoms[0], offset);
  if (const auto found = polynomials_.find(terms); found != polynomials_.end())
    return Size::Of(found->second, offset);
  Formula& formula = Append(
      {.kind = FormulaKind::kPolynomial, .polynomial = polynomial, .bounds = polynomial.Bounds()});
  polynomials_.emplace(terms, &formula);
  return Size::Of(&formula, offset);
}

Size Symbols::Make(FormulaKind kind, Size first, Size second) {
  return Remember(static_cast<char>(kind), first, second, [&]() -> Size {
    Formula atom{.kind = kind, .first = first, .second = second};
    atom.bounds = AtomBounds(kind, first.bounds(), second.bounds());
    if (atom.bounds.low == atom.bounds.high) return atom.bounds.low;
    return Size::Of(&Append(std::move(atom)));
  });
}

Size Symbols::Remember(char operation, Size a, Size b, absl::FunctionRef<Size()> compute) {
  const std::array<int64_t, 5> key = {operation, a.formula_number(), a.offset(), b.formula_number(),
                                      b.offset()};
  if (const auto found = results_.find(key); found != results_.end()) return found->second;
  const Size result = compute();
  return results_[key] = result;
}

// On demand, since most formulas were only steps of some proof.
int64_t Symbols::ValueOf(Formula& formula) {
  if (formula.moves == moves_) return formula.value;
  formula.value = formula.kind == FormulaKind::kSymbol
                      ? symbols_[formula.symbol].value
                      : Evaluate(formula, [](Size part) { return part.value(); });
  formula.moves = moves_;
  return formula.value;
}

void Symbols::Watch(Formula& formula) {
  if (formula.allowed == formula.bounds && formula.excluded.empty()) guarded_.push_back(&formula);
}

void Symbols::Confine(Formula& formula, Interval allowed) {
  allowed = {std::max(allowed.low, formula.allowed.low),
             std::min(allowed.high, formula.allowed.high)};
  if (allowed == formula.allowed) return;
  Watch(formula);
  formula.allowed = allowed;
}

void Symbols::Exclude(Formula& formula, int64_t number) {
  const Interval allowed = formula.allowed;
  if (number == allowed.low) return Confine(formula, {number + 1, allowed.high});
  if (number == allowed.high) return Confine(formula, {allowed.low, number - 1});
  if (!allowed.Contains(number) || std::ranges::count(formula.excluded, number) > 0) return;
  Watch(formula);
  formula.excluded.push_back(number);
}

Formula* Symbols::FindBrokenGuard() {
  const auto found = std::ranges::find_if(guarded_, [&](Formula* formula) {
    const int64_t value = ValueOf(*formula);
    return !formula->allowed.Contains(value) || std::ranges::count(formula->excluded, value) > 0;
  });
  return found == guarded_.end() ? nullptr : *found;
}

bool Symbols::MoveTo(absl::Span<const int64_t> values) {
  if (std::ranges::equal(symbols_, values, {}, &Symbol::value)) return holds_;
  ++moves_;
  holds_ = true;
  for (size_t i = 0; i < symbols_.size(); ++i) {
    symbols_[i].value = values[i];
    holds_ &= symbols_[i].range.Contains(values[i]);
  }
  holds_ = holds_ && FindBrokenGuard() == nullptr;
  return holds_;
}

void Symbols::Pin() {
  for (Formula& formula : formulas_) {
    if (formula.kind == FormulaKind::kSymbol)
      Confine(formula, {ValueOf(formula), ValueOf(formula)});
  }
}

bool Symbols::ArePreferred() {
  return std::ranges::all_of(
      preferred_, [&](const auto& each) { return each.second.Contains(ValueOf(*each.first)); });
}

void Symbols::RequirePreferred() {
  for (const auto& [formula, values] : preferred_) Confine(*formula, values);
}

std::string Symbols::Objection() {
  const auto object = [](absl::string_view name, int64_t value, const Interval& allowed) {
    if (allowed.Contains(value)) return absl::StrCat(name, " is ", value, ", but must not be");
    return absl::StrCat(name, " is ", value, ", but must be ", DescribeInterval(allowed));
  };
  for (const Symbol& symbol : symbols_) {
    if (!symbol.range.Contains(symbol.value))
      return object(symbol.name, symbol.value, symbol.range);
  }
  Formula* broken = FindBrokenGuard();
  if (broken == nullptr) return "";
  return object(Describe(Size::Of(broken)), broken->value, broken->allowed);
}

bool Symbols::HasFormulasOf(const Symbols& other) const {
  const auto same_term = [](const Polynomial::Term& a, const Polynomial::Term& b) {
    return a.coefficient == b.coefficient &&
           std::ranges::equal(a.atoms, b.atoms, {}, &Formula::number, &Formula::number);
  };
  return std::ranges::equal(formulas_, other.formulas_, [&](const Formula& a, const Formula& b) {
    return a.kind == b.kind && a.bounds == b.bounds && a.nominal == b.nominal &&
           Same(a.first, b.first) && Same(a.second, b.second) &&
           std::ranges::equal(a.polynomial.terms(), b.polynomial.terms(), same_term);
  });
}

size_t Symbols::Hash() const {
  size_t hash = 0;
  for (const Formula& formula : formulas_) hash = HashWords(hash, formula.nominal);
  return hash;
}

std::string Symbols::Describe(Size size) const {
  const auto describe_atom = [&](const Formula& atom) {
    if (atom.kind == FormulaKind::kSymbol) return symbols_[atom.symbol].name;
    return absl::StrCat(atom.kind == FormulaKind::kMax ? "max(" : "floor_div(",
                        Describe(atom.first), ", ", Describe(atom.second), ")");
  };
  std::string text;
  const Polynomial polynomial(size);
  for (const auto& [atoms, coefficient] : polynomial.terms()) {
    if (!text.empty()) absl::StrAppend(&text, coefficient < 0 ? " - " : " + ");
    const int64_t number = text.empty() ? coefficient : std::abs(coefficient);
    absl::string_view times;
    if (number != 1 || atoms.empty()) {
      absl::StrAppend(&text, number);
      times = "*";
    }
    for (const Formula* atom : atoms)
      absl::StrAppend(&text, std::exchange(times, "*"), describe_atom(*atom));
  }
  return text.empty() ? "0" : text;
}

}  // namespace shapevm
