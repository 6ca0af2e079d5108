// The scalar operations that elementwise ops and combiners share, with no undefined behavior.
#pragma once

#include <bit>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "ops/ir/scalar_op.h"

namespace shapevm::cpu {

// Integers are 64 bits wide here, and wrap into narrower types when they are stored.
template <typename T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;

template <typename T>
T Add(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) + static_cast<Wrapping<T>>(b));
}

template <typename T>
T Multiply(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) * static_cast<Wrapping<T>>(b));
}

template <typename T>
T Negate(T a) {
  return static_cast<T>(-static_cast<Wrapping<T>>(a));
}

// NaN if either operand is, and -0 is below 0.
template <typename T>
T Min(T a, T b) {
  const T one_way = a < b ? a : b;
  if constexpr (std::is_integral_v<T>) {
    return one_way;
  } else {
    // The two ways differ only for zeros and NaN. Joining their bits keeps a sign and keeps a NaN,
    // with no branch.
    using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
    const T other_way = b < a ? b : a;
    return std::bit_cast<T>(std::bit_cast<Bits>(one_way) | std::bit_cast<Bits>(other_way));
  }
}

template <typename T>
T Max(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return a < b ? b : a;
  } else {
    return -Min(-a, -b);
  }
}

// Calls visit(join, identity) for a sum, a product, a minimum or a maximum.
template <typename T, typename Visitor>
void WithCombiner(Combiner combiner, Visitor visit) {
  using Limits = std::numeric_limits<T>;
  constexpr T kHighest = Limits::has_infinity ? Limits::infinity() : Limits::max();
  constexpr T kLowest = Limits::has_infinity ? -Limits::infinity() : Limits::min();
  if (combiner == Combiner::kSum) return visit([](T a, T b) { return Add(a, b); }, T{0});
  if (combiner == Combiner::kProduct) return visit([](T a, T b) { return Multiply(a, b); }, T{1});
  if (combiner == Combiner::kMin) return visit([](T a, T b) { return Min(a, b); }, kHighest);
  return visit([](T a, T b) { return Max(a, b); }, kLowest);
}

}  // namespace shapevm::cpu
