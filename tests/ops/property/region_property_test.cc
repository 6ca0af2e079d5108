// Runs random regions under random limits, on the GPU and on the CPU.
#include "gtest/gtest.h"
#include "tests/ops/property/generator.h"
#include "tests/ops/property/seeds.h"
#include "tests/ops/property/shapes.h"
#include "tests/ops/support/gpu_check.h"

namespace shapevm::test {
namespace {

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
