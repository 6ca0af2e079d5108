// A generated kernel, from which both its exact and its general forms follow.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "jit/compile/source.h"
#include "jit/driver/tensor_map.h"
#include "jit/launch/gate.h"
#include "ops/kernels/work.h"

namespace shapevm {

// A number that comes from a shape or from a value on the host. Source only ever names it.
struct Quantity {
  enum class Kind : uint8_t { kIndex, kOffset, kDivisor, kBits32, kBits64 };

  std::string name;
  Kind kind;
  Size value;
  bool is_argument = false;  // Otherwise it is a constant in the source.
};

// Where a quantity lies among a kernel's arguments.
struct Field {
  Quantity::Kind kind;
  Size value;
  int position;
  int word_bytes;

  int end() const { return position + word_bytes * (kind == Quantity::Kind::kDivisor ? 3 : 1); }

  // Writes the present value, and returns whether that changed anything.
  bool Write(absl::Span<std::byte> arguments) const;
};

struct Pointer {
  static constexpr int kFault = -1;  // Not a slot, but where an index out of range is reported.
  static constexpr int kNull = -2;   // For a skeleton that names a pointer that it will not use.

  std::string name;
  std::string type;
  int slot;
  bool writes;
};

// An argument that describes the memory from `offset` bytes behind one of the pointers.
struct TensorMap {
  struct Axis {
    Size size;
    Size stride_bytes;
    int tile;
  };

  std::string name;
  size_t pointer;
  Size offset;
  jit::TensorMapRecipe::Element element;
  std::vector<Axis> axes;

  jit::TensorMapRecipe Recipe() const;  // At the present values.
};

// Tells apart the tilings of one group, however a cost model ranks them. None is 0.
using TilingId = int64_t;

// The source is one struct, whose fields are the kernel's arguments and whose methods are its
// hooks, and an entry point that hands it to a skeleton. The fields are the pointers, in order,
// then the quantities that are arguments, and last the tensor maps.
struct Kernel {
  std::string header;    // The skeleton's.
  std::string function;  // The skeleton.
  std::string members;   // Tiling constants and hooks.
  std::vector<Pointer> pointers;
  std::vector<Quantity> quantities;
  std::vector<TensorMap> tensor_maps;
  bool wide_index = false;
  bool waits_itself = false;      // Whether the skeleton calls PdlWaitAndLaunchDependents.
  bool uses_pdl = true;           // Whether it may start before the previous kernel has ended.
  int blocks_per_sm = 0;          // That its registers must leave room for, or 0 for any.
  std::optional<Unit> unit;       // Of a matrix product.
  std::vector<TilingId> tilings;  // Those worth timing, with the cost model's choice first.
  // Of a group's first kernel: the scratch memory that it fills, if a later group like this one may
  // skip the launch where it would read the same tensors.
  std::optional<int> prepared;
  Size blocks;
  jit::Geometry geometry;  // At the present values, but for argument_bytes.

  // Turns the quantities of these kinds into arguments, as far as `max_argument_bytes` allows.
  void Generalize(int64_t max_argument_bytes, absl::Span<const Quantity::Kind> kinds);

  // It pins each open size that is not an argument.
  jit::KernelSource Source() const;

  std::vector<Field> Fields() const;

  // The struct's bytes, with null pointers and blank tensor maps.
  std::vector<std::byte> Arguments() const;
};

}  // namespace shapevm
