// A caller's compiled source, as the value of a cache entry.
#pragma once

#include <cstddef>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "jit/compile/compiler.h"

namespace shapevm::jit {

std::string PackUnit(const CompiledUnit& unit);

// An error is a miss, and its message says why.
absl::StatusOr<CompiledUnit> UnpackUnit(absl::string_view bytes, size_t kernel_count);

}  // namespace shapevm::jit
