// Converts between modules and assembly text, which docs/assembly.md describes.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "vm/format/module.h"

namespace shapevm::vm {

// Whether the first word after any comments is one that can start assembly.
bool IsAssembly(absl::string_view text);

// Gives the constant for a name that the text uses and does not define, if there is one.
using ConstantFinder = std::function<absl::StatusOr<std::optional<Tensor>>(const std::string&)>;

// Errors start with "line 3, column 7: ". The module keeps no reference to `text`.
absl::StatusOr<std::shared_ptr<const Module>> Assemble(absl::string_view text,
                                                       const ConstantFinder& find = nullptr);

// Text that assembles to a module with the very same bytecode.
std::string Disassemble(const Module& module);

}  // namespace shapevm::vm
