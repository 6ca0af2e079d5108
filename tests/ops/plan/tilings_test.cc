// Which tilings a card gets, and that all those that tuning may choose give the same bits.
#include <optional>
#include <set>
#include <string>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "jit/driver/context.h"
#include "tests/cache/temporary_folder.h"
#include "tests/ops/support/gpu_check.h"
#include "tests/ops/support/planning.h"
#include "tests/ops/support/run_case.h"
#include "tests/ops/support/snippet.h"

namespace shapevm::test {
namespace {

Case ProductOf(int rows, int columns, int inner, absl::string_view type = "f16",
               std::optional<Fill> fill = std::nullopt) {
  const std::string inputs = absl::StrCat("x: ", type, "[", rows, ",", inner, "], v: ", type, "[",
                                          inner, ",", columns, "]");
  return Record({inputs, "y = matmul(x, v)"}, fill);
}

Plan PlanOn(const Case& test_case, const jit::Target& card, const jit::Limits& limits = {}) {
  const PlanOptions options = {.limits = limits,
                               .tuned_tiling = [](cache::Fingerprint) { return 0; }};
  return PlanMain(Instantiate(test_case.region, BoundaryOf(test_case), {}), card, options)
      .value()
      .main;
}

TEST(Cards, SlowMemoryAsksForLargerTilesUnlessL2HoldsTheOperands) {
  const Case product = ProductOf(8192, 384, 4096);
  const auto blocks = [&](const jit::Target& card) {
    return PlanOn(product, card).launches.at(0).blocks.value();
  };
  jit::Target card = jit::TargetByName("sm_89").value();
  card.l2_bytes = 1 << 20;
  EXPECT_EQ(blocks(card), 64 * 6);
  card.memory_mb_per_second /= 16;
  EXPECT_EQ(blocks(card), 64 * 3);
  jit::Target slow_cores = card;
  slow_cores.sm_khz /= 16;
  EXPECT_EQ(blocks(slow_cores), 64 * 6);
  card.l2_bytes = 128 << 20;
  EXPECT_EQ(blocks(card), 64 * 6);
}

TEST(Cards, ASliceGetsNoClusterThatItCannotLaunch) {
  for (const Case& test_case :
       {ProductOf(64, 64, 8192), Record({"x: f32[4,128256]", "y = softmax(x)"})}) {
    jit::Target slice = jit::TargetByName("sm_90").value();
    ASSERT_EQ(PlanOn(test_case, slice).launches.at(0).clearance.geometry().cluster, 8);
    for (slice.max_cluster = 4; slice.max_cluster > 0; slice.max_cluster /= 2) {
      for (const PlannedLaunch& launch : PlanOn(test_case, slice).launches)
        EXPECT_LE(launch.clearance.geometry().cluster, slice.max_cluster);
    }
  }
}

TEST(Cards, HopperCanBeHeldToMmaSync) {
  const jit::Target card = jit::TargetByName("sm_90").value();
  for (const int size : {64, 4096}) {
    const Case product = ProductOf(size, size, 64);
    ASSERT_EQ(KernelsOf(PlanOn(product, card)), "matmul_wgmma");
    const Plan held = PlanOn(product, card, {.mma_sync = true});
    EXPECT_EQ(KernelsOf(held), "matmul_mma");
    EXPECT_LE(held.launches.at(0).clearance.geometry().shared_bytes, 99 << 10);
    EXPECT_EQ(held.launches.at(0).retile_reason, "");
  }
}

class TunedTiling : public GpuTest {
 protected:
  // It also tries the tilings of a large product, of which those with its own split-K apply.
  static void ExpectSameBits(int rows, int columns, int inner, absl::string_view type) {
    const TemporaryFolder folder;
    const auto runtime = MakeRuntime({.form = KernelForm::kExact}, folder.path()).value();
    const Case product = ProductOf(rows, columns, inner, type, Fill::kAny);
    const Tunable own = PlanOn(product, runtime->target()).tunables.at(0);
    const Tunable large =
        PlanOn(ProductOf(4096, 4096, inner, type), runtime->target()).tunables.at(0);
    std::set<TilingId> tilings(own.tilings.begin(), own.tilings.end());
    tilings.insert(large.tilings.begin(), large.tilings.end());

    const auto run = [&] { return RunCase(*MakeCudaDevice(runtime).value(), product).value(); };
    const std::vector<Tensor> expected = run();
    for (const TilingId tiling : tilings) {
      runtime->tuned_tilings().Keep(own.key, tiling);
      EXPECT_EQ(CheckSameBits(run(), expected), absl::OkStatus()) << std::hex << tiling;
    }
    EXPECT_GE(runtime->kernels().stats().compiled, own.tilings.size());
  }
};

TEST_F(TunedTiling, KeepsTheBitsOfHalves) { ExpectSameBits(270, 264, 328, "f16"); }

TEST_F(TunedTiling, KeepsTheBitsOfSplitSumsAndOfFloats) {
  if (!RunsSlowCases()) GTEST_SKIP() << kSlowCase;
  ExpectSameBits(270, 264, 4096, "f16");
  ExpectSameBits(270, 264, 520, "f32");
}

}  // namespace
}  // namespace shapevm::test
