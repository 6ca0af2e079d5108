// Which form of a kernel a changing shape gets, and what stays loaded.
#include <chrono>
#include <numeric>
#include <thread>

#include "absl/strings/str_join.h"
#include "ops/cuda/executable.h"
#include "ops/ir/host_tensor.h"
#include "tests/cache/temporary_folder.h"
#include "tests/emulator/control.h"
#include "tests/ops/support/gpu_check.h"
#include "vm/assembly/assembly.h"
#include "vm/execution/executor.h"

namespace shapevm::test {
namespace {

constexpr absl::string_view kRowSums = R"(
func main(x) -> (total) {
  total = reduce_sum(x, 0)
  return total
}
func step_by_step(x) -> (total) {
  steps = shape(x)
  steps = gather(steps, 0)
  total = gather(x, 0)
  step = 1
again:
  row = gather(x, step)
  total = add(total, row)
  step = add(step, 1)
  more = less(step, steps)
  branch more, again, done
done:
  return total
}
func scans(x) -> (x) {
  x = cumsum(x, 1)
  x = cumsum(x, 1)
  x = cumsum(x, 1)
  return x
})";

class Forms : public GpuTest {
 protected:
  // With a runtime of its own, and the test's disk cache.
  vm::Executor Start(KernelForm form = KernelForm::kAuto, absl::string_view text = kRowSums) const {
    RuntimeOptions options{.plan = {.form = form}};
    options.kernels.cache.directory = cache_.path();
    return {vm::Assemble(text).value(), MakeCudaDevice(Runtime::Create(options).value()).value()};
  }

  // Returns the first element, for an input of i32[rows, columns] that counts up from 0.
  static int32_t Call(vm::Executor& executor, int function, int64_t rows, int64_t columns) {
    const Tensor x = MakeHostTensor(DType::kI32, {rows, columns});
    auto* elements = reinterpret_cast<int32_t*>(x.data());
    std::iota(elements, elements + x.count(), 0);
    return *reinterpret_cast<const int32_t*>(executor.Call(function, {x}).value()[0].data());
  }

  static void ExpectSum(vm::Executor& executor, int64_t rows, int64_t columns, int function = 0) {
    EXPECT_EQ(Call(executor, function, rows, columns), columns * rows * (rows - 1) / 2);
  }

  static DeviceStats Stats(const vm::Executor& executor) { return executor.device().Stats(); }

  TemporaryFolder cache_;
};

TEST_F(Forms, LaterShapesShareAGeneralKernelUnlessAskedOtherwise) {
  for (const auto& [form, compiles] :
       {std::pair(KernelForm::kAuto, 2), {KernelForm::kExact, 3}, {KernelForm::kGeneral, 0}}) {
    vm::Executor executor = Start(form);
    for (const int64_t columns : {400, 404, 408, 412}) ExpectSum(executor, 2, columns);
    EXPECT_EQ(Stats(executor).kernels_compiled, compiles);
  }
}

TEST_F(Forms, AFirstShapeTakesAGeneralKernelFromTheCache) {
  vm::Executor earlier = Start(KernelForm::kGeneral);
  ExpectSum(earlier, 2, 400);
  vm::Executor executor = Start();
  ExpectSum(executor, 2, 404);
  EXPECT_EQ(Stats(executor).kernels_compiled, 0);
}

TEST_F(Forms, AFoldThatDependsOnTheShapeIsGeneralToo) {
  std::vector<int> table(500);
  std::iota(table.begin(), table.end(), 1);
  const std::string text = absl::StrCat("const $table = i32[500]{", absl::StrJoin(table, ","), R"(}
func main(x) -> (y) {
  sizes = shape(x)
  ends = gather(sizes, [1])
  row = slice($table, [0], ends)
  row = neg(row)
  y = add(x, row)
  return y
})");
  vm::Executor executor = Start(KernelForm::kAuto, text);
  for (const int64_t columns : {400, 404, 408, 412}) EXPECT_EQ(Call(executor, 0, 2, columns), -1);
  EXPECT_EQ(Stats(executor).kernels_compiled, 4);
}

TEST_F(Forms, ASizeFromDataStartsGeneral) {
  vm::Executor executor =
      Start(KernelForm::kAuto,
            "func main(x, n) -> (y) {\n y = slice(x, 0, n)\n y = neg(y)\n return y\n}");
  for (const int64_t size : {400, 404}) {
    const Tensor n = MakeHostTensor(DType::kI64, {}, AsBytes<int64_t>({size}));
    EXPECT_EQ(executor.Call(0, {MakeHostTensor(DType::kI32, {500}), n}).value()[0].count(), size);
  }
  EXPECT_EQ(Stats(executor).kernels_compiled, 1);
}

TEST_F(Forms, AHotShapeBecomesExactInTheBackground) {
  {
    vm::Executor executor = Start();
    ExpectSum(executor, 2, 400);
    for (int run = 1; run < kHotRuns; ++run) ExpectSum(executor, 2, 404);
    EXPECT_EQ(Stats(executor).kernels_compiled_in_background, 0);
    for (int run = 0; run < 6000 && Stats(executor).kernels_compiled_in_background == 0; ++run) {
      ExpectSum(executor, 2, 404);
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    for (int run = 0; run < 20; ++run) ExpectSum(executor, 2, 404);
    EXPECT_EQ(Stats(executor).kernels_compiled_in_background, 1);
    EXPECT_EQ(Stats(executor).kernels_compiled, 2);
  }
  vm::Executor later = Start(KernelForm::kExact);
  ExpectSum(later, 2, 404);
  EXPECT_EQ(Stats(later).kernels_compiled, 0);
}

TEST_F(Forms, ALoopThatSlicesAtItsCounterCompilesTwoKernels) {
  vm::Executor executor = Start();
  ExpectSum(executor, 600, 128, /*function=*/1);
  EXPECT_EQ(Stats(executor).kernels_compiled, 2);
}

TEST_F(Forms, EachLayoutAndTieHasAnExecutableOfItsOwn) {
  vm::Executor executor =
      Start(KernelForm::kGeneral, "func f(x) -> (y) { y = flip(x)\n return y }");
  Device& device = executor.device();
  const std::vector<int32_t> numbers = {0, 1, 2, 3, 4, 5, 6, 7, 8};
  const std::tuple<View, bool, std::vector<int32_t>> cases[] = {
      {{{4}, {1}, 0}, false, {3, 2, 1, 0}}, {{{4}, {1}, 4}, false, {7, 6, 5, 4}},
      {{{4}, {1}, 1}, false, {4, 3, 2, 1}}, {{{4}, {2}, 0}, false, {6, 4, 2, 0}},
      {{{4}, {1}, 0}, true, {3, 2, 1, 0}},  {{{4}, {1}, 4}, true, {7, 6, 5, 4}}};
  for (int pass = 0; pass < 2; ++pass) {
    for (const auto& [view, tied, expected] : cases) {
      ASSERT_TRUE(device.BeginCall(std::nullopt).ok());
      Tensor x = device.Import(MakeHostTensor(DType::kI32, {9}, AsBytes<int32_t>(numbers))).value();
      ASSERT_TRUE(device.EndCall().ok());
      x.view = view;
      vm::Destination destination{.on_device = true};
      if (tied) destination.tied_input = 0;
      const Tensor y = executor.Call(0, {x}, {destination}).value()[0];
      std::vector<int32_t> result(4);
      ASSERT_TRUE(device.Read(y, result.data()).ok());
      EXPECT_EQ(result, expected) << ToString(view.strides) << view.offset << tied;
    }
  }
  EXPECT_EQ(executor.stats().replays, 11);
}

TEST_F(Forms, OldPlansGoWithTheirGraphs) {
  if (!emulator::IsEmulated()) GTEST_SKIP() << "only the emulator counts handles";
  vm::Executor executor = Start(KernelForm::kGeneral);
  constexpr int64_t kShapes = ExecutableCache::kMaxExecutables + 50;
  const int64_t before = emulator::CountCalls("cuGraphExecDestroy");
  for (int64_t rows = 2; rows < 2 + kShapes; ++rows) {
    for (int run = 0; run < 2; ++run) EXPECT_EQ(Call(executor, /*function=*/2, rows, 4), 0);
  }
  EXPECT_EQ(emulator::CountCalls("cuGraphExecDestroy") - before, 50);
}

}  // namespace
}  // namespace shapevm::test
