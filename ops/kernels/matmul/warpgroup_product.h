// Writes out a wgmma instruction, which names each of its sums and so cannot be a template.
#pragma once

#include <string>

#include "ops/ir/dtype.h"

namespace shapevm {

// The method name(sums, a, b, accumulate): the sums of 64 rows and `columns` columns, over 32 bytes
// of the inner axis. A Panel is given by its descriptor.
struct WarpgroupProduct {
  enum class Source : uint8_t { kLinesAlongInner, kLinesAlongOuter, kRegisters };

  std::string name;
  DType type;
  int columns;
  Source a;
  Source b;

  static Source InPanel(bool along_inner) {
    return along_inner ? Source::kLinesAlongInner : Source::kLinesAlongOuter;
  }

  std::string ToString() const;
};

}  // namespace shapevm
