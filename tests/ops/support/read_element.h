// Reads single elements of host tensors.
#pragma once

#include <cstdint>

#include "ops/cpu/elements.h"

namespace shapevm::test {

// The element at a row-major position, converted as ScalarOp::kCast does.
template <typename T>
T ReadElement(const Tensor& tensor, int64_t position) {
  int64_t offset = tensor.view.offset;
  for (size_t axis = tensor.shape().size(); axis-- > 0;) {
    offset += position % tensor.shape()[axis] * tensor.view.strides[axis];
    position /= tensor.shape()[axis];
  }
  T value;
  cpu::Load(tensor, {offset, 1}, 1, &value);
  return value;
}

}  // namespace shapevm::test
