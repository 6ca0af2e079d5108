// ShapeVM's own operators, for what PyTorch has and ONNX cannot say.

#include "frontend/lower/operators.h"

namespace shapevm::onnx {
namespace {

// Each takes the inputs of its op, and gives its results.
constexpr Operator kOwnOperators[] = {
    {"AdaptiveAveragePool", 1, "adaptive_avg_pool"},
    {"AdaptiveMaxPool", 1, "adaptive_max_pool"},
};

}  // namespace

absl::Span<const Operator> OwnOperators() { return kOwnOperators; }

}  // namespace shapevm::onnx
