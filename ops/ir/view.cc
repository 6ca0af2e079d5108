#include "ops/ir/view.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace shapevm {

bool IsValidShape(absl::Span<const int64_t> shape) {
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(count, std::max<int64_t>(size, 1), &count)) return false;
  }
  return count <= kMaxElements && shape.size() <= kMaxRank;
}

int64_t ElementCount(absl::Span<const int64_t> shape) {
  int64_t count = 1;
  for (const int64_t size : shape) count *= size;
  return count;
}

std::string ToString(absl::Span<const int64_t> dims) {
  return absl::StrCat("[", absl::StrJoin(dims, ","), "]");
}

View View::Contiguous(const Shape& shape) {
  View view{shape, Dims(shape.size(), 1)};
  for (size_t axis = shape.size(); axis-- > 1;)
    view.strides[axis - 1] = view.strides[axis] * std::max<int64_t>(shape[axis], 1);
  return view;
}

View View::Dense(const Shape& shape, const Dims& order) {
  View view{shape, Dims(shape.size())};
  int64_t stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    view.strides[*axis] = stride;
    stride *= std::max<int64_t>(shape[*axis], 1);
  }
  return view;
}

bool View::IsContiguous() const {
  if (ElementCount(shape) == 0) return true;
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] != 1 && strides[axis] != stride) return false;
    stride *= shape[axis];
  }
  return true;
}

int64_t View::DistinctCount() const {
  int64_t count = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (strides[axis] != 0) count *= shape[axis];
  }
  return count;
}

Dims View::AxisOrder() const {
  const auto moves = [&](int64_t axis) { return shape[axis] > 1 && strides[axis] != 0; };
  Dims order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  Dims moving;
  std::copy_if(order.begin(), order.end(), std::back_inserter(moving), moves);
  std::ranges::sort(moving, {},
                    [&](int64_t axis) { return std::pair(-std::abs(strides[axis]), axis); });
  auto* next = moving.begin();
  for (int64_t& axis : order) {
    if (moves(axis)) axis = *next++;
  }
  return order;
}

std::optional<View> View::Reshaped(const Shape& new_shape) const {
  View result = Contiguous(new_shape);
  result.offset = offset;
  if (ElementCount(shape) == 0) return result;

  // Walks both shapes from the fastest axis, carving new axes out of runs of evenly spaced
  // elements.
  size_t old_axis = shape.size();
  int64_t run_size = 1;
  int64_t run_stride = 1;
  for (size_t axis = new_shape.size(); axis-- > 0;) {
    while (run_size % new_shape[axis] != 0) {
      --old_axis;
      if (shape[old_axis] == 1) continue;
      if (run_size == 1) run_stride = strides[old_axis];
      if (strides[old_axis] != run_stride * run_size) return std::nullopt;
      run_size *= shape[old_axis];
    }
    result.strides[axis] = run_stride;
    run_stride *= new_shape[axis];
    run_size /= new_shape[axis];
  }
  return result;
}

}  // namespace shapevm
