// Runs the layers on the GPU and on the CPU, with their weights as constants and as arguments.
#include "tests/ops/property/layers.h"

#include <cstdlib>

#include "gtest/gtest.h"
#include "tests/emulator/control.h"
#include "tests/ops/support/gpu_check.h"

namespace shapevm::test {

void PrintTo(const Layer& layer, std::ostream* out) { *out << layer.name; }

namespace {

class Layered : public GpuTest, public testing::WithParamInterface<Layer> {};

TEST_P(Layered, MatchesTheCpu) {
  const Layer& layer = GetParam();
  if (layer.needs_gpu && emulator::IsEmulated() &&
      std::getenv("SHAPEVM_TEST_ALL_LAYERS") == nullptr) {
    GTEST_SKIP() << "needs a real GPU, or SHAPEVM_TEST_ALL_LAYERS=1 and patience";
  }
  Case test_case = layer.Make();
  const std::vector<Bounds> bounds =
      BoundOutputs(*test_case.region, test_case.inputs, test_case.factor_type).value();
  for (const Bounds& output : bounds) ASSERT_EQ(output.CountUnknown(), 0) << "anything would pass";

  EXPECT_TRUE(MatchesBounds(test_case, bounds));
  if (layer.also_under_low_limits) {
    EXPECT_TRUE(MatchesBounds(test_case, bounds, LowLimits()));
  }
  for (Tensor& input : test_case.inputs) input = MarkConstant(input, false);
  EXPECT_TRUE(MatchesBounds(test_case, bounds));
}

INSTANTIATE_TEST_SUITE_P(, Layered, testing::ValuesIn(Layers()), testing::PrintToStringParamName());

}  // namespace
}  // namespace shapevm::test
