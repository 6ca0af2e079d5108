// Products with weights that are quantized in blocks, several to a byte.

#include <vector>

#include "base/math.h"
#include "ops/ir/rules/arithmetic.h"
#include "ops/ir/rules/composite.h"
#include "ops/ir/rules/layout.h"
#include "ops/ir/rules/narrow.h"
#include "ops/ir/rules/topics.h"

namespace shapevm::rules {
namespace {

// The operand as `rows` rows of `length` elements, whatever its own shape.
Array Table(OpCall& call, absl::string_view name, int64_t rows, int64_t length) {
  const Array table = call.Operand(name);
  call.CheckLength(name, table.count(), SaturatedProduct(rows, length));
  return Reshape(table, {rows, length});
}

void PackedMatmulRule(OpCall& call) {
  const Array x = call.FloatOperand("x", 1);
  const int64_t bits = call.Int("bits");
  const int64_t block = call.Positive("block");
  const int64_t columns = call.Positive("columns");
  if (bits != 2 && bits != 4 && bits != 8) call.Fail("bits: expected 2, 4 or 8, got ", bits);
  if (block % 8 != 0 || block > kMaxElements) {
    call.Fail("block: expected a multiple of 8 that a shape can hold, got ", block);
  }
  if (const DType type = call.Operand("weights").dtype(); type != DType::kU8) {
    call.Fail("weights: expected uint8, got ", LongName(type));
  }
  CheckSameType(x, call.Operand("scales"));
  if (call.failed()) return;

  const int64_t inner = x.size(-1);
  const int64_t blocks = CeilDiv(inner, block);
  const auto by_block = [&](const Array& table) { return Unsqueeze(Cast(table, DType::kF32), 2); };
  const auto zero_points = [&] {
    if (!call.Has("zero_points")) {
      return BroadcastTo(Scalar(call, DType::kF32, 1 << (bits - 1)), {columns, blocks, 1});
    }
    if (call.Operand("zero_points").dtype() != DType::kU8) {
      return by_block(Table(call, "zero_points", columns, blocks));
    }
    const Array packed = Table(call, "zero_points", columns, CeilDiv(blocks * bits, int64_t{8}));
    return by_block(Slice(UnpackLevels(packed, bits), 1, 0, blocks));
  };
  const Array bytes = Table(call, "weights", columns, blocks * block / 8 * bits);
  if (call.failed()) return;

  const primitive::Dequantize blocked{static_cast<int>(bits), /*axis=*/2, block};
  const Array real =
      Compose({blocked, x.dtype(), {columns, blocks, block}},
              {bytes, by_block(Table(call, "scales", columns, blocks)), zero_points()});
  const Array weights = Reshape(real, {columns, blocks * block});
  const Array rows = Reshape(x, {ElementCount(x.sizes(0, x.rank() - 1)), inner});
  Array y = Matmul(rows, SwapLastAxes(Slice(weights, 1, 0, inner)));
  if (call.Has("bias")) y = y + Table(call, "bias", 1, columns);
  call.Return(Reshape(y, Join({x.sizes(0, x.rank() - 1), {columns}})));
}

}  // namespace

std::vector<Op> PackedOps() {
  // clang-format off
  return {
      {"packed_matmul", "x, weights, scales, zero_points?, bias?", "y",
       {Int("bits", 4), Int("block", 32), Required("columns", AttributeKind::kInt)}, Family::kMatmul,
       "x times a matrix that holds (level - zero point) * scale. `weights` has each column's levels "
       "in whole blocks, lowest bits first, and the others one entry a block. u8 zero points are "
       "packed likewise; the default is the middle level.",
       PackedMatmulRule},
  };
  // clang-format on
}

}  // namespace shapevm::rules
