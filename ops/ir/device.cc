#include "ops/ir/device.h"

#include "absl/strings/str_cat.h"

namespace shapevm {

absl::Status IndexOutOfRange(int64_t index, int64_t size) {
  return absl::OutOfRangeError(
      absl::StrCat("index ", index, " is out of range for an axis of size ", size));
}

}  // namespace shapevm
