// Runs a case on a device, and judges what comes back.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ops/ir/executable_cache.h"
#include "tests/ops/support/bounds.h"
#include "tests/ops/support/region_builder.h"

namespace shapevm::test {

// Gives each input that has no buffer the same small values on every call.
Case WithInputs(Case test_case);

// Runs one case, each time at new addresses. The inputs keep their views on the device. Each output
// starts out poisoned, between margins that must stay so.
class Runner {
 public:
  Runner(Device& device, const Case& test_case)
      : device_(device), executables_(device), case_(WithInputs(test_case)) {}

  // One whole call. The outputs are on the host.
  absl::StatusOr<std::vector<Tensor>> Run();

 private:
  absl::StatusOr<std::vector<Tensor>> RunInCall();

  Device& device_;
  ExecutableCache executables_;
  Shapes shapes_ = Shapes::kFixed;
  Case case_;
  int runs_ = 0;
  std::vector<Tensor> held_;  // The memory of the runs so far.
};

inline absl::StatusOr<std::vector<Tensor>> RunCase(Device& device, const Case& test_case) {
  return Runner(device, test_case).Run();
}

// Both name the first element at fault, and count the rest. Any NaN equals any NaN.
absl::Status CheckWithinBounds(absl::Span<const Tensor> outputs, absl::Span<const Bounds> bounds);
absl::Status CheckSameBits(absl::Span<const Tensor> outputs, absl::Span<const Tensor> expected);

// The region, and its inputs' views.
std::string Describe(const Case& test_case);

}  // namespace shapevm::test
