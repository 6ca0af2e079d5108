#include "frontend/lower/narrow_values.h"

#include <algorithm>
#include <array>
#include <string>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "frontend/lower/importer.h"

namespace shapevm::onnx {

const NarrowType* NarrowValues::Find(Register value) const {
  const auto found = types_.find(value);
  return found == types_.end() ? nullptr : found->second;
}

absl::Status NarrowValues::CheckWide(Register value, absl::string_view what) const {
  const NarrowType* type = Find(value);
  if (!type) return absl::OkStatus();
  return absl::UnimplementedError(
      absl::StrCat(what, " cannot be ", type->name, "; cast or dequantize it first"));
}

absl::StatusOr<Register> UnpackTensor(GraphImporter& graph, const TensorProto& tensor,
                                      Register bytes) {
  const NarrowType* type = ToNarrowType(tensor.data_type);
  vm::FunctionBuilder& code = graph.code();
  Register values = code.CallOp("unpack_narrow", {bytes}, {{"format", std::string(type->name)}});
  if (const int64_t count = ElementCount(tensor.dims); count * type->bits % 8 != 0) {
    ASSIGN_OR_RETURN(const Register start, graph.LoadIntegers({0}));
    ASSIGN_OR_RETURN(const Register end, graph.LoadIntegers({count}));
    values = code.CallOp("slice", {values, start, end});
  }
  ASSIGN_OR_RETURN(const Register shape, graph.LoadIntegers(tensor.dims));
  values = code.CallOp("reshape", {values, shape}, {{"literal_zero", 1}});
  graph.narrow().Mark(values, type);
  return values;
}

bool MovesElements(const NodeProto& node) {
  constexpr auto kMovers = std::to_array<absl::string_view>(
      {"Concat", "Constant", "ConstantOfShape", "Expand", "Flatten", "Gather", "Identity", "Pad",
       "Reshape", "Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze", "Where"});
  return node.domain.empty() && std::ranges::count(kMovers, node.op_type) > 0;
}

bool InspectsElements(const NodeProto& node) {
  constexpr auto kInspectors =
      std::to_array<absl::string_view>({"IsInf", "IsNaN", "Shape", "Size"});
  return node.domain.empty() && std::ranges::count(kInspectors, node.op_type) > 0;
}

}  // namespace shapevm::onnx
