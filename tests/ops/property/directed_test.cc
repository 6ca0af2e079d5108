// Runs the directed cases on the GPU and on the CPU.
#include "tests/ops/property/directed.h"

#include "gtest/gtest.h"
#include "ops/cpu/device.h"
#include "tests/ops/support/gpu_check.h"
#include "tests/ops/support/run_case.h"
#include "tests/ops/support/snippet.h"
#include "tests/ops/support/tensors.h"

namespace shapevm::test {

void PrintTo(const DirectedCase& directed, std::ostream* out) { *out << directed.name; }

namespace {

class Directed : public GpuTest, public testing::WithParamInterface<DirectedCase> {};

TEST_P(Directed, MatchesTheCpu) {
  if (GetParam().needs_gpu && !RunsSlowCases()) GTEST_SKIP() << kSlowCase;
  const Case test_case = GetParam().make();
  Variants variants(test_case);
  EXPECT_TRUE(variants.MatchCpu(test_case));
  if (GetParam().also_under_low_limits) {
    EXPECT_TRUE(variants.MatchCpu(test_case, LowLimits()));
  }
}

INSTANTIATE_TEST_SUITE_P(, Directed, testing::ValuesIn(DirectedCases()),
                         testing::PrintToStringParamName());

using Halves = GpuTest;

// Bounds cannot show this, since they let each use of a half be rounded or not.
TEST_F(Halves, CompareAlikeWhetherOrNotTheyWereStored) {
  const auto gpu = MakeGpu().value();
  for (const char* statements : {
           "x = div(a, f16 0.7); best = topk(x, 1); y = less(x, best)",
           "x = mul(a, b); r = reduce_max(x, [1], keep_dims=1); c = reduce_max(x, [0]);"
           "r = equal(x, r); c = less_equal(c, x); y = or(r, c)",
       }) {
    const Case test_case = Record({"a: f16[32,256], b: f16[32,256]", statements}, Fill::kAny);
    EXPECT_EQ(CheckSameBits(RunCase(*gpu, test_case).value(),
                            RunCase(*cpu::MakeDevice(0), test_case).value()),
              absl::OkStatus())
        << statements;
  }
}

using Indices = GpuTest;

// One index among many good ones is `index`.
Case Indexing(bool scatters, double index) {
  std::vector<double> indices(1000, 2);
  indices[777] = index;
  RegionBuilder builder;
  const Term x = builder.Input(DType::kI32, {50});
  const Term where = builder.Input(TensorOf(DType::kI64, {1000}, indices));
  const Term updates = builder.Input(DType::kI32, {1000});
  return WithInputs(builder.Finish(
      {scatters ? x.Scatter({Combiner::kSum, false}, updates, {where}) : x.Gather({where})}));
}

TEST_F(Indices, OutOfRangeIsAnErrorAndTheDeviceStaysUsable) {
  const auto device = MakeGpu();
  ASSERT_TRUE(device.ok()) << device.status();
  for (const bool scatters : {false, true}) {
    // The last two are in range once they are cut to 32 bits.
    for (const int64_t index : {50L, -51L, (1L << 32) + 1, -(1L << 40)}) {
      EXPECT_EQ(RunCase(**device, Indexing(scatters, index)).status(), IndexOutOfRange(index, 50));

      const Case good = Indexing(scatters, -50);
      const auto outputs = RunCase(**device, good);
      ASSERT_TRUE(outputs.ok()) << outputs.status();
      EXPECT_EQ(CheckWithinBounds(*outputs, BoundOutputs(*good.region, good.inputs).value()),
                absl::OkStatus());
    }
  }
}

}  // namespace
}  // namespace shapevm::test
