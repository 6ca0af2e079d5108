// Sizes: integers that may follow from open dimensions, so that one plan serves many shapes.
//
// An open size is a formula of symbols, each of which has a value and a range. Code can ask three
// kinds of question about one:
//
//   A comparison, or a conversion to int64_t, looks at the value, and records a *guard*: whatever
//   was built from the answer serves only the values that give the same one. So code that treats a
//   size as a plain integer is always right. A conversion *pins* the size to its one value.
//
//   A *proof*, such as Same or IsMultiple, is true only if it holds throughout the range, and
//   records nothing. It suits an optimization, which may be left out.
//
//   Typical gives one number for the whole range. It suits a cost model.
//
// A choice that only changes speed may also look at the value, and say with Prefer where it is
// good.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"
#include "base/math.h"

namespace shapevm {

struct Formula;
class Size;

// Both ends are included.
struct Interval {
  int64_t low;
  int64_t high;

  bool Contains(int64_t number) const { return low <= number && number <= high; }
  bool operator==(const Interval&) const = default;
};

template <typename T>
concept SizeLike = std::integral<T> || std::same_as<T, Size>;

// An open size is valid as long as its Symbols are. Arithmetic must not mix those of two.
class Size {
 public:
  constexpr Size() = default;
  constexpr Size(std::integral auto number)  // NOLINT(google-explicit-constructor)
      : offset_(static_cast<int64_t>(number)) {}

  // formula + offset. The formula has no constant term, and null stands for 0.
  static Size Of(Formula* formula, int64_t offset = 0) {
    Size size = offset;
    size.formula_ = formula;
    return size;
  }
  Formula* formula() const { return formula_; }
  int64_t offset() const { return offset_; }
  bool is_open() const { return formula_ != nullptr; }

  operator int64_t() const {  // NOLINT(google-explicit-constructor)
    return is_open() ? Pin() : offset_;
  }

  // None of these records a guard, so no result may depend on the value.
  int64_t value() const { return is_open() ? OpenValue() : offset_; }
  int64_t nominal() const { return is_open() ? OpenNominal() : offset_; }  // At one fixed point.
  Interval bounds() const { return is_open() ? OpenBounds() : Interval{offset_, offset_}; }

  // Equal sizes have equal formula numbers and offsets. It is -1 for no formula.
  int formula_number() const { return is_open() ? OpenNumber() : -1; }

  friend Size operator+(SizeLike auto a, SizeLike auto b) { return Add(a, b); }
  friend Size operator-(SizeLike auto a, SizeLike auto b) { return Subtract(a, b); }
  friend Size operator*(SizeLike auto a, SizeLike auto b) { return Multiply(a, b); }
  friend Size operator/(SizeLike auto a, SizeLike auto b) { return Divide(a, b); }
  friend Size operator%(SizeLike auto a, SizeLike auto b) { return Remainder(a, b); }
  Size operator-() const { return Subtract(0, *this); }
  Size& operator+=(Size other) { return *this = Add(*this, other); }
  Size& operator-=(Size other) { return *this = Subtract(*this, other); }
  Size& operator*=(Size other) { return *this = Multiply(*this, other); }
  Size& operator/=(Size other) { return *this = Divide(*this, other); }

  // As in base/math.h.
  friend Size FloorDiv(SizeLike auto a, SizeLike auto b) { return Floor(a, b); }
  friend Size FloorMod(SizeLike auto a, SizeLike auto b) { return a - Floor(a, b) * b; }
  friend Size CeilDiv(SizeLike auto a, SizeLike auto b) { return Ceil(a, b); }
  friend Size RoundUp(SizeLike auto a, SizeLike auto b) { return Ceil(a, b) * b; }

  friend bool operator==(SizeLike auto a, SizeLike auto b) { return Equal(a, b); }
  friend bool operator<(SizeLike auto a, SizeLike auto b) { return Less(a, b); }
  friend bool operator>(SizeLike auto a, SizeLike auto b) { return Less(b, a); }
  friend bool operator<=(SizeLike auto a, SizeLike auto b) { return !Less(b, a); }
  friend bool operator>=(SizeLike auto a, SizeLike auto b) { return !Less(a, b); }

 private:
  static bool AreFixed(Size a, Size b) { return !a.is_open() && !b.is_open(); }

  static Size Add(Size a, Size b) {
    if (a.is_open() && b.is_open()) return OpenAdd(a, b, 1);
    return Of(a.is_open() ? a.formula_ : b.formula_, a.offset_ + b.offset_);
  }
  static Size Subtract(Size a, Size b) {
    return b.is_open() ? OpenAdd(a, b, -1) : Of(a.formula_, a.offset_ - b.offset_);
  }
  static Size Multiply(Size a, Size b) {
    return AreFixed(a, b) ? Size(a.offset_ * b.offset_) : OpenMultiply(a, b);
  }
  static Size Divide(Size a, Size b) {
    return AreFixed(a, b) ? Size(a.offset_ / b.offset_) : OpenDivide(a, b);
  }
  static Size Remainder(Size a, Size b) {
    return AreFixed(a, b) ? Size(a.offset_ % b.offset_) : Subtract(a, Multiply(Divide(a, b), b));
  }
  static Size Floor(Size a, Size b) {
    return AreFixed(a, b) ? Size(FloorDiv(a.offset_, b.offset_)) : OpenFloor(a, b);
  }
  static Size Ceil(Size a, Size b) {
    return AreFixed(a, b) ? Size(CeilDiv(a.offset_, b.offset_)) : Floor(Add(a, Add(b, -1)), b);
  }
  static bool Equal(Size a, Size b) {
    return a.formula_ == b.formula_ ? a.offset_ == b.offset_ : OpenEqual(a, b);
  }
  static bool Less(Size a, Size b) {
    return a.formula_ == b.formula_ ? a.offset_ < b.offset_ : OpenLess(a, b);
  }

  int64_t Pin() const;
  int64_t OpenValue() const;
  int64_t OpenNominal() const;
  Interval OpenBounds() const;
  int OpenNumber() const;
  static Size OpenAdd(Size a, Size b, int sign);
  static Size OpenMultiply(Size a, Size b);
  static Size OpenDivide(Size a, Size b);
  static Size OpenFloor(Size a, Size b);
  static bool OpenEqual(Size a, Size b);
  static bool OpenLess(Size a, Size b);

  Formula* formula_ = nullptr;
  int64_t offset_ = 0;
};

// Proofs.

inline bool Same(Size a, Size b) {
  return a.offset() == b.offset() &&
         (a.formula() == b.formula() || a.formula_number() == b.formula_number());
}
bool IsAtMost(Size a, Size b);
inline bool IsBelow(Size a, Size b) { return IsAtMost(a + 1, b); }
bool IsMultiple(Size a, Size divisor);  // The divisor is positive.

// These record no guard either, where std::max, std::min and std::abs would.
Size Greater(Size a, Size b);
inline Size Lesser(Size a, Size b) { return -Greater(-a, -b); }
inline Size Magnitude(Size size) { return Greater(size, -size); }

// The greatest common divisor that can be proven. It is positive unless both are 0.
Size Gcd(Size a, Size b);

// For a size that is positive: a stand-in of about its magnitude.
int64_t Typical(Size size);

// Each takes an interval that holds the present value. The first guards it. The second only notes
// that what is being built is fastest there, and leaves the other values served.
void Require(Size size, Interval interval);
void Prefer(Size size, Interval interval);

// One plain number per axis.
using Dims = absl::InlinedVector<int64_t, 6>;

// One size per axis.
class Shape : public absl::InlinedVector<Size, 6> {
 public:
  using InlinedVector::InlinedVector;
  Shape(const Dims& dims)  // NOLINT(google-explicit-constructor)
      : InlinedVector(dims.begin(), dims.end()) {}
};

bool IsOpen(absl::Span<const Size> sizes);
bool Same(const Shape& a, const Shape& b);
Dims Pinned(absl::Span<const Size> sizes);
Dims Values(absl::Span<const Size> sizes);  // As Size::value.

}  // namespace shapevm
