// Recognizes the expressions that dequantize.cuh computes for a whole vector at once.
#pragma once

#include <optional>

#include "ops/expr/expr.h"

namespace shapevm {

// (level - zero_point) * scale, where only the level differs between lanes.
struct Dequantizing {
  ExprId load;  // Of the bytes. With fewer than 8 bits, the lanes take each one's fields in order.
  int bits;
  ExprId zero_point;  // An f32 that is a small integer.
  ExprId scale;       // An f16 if the result is one too and its scale was, and else an f32.
};

// `value` is an f32, or a half that is rounded from one, in terms of a vector and its lane.
std::optional<Dequantizing> AsDequantizing(ExprPool& exprs, ExprId value);

}  // namespace shapevm
