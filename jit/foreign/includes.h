// Finds every file that a source may include, without running a compiler.
#pragma once

#include <string>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace shapevm::jit {

// Changes whenever an included file does, or another comes to be found in its place.
struct IncludesDigest {
  std::string files;
  // The operand of an #include whose file cannot be told, and which `files` may thus leave out.
  std::string unresolved;

  bool operator==(const IncludesDigest&) const = default;
};

// `options` are NVRTC's, which name the include folders. It errs toward covering too much: it
// follows both arms of an #if, every definition of a macro, and every folder that has a name.
IncludesDigest DigestOfIncludes(absl::string_view text, absl::Span<const std::string> options);

}  // namespace shapevm::jit
