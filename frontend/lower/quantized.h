// The lowerings of the quantization operators: ONNX's, then ONNX Runtime's.
#pragma once

#include "frontend/lower/lowering.h"

namespace shapevm::onnx {

void LowerDequantize(Lowering& node);
void LowerDequantizePacked(Lowering& node);
void LowerPack(Lowering& node);
void LowerQuantize(Lowering& node);
void LowerUnpack(Lowering& node);

void LowerDynamicQuantizeMatMul(Lowering& node);
void LowerGatherBlockQuantized(Lowering& node);
void LowerMatMulBnb4(Lowering& node);
void LowerMatMulIntegerToFloat(Lowering& node);
void LowerMatMulNBits(Lowering& node);
void LowerQGemm(Lowering& node);
void LowerQLinearAveragePool(Lowering& node);
void LowerQLinearBinary(Lowering& node);
void LowerQLinearConcat(Lowering& node);
void LowerQLinearGlobalPool(Lowering& node);
void LowerQLinearSoftmax(Lowering& node);
void LowerQLinearUnary(Lowering& node);
void LowerQLinearWhere(Lowering& node);

// An 8-bit operand of a product. Its zero point may be omitted.
struct Quantized {
  Register levels;
  Register scale;
  Register zero_point;
};

// a @ b + bias, in the type of a's scale. The bias may be omitted.
Register MultiplyQuantized(Lowering& node, const Quantized& a, const Quantized& b, Register bias);

}  // namespace shapevm::onnx
