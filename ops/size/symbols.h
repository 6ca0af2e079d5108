// The symbols that open sizes are made of, with the formulas and the guards on them.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "ops/size/polynomial.h"

namespace shapevm {

// The values that share their plans with one of at least 2: 2 to 4, 5 to 16, 17 to 64, and so on.
// Any other value is a range of its own.
Interval RangeAround(int64_t value);

// Holds for an atom of this kind, kFloorDiv or kMax, whose two parts are within these bounds.
Interval AtomBounds(Formula::Kind kind, Interval first, Interval second);

// For one thread at a time, unless all only read and none moves it.
class Symbols {
 public:
  struct Symbol {
    std::string name;  // For messages.
    Interval range;
    int64_t nominal;
    int64_t value;
  };

  Symbols() = default;
  Symbols(const Symbols&) = delete;
  Symbols& operator=(const Symbols&) = delete;

  // A new symbol, over the range around its value. A value below 2 stays a plain number.
  Size Add(std::string name, int64_t value);
  Size Add(Symbol symbol);

  // A symbol that is 1, but that no proof knows to be.
  Size AddOne(std::string name);

  const std::vector<Symbol>& symbols() const { return symbols_; }
  Dims values() const;

  // Gives the symbols these values, and so every size its own. False if one is out of its range or
  // a guard fails, and sizes then have no meaningful value until the next move.
  bool MoveTo(absl::Span<const int64_t> values);

  // The formulas that have guards, in the order of their first.
  const std::vector<Formula*>& guarded() const { return guarded_; }

  // Guards every symbol to its present value.
  void Pin();

  // Whether the values of the latest move, which succeeded, are those that were preferred.
  bool ArePreferred();

  // Makes a guard of each preference.
  void RequirePreferred();

  // What stopped the latest move: "length is 300, but must be in 65..256".
  std::string Objection();

  // Whether both have the same formulas under the same numbers. Values and guards do not count.
  bool HasFormulasOf(const Symbols& other) const;
  size_t Hash() const;

  // "2*length - 1".
  std::string Describe(Size size) const;

  // The rest is for the arithmetic of sizes.

  Size Make(Polynomial polynomial);
  Size Make(Formula::Kind kind, Size first, Size second);
  int64_t ValueOf(Formula& formula);

  // What `compute` gives, which is called only the first time for these operands.
  Size Remember(char operation, Size a, Size b, absl::FunctionRef<Size()> compute);

  // Guards.
  void Confine(Formula& formula, Interval allowed);
  void Exclude(Formula& formula, int64_t number);

  void Prefer(Formula& formula, Interval values) { preferred_.emplace_back(&formula, values); }

 private:
  Formula& Append(Formula formula);
  void Watch(Formula& formula);
  Formula* FindBrokenGuard();

  std::vector<Symbol> symbols_;
  std::deque<Formula> formulas_;
  std::vector<Formula*> guarded_;
  std::vector<std::pair<Formula*, Interval>> preferred_;
  int64_t moves_ = 0;
  bool holds_ = true;  // Whether the latest move succeeded.

  absl::flat_hash_map<Polynomial::Terms, Formula*> polynomials_;
  absl::flat_hash_map<std::array<int64_t, 5>, Size> results_;
};

}  // namespace shapevm
