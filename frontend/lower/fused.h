// The lowerings of the operators that ONNX Runtime's optimizers fuse from several standard ones.
#pragma once

#include "frontend/lower/lowering.h"

namespace shapevm::onnx {

// lower_fused.cc
void LowerBiasGelu(Lowering& node);
void LowerEmbedLayerNormalization(Lowering& node);
void LowerFastGelu(Lowering& node);
void LowerFusedConv(Lowering& node);
void LowerFusedGemm(Lowering& node);
void LowerFusedMatMul(Lowering& node);
void LowerQEmbedLayerNormalization(Lowering& node);
void LowerQuickGelu(Lowering& node);
void LowerSimplifiedLayerNormalization(Lowering& node);
void LowerSkipLayerNormalization(Lowering& node);
void LowerSkipSimplifiedLayerNormalization(Lowering& node);

// lower_fused_attention.cc
void LowerGroupQueryAttention(Lowering& node);
void LowerMultiHeadAttention(Lowering& node);
void LowerOffsetRotaryEmbedding(Lowering& node);
void LowerProjectedAttention(Lowering& node);
void LowerQAttention(Lowering& node);

// Indices of a table's rows, of which a negative one is out of range, as in ONNX Runtime's
// operators.
Register RowIndices(Lowering& node, Register indices, Register table);

}  // namespace shapevm::onnx
