// Turns ONNX files into bytecode. This is the only header that other folders include.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "base/file.h"
#include "ops/ir/tensor.h"
#include "vm/module.h"

namespace shapevm::onnx {

// Whether `bytes` begin as an ONNX model does. A damaged model may pass, so that Import can say
// what is wrong with it.
bool LooksLikeModel(absl::string_view bytes);

// Lowers a model to a module whose function "main" is the model's graph. Weights alias `bytes`, or
// a copy of the external data, wherever their alignment allows. `path` names the model's file,
// whose folder (as given, or with links resolved) confines its external data; a model without one
// can have no such data. One error lists every operator that is missing.
absl::StatusOr<std::shared_ptr<const vm::Module>> Import(const SharedBytes& bytes,
                                                         const std::optional<std::string>& path);

// Reads a serialized TensorProto, as in the .pb files of ONNX's test data, into a dense host
// tensor.
absl::StatusOr<Tensor> ReadTensor(const SharedBytes& bytes);

// The reference page's table of operators, in Markdown.
std::string DescribeOperators();

}  // namespace shapevm::onnx
