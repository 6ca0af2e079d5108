// Runs random programs of ops, empty tensors included, on the GPU and on the CPU.
#include <algorithm>

#include "gtest/gtest.h"
#include "ops/cpu/device.h"
#include "tests/ops/property/program.h"
#include "tests/ops/property/seeds.h"
#include "tests/ops/property/shapes.h"
#include "tests/ops/support/gpu_check.h"
#include "tests/ops/support/run_case.h"

namespace shapevm::test {
namespace {

// Whether every correct device gives the same bits.
bool IsExact(const Case& test_case) {
  const auto bounds = BoundOutputs(*test_case.region, test_case.inputs).value();
  return std::all_of(bounds.begin(), bounds.end(), [](const Bounds& output) {
    return output.CountExact() == output.value.count();
  });
}

using RandomPrograms = GpuTest;

TEST_F(RandomPrograms, MatchTheCpu) {
  for (const uint64_t seed : Seeds(RunsSlowCases() ? 60 : 24)) {
    const Program program = RandomProgram(seed);
    SCOPED_TRACE(Rerun(seed) + "\n" + program.ToString());
    Random random(~seed);
    const jit::Limits limits = RandomLimits(random);

    const std::vector<Case> regions = RegionsOf(program).value();
    for (const Case& region : regions) EXPECT_TRUE(MatchesCpu(region, limits));

    // The whole call also has the GPU allocate, import and read, with nothing in some tensors.
    if (!std::all_of(regions.begin(), regions.end(), IsExact)) continue;
    const auto outputs = RunProgram(program, *MakeGpu({limits}).value());
    ASSERT_TRUE(outputs.ok()) << outputs.status();
    EXPECT_EQ(CheckSameBits(*outputs, RunProgram(program, *cpu::MakeDevice(0)).value()),
              absl::OkStatus());
  }
}

}  // namespace
}  // namespace shapevm::test
