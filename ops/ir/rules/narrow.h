// Decodes and rounds the values of narrow types, by elementwise arithmetic on their bits.
#pragma once

#include <cstdint>

#include "ops/ir/narrow_type.h"
#include "ops/ir/rules/arithmetic.h"

namespace shapevm::rules {

Array Reinterpret(const Array& x, DType dtype);
inline Array MoveUp(const Array& x, Term bits) { return Binary(ScalarOp::kShiftLeft, x, bits); }
inline Array MoveDown(const Array& x, Term bits) { return Binary(ScalarOp::kShiftRight, x, bits); }

// The values that u8 `bytes` hold along their last axis, lowest bits first, in the type's carrier.
Array UnpackNarrow(const Array& bytes, const NarrowType& type);

// The same for unsigned levels of 2 or 4 bits. Wider ones are not packed, and stay as they are.
Array UnpackLevels(const Array& levels, int64_t bits);

// Only a type of powers of two has a choice. The others round to nearest, with ties to even.
enum class PowerRounding : uint8_t { kUp, kDown, kNearest };

// x as a value of the type, in its carrier. Integers truncate and wrap around. A float that is out
// of range becomes the nearest finite value if `saturates`, and else infinity or NaN.
Array Narrow(const Array& x, const NarrowType& type, bool saturates,
             PowerRounding rounding = PowerRounding::kUp);

}  // namespace shapevm::rules
