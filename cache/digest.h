// The hash that names entries and checks their contents.
#pragma once

#include <cstddef>
#include <string>

#include "absl/strings/string_view.h"

namespace shapevm::cache {

inline constexpr size_t kDigestSize = 32;

// XXH3-128, in lower-case hexadecimal digits.
std::string Digest(absl::string_view bytes);

}  // namespace shapevm::cache
