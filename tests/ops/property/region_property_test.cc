// Runs random regions under random limits, on the GPU and on the CPU.
#include "gtest/gtest.h"
#include "tests/ops/property/generator.h"
#include "tests/ops/property/seeds.h"
#include "tests/ops/property/shapes.h"
#include "tests/ops/support/gpu_check.h"
#include "tests/ops/support/planning.h"
#include "tests/ops/support/run_case.h"

namespace shapevm::test {
namespace {

// The emulator is no H100, but planning for one needs no GPU.
TEST(RandomPlans, ExistForHopperAtEachPrecision) {
  const jit::Target hopper = jit::TargetByName("sm_90").value();
  for (const uint64_t seed : Seeds(60)) {
    SCOPED_TRACE(Rerun(seed));
    Case test_case = RandomCase(seed);
    for (const Precision precision : {Precision::kExact, Precision::kTf32, Precision::kF16}) {
      test_case.precision = precision;
      EXPECT_EQ(PlanCase(test_case, hopper).status(), absl::OkStatus()) << Describe(test_case);
    }
  }
}

using RandomRegions = GpuTest;

TEST_F(RandomRegions, MatchTheCpu) {
  for (const uint64_t seed : Seeds(RunsSlowCases() ? 100 : kFewestRandomCases)) {
    SCOPED_TRACE(Rerun(seed));
    Random random(~seed);
    EXPECT_TRUE(MatchesCpu(RandomCase(seed), RandomLimits(random)));
  }
}

}  // namespace
}  // namespace shapevm::test
