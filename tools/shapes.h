// Chooses the shapes of inputs that come with no data.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "shapevm/shapevm.h"

namespace shapevm::tools {

using Sizes = std::vector<int64_t>;

// The values of --shape, by input.
using ShapeFlags = std::map<std::string, Sizes>;

// Adds "NAME=60x1000x1000". A scalar is "NAME=".
absl::Status AddShapeFlag(const std::string& text, ShapeFlags& flags);

struct InputShape {
  struct Dimension {
    int64_t size = SVM_OPEN;
    std::string name;
  };

  std::string name;
  std::optional<std::vector<Dimension>> declared;
  bool has_default = false;
  std::optional<Sizes> actual;
};

// Sets `actual` wherever it is unset: from the flags, else from the declared sizes and from the
// named ones that other inputs settle. Only an input that is left to its default stays unset.
absl::Status ResolveShapes(const ShapeFlags& flags, absl::Span<InputShape> inputs);

// "[60,1000,1000]".
std::string DescribeSizes(absl::Span<const int64_t> sizes);

}  // namespace shapevm::tools
