// ONNX's quantization operators.

#include "frontend/lower/lowerings.h"
#include "frontend/lower/operators.h"
#include "frontend/lower/quantized.h"

namespace shapevm::onnx {
namespace {

// clang-format off
constexpr Operator kQuantizedOperators[] = {
    {"ConvInteger", 10, "integer_conv", LowerConv, {{{"group", "groups"}}}},
    {"DequantizeLinear", 10, "dequantize", LowerDequantize, {{"axis", {"block_size", "block"}}}},
    {"DequantizePacked", 29, "dequantize_gguf", LowerDequantizePacked, {{"shape"}}},
    {"DynamicQuantizeLinear", 11, "dynamic_quantize"},
    {"MatMulInteger", 10, "integer_matmul"},
    {"Pack", 29, "pack", LowerPack, {{"axis"}}},
    {"QLinearConv", 10, "quantized_conv", LowerConv, {{{"group", "groups"}}}},
    {"QLinearMatMul", 10, "quantized_matmul"},
    {"QuantizeLinear", 10, "quantize", LowerQuantize,
     {{"axis", {"block_size", "block"}, "saturate"}}},
    {"Unpack", 29, "unpack", LowerUnpack, {{"axis"}}},
};
// clang-format on

}  // namespace

absl::Span<const Operator> QuantizedOperators() { return kQuantizedOperators; }

}  // namespace shapevm::onnx
