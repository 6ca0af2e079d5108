// Turns ONNX files into bytecode.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "base/file.h"
#include "vm/format/module.h"

namespace shapevm::onnx {

// Lowers a model to a module whose function "main" is the model's graph. Weights alias `bytes`, or
// a copy of the external data, wherever their alignment allows. `path` names the model's file,
// whose folder (as given, or with links resolved) confines its external data; a model without one
// can have no such data. One error lists every operator that is missing.
absl::StatusOr<std::shared_ptr<const vm::Module>> Import(const SharedBytes& bytes,
                                                         const std::optional<std::string>& path);

}  // namespace shapevm::onnx
