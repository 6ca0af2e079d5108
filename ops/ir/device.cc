#include "ops/ir/device.h"

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"

namespace shapevm {

absl::StatusOr<std::vector<Tensor>> Device::RunCustom(const std::string& name,
                                                      absl::Span<const Tensor> /*operands*/,
                                                      int /*result_count*/) {
  return absl::UnimplementedError(
      absl::StrCat("\"", absl::CHexEscape(name),
                   "\" is a CUDA kernel, so it needs a GPU, but the device is ", Describe()));
}

absl::Status IndexOutOfRange(int64_t index, int64_t size) {
  return absl::OutOfRangeError(
      absl::StrCat("index ", index, " is out of range for an axis of size ", size));
}

absl::Status CannotCapture(absl::string_view reason, absl::string_view remedy) {
  return absl::UnimplementedError(
      absl::StrCat("the call cannot be captured in a CUDA graph, since ", reason, "; ", remedy));
}

}  // namespace shapevm
