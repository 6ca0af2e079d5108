// Visits the elements of several views of one shape together, a run at a time.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "ops/ir/view.h"

namespace shapevm::cpu {

// Short enough that a few runs of the widest type fit on the stack and in the first-level cache.
inline constexpr int64_t kMaxRun = 512;

// Evenly spaced elements of one view. Both numbers count elements.
struct Run {
  int64_t offset;
  int64_t stride;
};

enum class Order : uint8_t {
  kFastest,  // Close to how the first view lies in memory.
  kRowMajor,
};

// Gets one run per view, each of `count` elements, from 1 to kMaxRun.
using RunVisitor = absl::FunctionRef<void(const Run* runs, int64_t count)>;

void ForEachRun(absl::Span<const View* const> views, RunVisitor visit,
                Order order = Order::kFastest);

// Gets the offset of one row's first element in each of two views.
using RowVisitor = absl::FunctionRef<void(int64_t first, int64_t second)>;

// Visits the rows along `axis` of two views, whose shapes may differ only there.
void ForEachRow(View first, View second, int axis, RowVisitor visit);

}  // namespace shapevm::cpu
