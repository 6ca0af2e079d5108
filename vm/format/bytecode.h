// Reads and writes the bytecode format, which docs/bytecode.md describes.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "base/file.h"
#include "vm/format/module.h"

namespace shapevm::vm {

// Whether the bytes start as bytecode does, even if they are cut short.
bool IsBytecode(absl::string_view bytes);

// Trusts nothing in `bytes`. The module's constants point into them, and keep them alive.
absl::StatusOr<std::shared_ptr<const Module>> ReadBytecode(const SharedBytes& bytes);

// Copies no weights.
absl::Status WriteBytecode(const Module& module, const std::string& path);

// The same bytes, in memory.
std::string ToBytecode(const Module& module);

}  // namespace shapevm::vm
