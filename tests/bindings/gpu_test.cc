// What only a GPU has: streams, kernels, limits and the options that reach them.
#include "jit/launch/stream.h"
#include "tests/bindings/fixture.h"
#include "tests/emulator/control.h"

namespace shapevm::test {
namespace {

using Gpu = DeviceTest;
using testing::Contains;
using testing::HasSubstr;

TEST_P(Gpu, RunsInOrderWithTheCallersStream) {
  const auto context = jit::Context::Open(0);
  ASSERT_TRUE(context.ok());
  const auto stream = jit::Stream::Create(*context);
  ASSERT_TRUE(stream.ok());
  Floats numbers(4);
  const TensorHandle state = Upload(Wrap(numbers, {2, 2}).get());
  void* address = svm_tensor_view(state.get())->data;

  const Floats written = {1, 2, 3, 4};
  ASSERT_TRUE(stream->CopyToDevice(address, written.data(), 16).ok());
  std::vector outputs = {state.get()};
  ASSERT_OK(Run("turn", {state.get()}, outputs,
                {.stream = stream->handle(), .use_stream = true, .no_wait = true}));
  ASSERT_TRUE(stream->CopyToHost(numbers.data(), address, 16).ok());
  EXPECT_EQ(numbers, (Floats{1, 3, 2, 4}));
  EXPECT_ERROR(Run("turn", {state.get()}, outputs, {.stream = stream->handle()}), "use_stream");
}

TEST_P(Gpu, WaitReportsTheErrorOfARunThatDidNotWait) {
  Floats numbers(4);
  int64_t at = 4;
  const TensorHandle x = Upload(Wrap(numbers, {4}).get());
  const TensorHandle index = Upload(Wrap(&at, SVM_INT64, {1}).get());
  std::vector<svm_tensor*> outputs(1);
  ASSERT_OK(
      Run("pick", {x.get(), index.get()}, outputs, {.no_wait = true, .device_outputs = true}));
  EXPECT_ERROR(svm_executor_wait(executor_.get()), "out of range");
  EXPECT_OK(svm_executor_wait(executor_.get()));
}

TEST_P(Gpu, AfterAWarmUpTheFirstRunCompilesNothing) {
  const Sizes shape = {2, 2};
  const svm_view square = {
      .struct_size = sizeof square, .dtype = SVM_FLOAT32, .rank = 2, .shape = shape.data()};
  const svm_view* inputs = &square;
  const auto warm_up = [&](int32_t tie) {
    return svm_executor_warm_up(executor_.get(), Function("turn"), &inputs, 1, &tie, nullptr);
  };
  EXPECT_ERROR(warm_up(1), "ties[0] is 1");
  ASSERT_OK(warm_up(0));
  const svm_stats warm = Stats();
  EXPECT_GT(warm.kernels_compiled, 0);

  Floats numbers = {1, 2, 3, 4};
  const TensorHandle state = Upload(Wrap(numbers, shape).get());
  std::vector outputs = {state.get()};
  ASSERT_OK(Run("turn", {state.get()}, outputs));
  EXPECT_EQ(Stats().kernels_compiled, warm.kernels_compiled);
  EXPECT_EQ(Stats().replays, warm.replays + 1);

  ASSERT_OK(warm_up(-1));
  inputs = nullptr;
  EXPECT_ERROR(warm_up(-1), "is missing");
}

TEST_P(Gpu, RefusesABadBundleAndBadForms) {
  EXPECT_ERROR(Open({.bundle = "/nonexistent/kernels"}), "bundle: cannot open");
  EXPECT_ERROR(Open({.forms = 3}), "no svm_forms");
}

TEST_P(Gpu, CountsCompilesThenCacheHitsAndLogsThem) {
  std::vector<std::string> log;
  const svm_runtime_options options = {
      .log =
          [](void* context, svm_log_level /*level*/, const char* message) {
            static_cast<std::vector<std::string>*>(context)->emplace_back(message);
          },
      .log_context = &log,
      .log_level = SVM_LOG_INFO};
  ASSERT_OK(Open(options));
  Double({1, 2, 3, 4});
  const svm_stats cold = Stats();
  EXPECT_GT(cold.launches, 0);  // The download after the run has not hidden them.
  EXPECT_GT(cold.kernels_compiled, 0);
  EXPECT_EQ(cold.cache_hits, 0);
  EXPECT_THAT(log, Contains(HasSubstr("compiled")));

  ASSERT_OK(Open(options));
  Double({1, 2, 3, 4});
  EXPECT_EQ(Stats().kernels_compiled, 0);
  EXPECT_EQ(Stats().cache_hits, cold.kernels_compiled);
  EXPECT_THAT(log, Contains(HasSubstr("cache hit")));
  executor_.reset();
  runtime_.reset();
}

TEST_P(Gpu, LowersOneGridLimitAndLeavesTheOthers) {
  ASSERT_OK(Open({.max_grid = {2, 0, 0}}));
  EXPECT_EQ(Double(Floats(1 << 16, 3)), Floats(1 << 16, 6));
  EXPECT_GT(Stats().launches_retiled, 0);
}

TEST_P(Gpu, HonoursItsPathOptions) {
  const std::string dumps = folder_ / "dumps";
  ASSERT_OK(Open({.dump_dir = dumps.c_str()}));
  Double({1, 2});
  EXPECT_FALSE(std::filesystem::is_empty(dumps));

  ASSERT_OK(Open({.nvrtc_library = "/no/such/libnvrtc.so"}));
  Floats numbers(4);
  std::vector<svm_tensor*> outputs(1);
  EXPECT_ERROR(Run("scale", {Wrap(numbers, {2, 2}).get()}, outputs), "/no/such/libnvrtc.so");
}

TEST_P(Gpu, GivesTheCodesThatTheHeaderNames) {
  const std::pair<svm_runtime_options, svm_code> cases[] = {
      {{.nvrtc_library = "/no/such/libnvrtc.so"}, SVM_ERROR_UNAVAILABLE},
      {{.max_block = 1}, SVM_ERROR_EXHAUSTED},
  };
  for (const auto& [options, code] : cases) {
    ASSERT_OK(Open(options));
    Floats numbers(4);
    std::vector<svm_tensor*> outputs(1);
    const ErrorHandle error(Run("scale", {Wrap(numbers, {2, 2}).get()}, outputs));
    ASSERT_NE(error, nullptr);
    EXPECT_EQ(svm_error_code(error.get()), code) << svm_error_message(error.get());
  }
}

TEST_P(Gpu, TracesCompilesAndKernelsOnce) {
  std::vector<svm_event> events;
  const auto append = [](void* context, const svm_event* event) {
    EXPECT_STRNE(event->name, "");
    static_cast<std::vector<svm_event>*>(context)->push_back(*event);
  };
  EXPECT_ERROR(svm_runtime_read_trace(runtime_.get(), append, &events), "no trace");

  ASSERT_OK(Open({.trace = true}));
  Floats numbers(1024);
  std::vector<svm_tensor*> outputs(1);
  ASSERT_OK(Run("turn", {Wrap(numbers, {32, 32}).get()}, outputs));
  for (int i = 0; i < 2; ++i) ASSERT_OK(svm_runtime_read_trace(runtime_.get(), append, &events));
  ASSERT_EQ(events.size(), 2);
  EXPECT_EQ(events[0].kind, SVM_EVENT_COMPILE);
  EXPECT_EQ(events[1].kind, SVM_EVENT_KERNEL);
  EXPECT_EQ(events[1].bytes, 2 * 1024 * sizeof(float));
  EXPECT_GE(events[0].start_us, 0);
  EXPECT_GT(events[1].start_us, events[0].start_us);
}

TEST_P(Gpu, GivesEverythingBackOnceTheLastObjectIsDestroyed) {
  if (!emulator::IsEmulated()) GTEST_SKIP() << "only the emulator counts handles";
  Floats numbers(4);
  TensorHandle survivor = Upload(Wrap(numbers, {4}).get());
  Double({1, 2});
  executor_.reset();
  runtime_.reset();
  EXPECT_GT(emulator::GetUsage().device_bytes, 0);
  survivor.reset();
  EXPECT_EQ(emulator::GetUsage().device_bytes, 0);
  EXPECT_EQ(emulator::GetUsage().handles, 0);
}

INSTANTIATE_TEST_SUITE_P(, Gpu, testing::Values("cuda"),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace shapevm::test
