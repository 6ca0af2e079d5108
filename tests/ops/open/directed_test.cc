// Cases of open sizes that random programs seldom reach, or cannot be sure to have reached.
#include <chrono>
#include <thread>

#include "absl/strings/str_replace.h"
#include "ops/cuda/executable.h"
#include "tests/cache/temporary_folder.h"
#include "tests/emulator/control.h"
#include "tests/ops/support/gpu_check.h"
#include "tests/ops/support/run_case.h"
#include "tests/ops/support/tensors.h"
#include "vm/assembly/assembly.h"
#include "vm/execution/executor.h"

namespace shapevm::test {
namespace {

// A function of y whose open axes all have one size.
class OneSize {
 public:
  OneSize(absl::string_view inputs, absl::string_view statements)
      : module_(vm::Assemble(absl::StrCat("func main(", inputs, ") -> (y) {\n",
                                          absl::StrReplaceAll(statements, {{";", "\n"}}),
                                          "\nreturn y\n}"))
                    .value()) {}

  vm::Executor Start(const PlanOptions& options, const std::string& cache = "") const {
    return {module_, MakeCudaDevice(MakeRuntime(options, cache).value()).value()};
  }

  // The same size gives the same inputs.
  std::vector<Tensor> Call(vm::Executor& executor, int64_t size) const {
    Random random(size);
    std::vector<Tensor> inputs;
    for (const vm::Parameter& input : module_->functions()[0].inputs) {
      Dims shape;
      for (const vm::Dimension& axis : input.shape.value())
        shape.push_back(axis.size == vm::Dimension::kOpen ? size : axis.size);
      inputs.push_back(RandomTensor(random, input.dtype.value(), shape, Fill::kAny));
    }
    return executor.Call(0, inputs).value();
  }

  std::vector<Tensor> CallFresh(const PlanOptions& options, int64_t size) const {
    vm::Executor executor = Start(options);
    return Call(executor, size);
  }

 private:
  std::shared_ptr<const vm::Module> module_;
};

const PlanOptions kGeneral = {.form = KernelForm::kGeneral};

// Calls until the background has compiled so many kernels, and then some more, for the plan to take
// them. Each call must give the bits of a fresh executor.
void CallUntilCompiled(const OneSize& function, vm::Executor& executor, int64_t kernels,
                       absl::FunctionRef<int64_t(int)> size_of_call) {
  vm::Executor reference = function.Start(kGeneral);
  for (int call = 0, afterwards = 0; afterwards < 10; ++call) {
    ASSERT_LT(call, 6000);
    const int64_t size = size_of_call(call);
    ASSERT_EQ(CheckSameBits(function.Call(executor, size), function.Call(reference, size)),
              absl::OkStatus());
    if (executor.device().Stats().kernels_compiled_in_background >= kernels) ++afterwards;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

using OpenSizes = GpuTest;

TEST_F(OpenSizes, TheFirstPlanIsGeneralAndAHotShapeBecomesExact) {
  const OneSize function("x: f32[3, n]", "y = softmax(x)");
  const TemporaryFolder cache;
  vm::Executor executor = function.Start({}, cache.path());
  for (const int64_t size : {200, 65, 256, 131}) function.Call(executor, size);
  EXPECT_EQ(executor.device().Stats().kernels_compiled, 1);
  EXPECT_EQ(executor.device().Stats().kernels_compiled_in_background, 0);

  // Other shapes come in between, and the general plan still serves them.
  CallUntilCompiled(function, executor, 1,
                    [](int call) { return call % 2 == 0 ? 200 : 65 + call % 128; });
  EXPECT_EQ(executor.device().Stats().kernels_compiled, 1);
  EXPECT_EQ(executor.stats().plans_built, 1);
}

TEST_F(OpenSizes, ANewRangeRunsAStandInWhileItsOwnKernelCompiles) {
  const OneSize function("x: f32[n, 8], z: f32[8, 2048]", "y = matmul(x, z)");
  const TemporaryFolder cache;
  vm::Executor executor = function.Start({}, cache.path());
  function.Call(executor, 40);
  const int64_t compiled = executor.device().Stats().kernels_compiled;

  // No shape comes back soon enough to become hot.
  CallUntilCompiled(function, executor, 1, [](int call) { return 257 + call % 64; });
  EXPECT_EQ(executor.device().Stats().kernels_compiled, compiled);
  EXPECT_EQ(executor.stats().plans_built, 2);
}

// On each card that runs this, the first or the second product has other tiles for 130 rows than
// for 70. The negation keeps them from sharing kernels.
OneSize ProductsInTwoParts() {
  return {"x: f32[n, 8], v: f32[8, 1024], w: f32[8, 2048]",
          "v = matmul(x, v); w = matmul(x, w); w = neg(w); y = concat(v, w, axis=1)"};
}

TEST_F(OpenSizes, AnotherPartOfARangeGetsItsOwnTilesInTheBackground) {
  const OneSize function = ProductsInTwoParts();
  const TemporaryFolder cache;
  vm::Executor executor = function.Start({}, cache.path());
  for (int size = 65; size < 65 + 2 * kHotRuns; ++size) function.Call(executor, size);
  const DeviceStats before = executor.device().Stats();
  EXPECT_EQ(before.kernels_compiled_in_background, 0);

  CallUntilCompiled(function, executor, 1, [](int call) { return 129 + call % 32; });
  EXPECT_EQ(executor.device().Stats().kernels_compiled, before.kernels_compiled);
  EXPECT_EQ(executor.stats().plans_built, 1);
}

// Two plans would each keep a size. One that serves both updates its three launches for each.
TEST_F(OpenSizes, TilesForOnePartReplaceStandInsInTheWholeRange) {
  if (!emulator::IsEmulated()) GTEST_SKIP() << "only the emulator counts calls";
  const OneSize function("x: f32[n, 8], z: f32[8, 1024]",
                         "y = matmul(x, z); y = cumsum(y, 1); y = cumsum(y, 1)");
  const TemporaryFolder cache;
  vm::Executor executor = function.Start({}, cache.path());
  function.Call(executor, 600);
  CallUntilCompiled(function, executor, 1, [](int call) { return 65 + call % 64; });

  for (const int64_t size : {129, 128}) function.Call(executor, size);
  const int64_t before = emulator::CountCalls("cuGraphExecKernelNodeSetParams");
  for (const int64_t size : {129, 128}) function.Call(executor, size);
  EXPECT_EQ(emulator::CountCalls("cuGraphExecKernelNodeSetParams") - before, 2 * 3);
}

TEST_F(OpenSizes, AForcedFormPlansEachPartAtOnce) {
  const OneSize function = ProductsInTwoParts();
  vm::Executor executor = function.Start(kGeneral);
  for (const int64_t size : {65, 128}) function.Call(executor, size);
  EXPECT_EQ(executor.stats().plans_built, 1);
  for (const int64_t size : {130, 70, 131}) function.Call(executor, size);
  EXPECT_EQ(executor.stats().plans_built, 2);
}

// Its exact tiling is within the limits, and its general one is not, or the other way round.
TEST_F(OpenSizes, LowerLimitsGiveBothFormsTheSameBits) {
  const std::tuple<OneSize, int64_t, jit::Limits> cases[] = {
      {{"q: f16[1, 1, 5, 64], k: f16[1, 1, n, 64]", "y = attention(q, k, k)"},
       30,
       {.max_shared_bytes = 16384}},
      {{"x: f32[n, 512], z: f32[512, 256]", "y = matmul(x, z)"}, 65, {.max_block = 64}}};
  for (const auto& [function, size, limits] : cases) {
    EXPECT_EQ(
        CheckSameBits(function.CallFresh({.limits = limits, .form = KernelForm::kExact}, size),
                      function.CallFresh({.limits = limits, .form = KernelForm::kGeneral}, size)),
        absl::OkStatus())
        << Describe(limits);
  }
}

// Enough launches for several graphs, whose arguments, grids and arena all change.
TEST_F(OpenSizes, ALongPlanFollowsEachShape) {
  std::string statements = "y = x";
  for (int i = 0; i < 60; ++i) statements += "; y = cumsum(y, 1); y = transpose(y)";
  const OneSize function("x: i32[n, n]", statements);
  vm::Executor executor = function.Start(kGeneral);
  for (const int64_t size : {17, 64, 18, 18, 41, 64}) {
    EXPECT_EQ(CheckSameBits(function.Call(executor, size), function.CallFresh(kGeneral, size)),
              absl::OkStatus())
        << size;
  }
  EXPECT_EQ(executor.stats().plans_built, 1);
}

}  // namespace
}  // namespace shapevm::test
