// Runs ops on the CPU device from text, and keeps the Regions that they make.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "ops/ir/op_table.h"
#include "ops/ir/recorder.h"

namespace shapevm {

// From "f32[2,2] 1 2 3 4". Without elements, it counts 0, 1, 2, ...
Tensor ParseTensor(absl::string_view text);

// The same form, with five significant digits.
std::string FormatTensor(const Tensor& tensor);

// From "axis=1 pads=[1,2] mode=edge".
std::vector<Attribute> ParseAttributes(const Op& op, absl::string_view text);

// The CPU device, which also fails the test if a Region breaks an invariant of region.h.
class WatchedDevice;

class Harness {
 public:
  Harness();
  ~Harness();

  Recorder& recorder() { return *recorder_; }
  Device& device();
  const std::vector<std::shared_ptr<const Region>>& regions() const;

  Value Constant(absl::string_view text);
  Value Argument(absl::string_view text);

  // `call` is an op's name, then its attributes.
  absl::StatusOr<std::vector<Object>> Try(absl::string_view call, absl::Span<const Object> operands,
                                          int result_count = 1);

  // The only result of a call that must succeed.
  Value Call(absl::string_view call, absl::Span<const Object> operands);

  // Flushes the values into fresh destinations, as a function's return does.
  absl::StatusOr<std::vector<Tensor>> Return(std::vector<Value> values);

  // Returns the value, and gives its elements as text.
  std::string Elements(Value value);

  // Returns the value, and gives the Region that computed it.
  const Region& RegionOf(Value value);

 private:
  std::unique_ptr<WatchedDevice> device_;
  std::unique_ptr<Recorder> recorder_;
  int arguments_ = 0;
};

template <typename P>
int CountNodes(const Region& region) {
  int count = 0;
  for (const Node& node : region.nodes()) count += node.Is<P>() ? 1 : 0;
  return count;
}

}  // namespace shapevm
