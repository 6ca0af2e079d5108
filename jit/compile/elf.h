// Reads a shared library's identity from its bytes.
#pragma once

#include "absl/strings/string_view.h"

namespace shapevm::jit {

// Whether `file` is a 64-bit ELF file for the processor that we run on.
bool IsNativeElf(absl::string_view file);

// The ID that the linker gave `file`. Empty if it has none, or is damaged.
absl::string_view ElfBuildId(absl::string_view file);

}  // namespace shapevm::jit
