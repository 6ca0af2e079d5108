// Integer rounding.
#pragma once

#include <cstdint>

namespace shapevm {

// All of these take a positive divisor and a dividend of either sign.
constexpr int64_t FloorDiv(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }
constexpr int64_t FloorMod(int64_t a, int64_t b) { return a % b + (a % b < 0 ? b : 0); }
constexpr int64_t CeilDiv(int64_t a, int64_t b) { return a / b + (a % b > 0 ? 1 : 0); }
constexpr int64_t RoundUp(int64_t a, int64_t b) { return CeilDiv(a, b) * b; }

// The nearest power of two that is at most, or at least, `n`. Both stay within [1, 2^30].
constexpr int PowerOfTwoBelow(int64_t n) {
  int power = 1;
  while (power < 1 << 30 && power <= n / 2) power *= 2;
  return power;
}
constexpr int PowerOfTwoAbove(int64_t n) { return PowerOfTwoBelow(2 * n - 1); }

}  // namespace shapevm
