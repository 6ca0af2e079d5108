// Shapes, and how their elements lie in memory.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"

namespace shapevm {

// One number per axis.
using Dims = absl::InlinedVector<int64_t, 6>;
using Shape = Dims;

inline constexpr int kMaxRank = 32;

// Leaves room to multiply any element count by an element size, or to add offsets.
inline constexpr int64_t kMaxElements = int64_t{1} << 56;

// Whether no size is negative, and the rank and the product of the nonzero sizes are in bounds.
bool IsValidShape(absl::Span<const int64_t> shape);

// Requires a valid shape.
int64_t ElementCount(absl::Span<const int64_t> shape);

// "[60,1000,1000]".
std::string ToString(absl::Span<const int64_t> dims);

// The element at coordinates c lies at offset + sum(c[i] * strides[i]), counted in elements.
// A stride may be zero or negative.
struct View {
  Shape shape;
  Dims strides;
  int64_t offset = 0;

  // Row-major.
  static View Contiguous(const Shape& shape);

  // Without gaps, with the axes in `order` from slowest to fastest.
  static View Dense(const Shape& shape, const Dims& order);

  bool IsContiguous() const;
  // The number of elements, short of those that a broadcast repeats.
  int64_t DistinctCount() const;

  // The axes from slowest to fastest. Those that never move in memory keep their place.
  Dims AxisOrder() const;

  // The same elements in row-major order under another shape, if strides can express that.
  std::optional<View> Reshaped(const Shape& new_shape) const;

  bool operator==(const View&) const = default;

  template <typename H>
  friend H AbslHashValue(H state, const View& view) {
    return H::combine(std::move(state), view.shape, view.strides, view.offset);
  }
};

}  // namespace shapevm
