// Writes out a wgmma instruction, which names each accumulator register and so is no template.
#pragma once

#include <string>

#include "ops/ir/dtype.h"

namespace shapevm {

// The method name(sums, a, b, accumulate): the sums of 64 rows and `columns` columns, over 32 bytes
// of the inner axis. A SharedTile is given by its descriptor.
struct WgmmaInstruction {
  enum class Source : uint8_t { kKMajor, kMnMajor, kRegisters };

  std::string name;
  DType type;
  int columns;
  Source a;
  Source b;

  static Source InSharedTile(bool k_major) { return k_major ? Source::kKMajor : Source::kMnMajor; }

  std::string ToString() const;
};

}  // namespace shapevm
