#include "ops/size/size.h"

#include <algorithm>
#include <numeric>

#include "ops/size/substitution.h"
#include "ops/size/symbols.h"

namespace shapevm {
namespace {

// One of the two is open.
Symbols& SymbolsOf(Size a, Size b = {}) { return *(a.is_open() ? a : b).formula()->symbols; }

// a - b as formula - threshold. Bounds such as INT64_MAX would overflow the plain difference.
struct Gap {
  Gap(Size a, Size b) {
    const Size difference = Size::Of(a.formula()) - Size::Of(b.formula());
    formula = difference.formula();
    if (__builtin_sub_overflow(b.offset(), a.offset(), &threshold))
      threshold = b.offset() < 0 ? INT64_MIN : INT64_MAX;
    threshold = std::clamp(threshold, -2 * kSaturated, 2 * kSaturated);
  }

  int64_t value() const { return Size::Of(formula).value(); }

  Formula* formula;
  int64_t threshold;
};

// floor(rest / divisor), where no multiple of the divisor is left in `rest`.
Size FloorOfRest(Symbols& symbols, Size rest, Size divisor) {
  if (IsAtMost(0, rest) && IsBelow(rest, divisor)) return 0;
  if (IsBelow(rest, 0) && IsAtMost(-divisor, rest)) return -1;
  if (!divisor.is_open()) {
    // (g * x + c) / (g * d) is (x + c / g) / d, and (x / e + c) / d is (x + c * e) / (e * d).
    const Size open = Size::Of(rest.formula());
    if (const Size common = Gcd(open, divisor); common > 1) {
      return FloorDiv(FloorDiv(open, common) + FloorDiv(rest.offset(), common), divisor / common);
    }
    const Formula& inner = *rest.formula();
    if (inner.kind == Formula::Kind::kFloorDiv && !inner.second.is_open() && !inner.is_free &&
        SaturatingMultiply(inner.second, divisor) < kSaturated) {
      return FloorDiv(inner.first + inner.second * rest.offset(), inner.second * divisor);
    }
  } else if (const Size common = Gcd(rest, divisor); !Same(common, 1)) {
    return FloorDiv(FloorDiv(rest, common), FloorDiv(divisor, common));
  }
  return symbols.Make(Formula::Kind::kFloorDiv, rest, divisor);
}

Size OpenGcd(Symbols& symbols, Size a, Size b) {
  const Polynomial::Term common = Polynomial(a).CommonFactor(Polynomial(b));
  const auto is_positive = [](Size size) { return IsBelow(0, size); };
  for (const auto& [factored, other] : {std::pair(a, b), std::pair(b, a)}) {
    // What is left of one without its own common factor, such as the n + 1 in 64 * (n + 1).
    Polynomial whole(factored);
    if (whole.terms().size() < 2) continue;
    const Size core =
        Magnitude(symbols.Make(whole.TakeMultiples(Polynomial(whole.CommonFactor()))));
    if (is_positive(core) && IsMultiple(factored, core) && IsMultiple(other, core))
      return core * Gcd(FloorDiv(a, core), FloorDiv(b, core));
  }
  const Size product = symbols.Make(Polynomial(common));
  return is_positive(product) ? product : Size(common.coefficient);
}

// The values of its formula at which the size is within the interval.
Interval WithoutOffset(Size size, Interval interval) {
  return {interval.low - size.offset(), interval.high - size.offset()};
}

}  // namespace

int64_t Size::Pin() const {
  const int64_t number = OpenValue();
  OpenEqual(*this, number);
  return number;
}

int64_t Size::OpenValue() const {
  return SaturatingAdd(formula_->symbols->ValueOf(*formula_), offset_);
}

int64_t Size::OpenNominal() const { return SaturatingAdd(formula_->nominal, offset_); }

Interval Size::OpenBounds() const {
  const auto [low, high] = formula_->bounds;
  return {low == -kSaturated ? low : SaturatingAdd(low, offset_),
          high == kSaturated ? high : SaturatingAdd(high, offset_)};
}

int Size::OpenNumber() const { return formula_->number; }

Size Size::OpenAdd(Size a, Size b, int sign) {
  Symbols& symbols = SymbolsOf(b);
  const Size open = symbols.Remember(sign > 0 ? '+' : '-', Of(a.formula_), Of(b.formula_), [&] {
    Polynomial sum(Of(a.formula_));
    sum.Add(b.formula_->polynomial, sign);
    return symbols.Make(std::move(sum));
  });
  return Of(open.formula_, a.offset_ + sign * b.offset_);
}

Size Size::OpenMultiply(Size a, Size b) {
  if (Same(a, 1) || Same(b, 0)) return b;
  if (Same(b, 1) || Same(a, 0)) return a;
  Symbols& symbols = SymbolsOf(a, b);
  return symbols.Remember('*', a, b, [&] {
    const Polynomial left(a);
    const Polynomial right(b);
    Polynomial product;
    for (const Polynomial::Term& term : right.terms()) product.Add(left, term);
    return symbols.Make(std::move(product));
  });
}

Size Size::OpenDivide(Size a, Size b) {
  if (b < 0) return -(a / -b);
  return IsMultiple(a, b) || a >= 0 ? Floor(a, b) : -Floor(-a, b);
}

Size Size::OpenFloor(Size a, Size b) {
  if (Same(b, 1)) return a;
  Symbols& symbols = SymbolsOf(a, b);
  return symbols.Remember('/', a, b, [&] {
    Polynomial rest(a);
    const Size whole = symbols.Make(rest.TakeMultiples(Polynomial(b)));
    if (rest.terms().empty()) return whole;
    return whole + FloorOfRest(symbols, symbols.Make(std::move(rest)), b);
  });
}

bool Size::OpenEqual(Size a, Size b) {
  const Gap gap = a.is_open() ? Gap(a, b) : Gap(b, a);
  Symbols& symbols = SymbolsOf(a, b);
  if (gap.value() != gap.threshold) {
    symbols.Exclude(*gap.formula, gap.threshold);
    return false;
  }
  if (gap.formula->allowed.low != gap.formula->allowed.high) {
    SolveForAnAtom(Of(gap.formula, -gap.threshold));
    symbols.Confine(*gap.formula, {gap.threshold, gap.threshold});
  }
  return true;
}

bool Size::OpenLess(Size a, Size b) {
  // With the open one first, so that the guard is on its own formula.
  const Gap gap = a.is_open() ? Gap(a, b) : Gap(b, a);
  const int64_t split = a.is_open() ? gap.threshold : gap.threshold + 1;
  const bool is_below = gap.value() < split;
  SymbolsOf(a, b).Confine(*gap.formula,
                          is_below ? Interval{INT64_MIN, split - 1} : Interval{split, INT64_MAX});
  return is_below == a.is_open();
}

bool IsAtMost(Size a, Size b) {
  if (a.formula() == b.formula()) return a.offset() <= b.offset();
  if (!a.is_open() || !b.is_open()) return a.bounds().high <= b.bounds().low;
  return (b - a).bounds().low >= 0;
}

bool IsMultiple(Size a, Size divisor) {
  if (!a.is_open() && !divisor.is_open()) return a.offset() % divisor.offset() == 0;
  const Size answer = SymbolsOf(a, divisor).Remember('%', a, divisor, [&]() -> Size {
    Polynomial rest(a);
    rest.TakeMultiples(Polynomial(divisor));
    return rest.terms().empty();
  });
  return Same(answer, 1);
}

Size Greater(Size a, Size b) {
  if (IsAtMost(b, a)) return a;
  if (IsAtMost(a, b)) return b;
  return SymbolsOf(a, b).Make(Formula::Kind::kMax, a, b);
}

Size Gcd(Size a, Size b) {
  if (!a.is_open() && !b.is_open()) return std::gcd(a.offset(), b.offset());
  Symbols& symbols = SymbolsOf(a, b);
  return symbols.Remember('g', a, b, [&] { return OpenGcd(symbols, a, b); });
}

// A difference of sizes may be far from its nominal value, and then needs a range of its own.
int64_t Typical(Size size) {
  if (!size.is_open() || size.bounds().low >= 1) return size.nominal();
  const Interval range = RangeAround(size.value());
  Require(size, range);
  return range.low == range.high ? range.low : range.high / 2;
}

void Require(Size size, Interval interval) {
  if (interval == size.bounds()) return;
  SymbolsOf(size).Confine(*size.formula(), WithoutOffset(size, interval));
}

void Prefer(Size size, Interval interval) {
  if (interval == size.bounds()) return;
  SymbolsOf(size).Prefer(*size.formula(), WithoutOffset(size, interval));
}

bool IsOpen(absl::Span<const Size> sizes) { return std::ranges::any_of(sizes, &Size::is_open); }

bool Same(const Shape& a, const Shape& b) {
  return std::ranges::equal(a, b, [](Size x, Size y) { return Same(x, y); });
}

Dims Pinned(absl::Span<const Size> sizes) { return {sizes.begin(), sizes.end()}; }

Dims Values(absl::Span<const Size> sizes) {
  Dims values(sizes.size());
  std::ranges::transform(sizes, values.begin(), &Size::value);
  return values;
}

}  // namespace shapevm
