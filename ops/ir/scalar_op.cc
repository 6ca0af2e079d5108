#include "ops/ir/scalar_op.h"

#include <array>

namespace shapevm {
namespace {

constexpr auto kOpNames = std::to_array<absl::string_view>({
    "cast", "bitcast",    "neg",    "abs",        "add",         "sub",   "mul",  "div",
    "rem",  "pow",        "floor",  "ceil",       "round",       "sqrt",  "exp",  "expm1",
    "log",  "log1p",      "sin",    "cos",        "tan",         "asin",  "acos", "atan",
    "sinh", "cosh",       "tanh",   "asinh",      "acosh",       "atanh", "erf",  "not",
    "and",  "or",         "xor",    "shift_left", "shift_right", "min",   "max",  "equal",
    "less", "less_equal", "select",
});
static_assert(kOpNames.size() == static_cast<int>(ScalarOp::kSelect) + 1);

constexpr auto kCombinerNames = std::to_array<absl::string_view>({
    "sum",
    "product",
    "min",
    "max",
    "arg_min",
    "arg_max",
    "replace",
});
static_assert(kCombinerNames.size() == static_cast<int>(Combiner::kReplace) + 1);

}  // namespace

absl::string_view Name(ScalarOp op) { return kOpNames[static_cast<int>(op)]; }
absl::string_view Name(Combiner combiner) { return kCombinerNames[static_cast<int>(combiner)]; }

}  // namespace shapevm
