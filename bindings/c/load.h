// Loads a model of any format, and says what a file is when it is no model.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "base/file.h"
#include "vm/format/module.h"

namespace shapevm::c {

// Tells bytecode, assembly and ONNX apart by content. `path` is where the bytes came from.
absl::StatusOr<std::shared_ptr<const vm::Module>> LoadModule(
    const SharedBytes& bytes, const std::optional<std::string>& path);

// Errors name the path.
absl::StatusOr<std::shared_ptr<const vm::Module>> LoadModuleFile(const std::string& path);

}  // namespace shapevm::c
