// What a caller of the C API sees when the emulated driver or NVRTC fails.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <iterator>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "jit/driver/driver.h"
#include "tests/cache/temporary_folder.h"
#include "tests/emulator/control.h"
#include "tests/faults/workload.h"

namespace shapevm::test {
namespace {

using emulator::CountCalls;
using emulator::FailCall;
using emulator::GetUsage;
using testing::AllOf;
using testing::Each;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;

using Messages = std::vector<std::string>;

constexpr int64_t kMebibyte = 1 << 20;

int64_t CountThreads() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

class Driver : public testing::Test {
 protected:
  void SetUp() override {
    if (!emulator::IsEmulated()) GTEST_SKIP() << "needs the emulated driver";
  }

  // One runtime's whole life. A step that fails is tried once more, and must then succeed.
  Messages Live(const char* cache = nullptr) {
    Messages errors;
    const auto attempt = [&](const std::function<void()>& step) {
      const svm::Error error = ErrorOf(step);
      if (error.code() == 0) return;
      errors.emplace_back(error.what());
      step();
    };
    svm::Runtime runtime;
    svm::Executor executor;
    const auto look_up = [&](const Lookup& call) {
      attempt([&] { CallLookup(executor, module_, call); });
    };
    attempt([&] { runtime = OpenRuntime({.cache_dir = cache}); });
    attempt([&] { executor = svm::Executor::Create(runtime, module_); });
    look_up({.rows = 2});
    attempt([&] { CallSelect(executor, module_); });

    // A second shape runs general kernels, as a graph, until it is hot enough for exact ones.
    const int64_t threads = CountThreads();
    svm::Tensor in_the_way;  // Moves a call's buffers, so that the graph is updated.
    for (int i = 0; i < kHotCalls; ++i) {
      if (i == 4) attempt([&] { in_the_way = executor.Allocate(SVM_FLOAT32, {24}); });
      look_up({.rows = 3, .seed = i, .on_device = i == 2});
    }
    while (CountThreads() > threads) std::this_thread::sleep_for(std::chrono::microseconds(200));
    look_up({.rows = 3});
    stats_ = executor.Stats();

    attempt([&] { runtime = OpenRuntime({.cache_dir = cache, .trace = true}); });
    attempt([&] { executor = svm::Executor::Create(runtime, module_); });
    attempt([&] { CallSelect(executor, module_); });
    return errors;
  }

  const svm::Module module_ = LoadWorkload();
  svm_stats stats_{};
  const bool exhaustive_ = std::getenv("SHAPEVM_TEST_SLOW") != nullptr;
};

// If one of these fails, what it should have released cannot be had back.
bool Releases(absl::string_view function) {
  return absl::StrContains(function, "Destroy") || absl::StrContains(function, "Free") ||
         absl::StrContains(function, "Unload") || absl::StrContains(function, "Release");
}

TEST_F(Driver, EachCallFailsInTurnWithItsNameNoLeakAndAWorkingExecutor) {
  const int64_t graph_updates = CountCalls("cuGraphExecKernelNodeSetParams");
  ASSERT_THAT(Live(), IsEmpty());
  ASSERT_GT(CountCalls("cuGraphExecKernelNodeSetParams"), graph_updates);
  Messages uncalled;
#define SHAPEVM_NAME(name, version) "cu" #name,
  for (const char* function : {SHAPEVM_DRIVER_FUNCTIONS(SHAPEVM_NAME)}) {
    const int64_t before = CountCalls(function);
    ASSERT_THAT(Live(), IsEmpty());
    const int64_t calls = CountCalls(function) - before;
    if (calls == 0) uncalled.emplace_back(function);
    // These two surround all other calls, releases included.
    const bool surrounds = absl::StartsWith(function, "cuCtx");
    const int64_t stride = exhaustive_ ? 1 : 1 + calls / 3;
    int reported = 0;
    for (int64_t nth = 1; nth <= calls; nth += stride) {
      SCOPED_TRACE(absl::StrCat(function, ", call ", nth));
      const int64_t handles = GetUsage().handles;
      FailCall(function, nth, CUDA_ERROR_UNKNOWN);
      Messages errors;
      std::thread([&] {
        errors = Live();
      }).join();  // A failed pop leaves its thread's context pushed.
      FailCall(function, 0);
      EXPECT_THAT(
          errors,
          AllOf(SizeIs(testing::Le(1)),
                Each(HasSubstr(absl::StrCat(function, " failed with CUDA_ERROR_UNKNOWN")))));
      reported += static_cast<int>(errors.size());
      const bool may_leak = Releases(function) || (surrounds && errors.empty());
      EXPECT_LE(GetUsage().handles - handles, may_leak ? 1 : 0);
      if (absl::EndsWith(function, "CtxRelease")) {  // Later tests need a context of their own.
        ASSERT_TRUE(jit::Driver::Load().value()->DevicePrimaryCtxRelease(0).ok());
      }
    }
    const bool is_precaution = absl::EndsWith(function, "CaptureMode");  // The work goes on.
    EXPECT_EQ(reported > 0, calls > 0 && !Releases(function) && !is_precaution) << function;
  }
#undef SHAPEVM_NAME
  EXPECT_THAT(uncalled, testing::UnorderedElementsAre(
                            // Only for another error's text, or once in a process.
                            "cuGetErrorName", "cuGetErrorString", "cuInit", "cuDriverGetVersion",
                            // Only for a caller's own kernels.
                            "cuCtxGetCurrent", "cuCtxGetDevice", "cuCtxGetId", "cuLibraryLoadData",
                            "cuLibraryUnload", "cuLibraryGetKernel", "cuKernelGetFunction",
                            "cuOccupancyMaxActiveBlocksPerMultiprocessor",
                            // Only for a stream of the caller's own.
                            "cuStreamGetCaptureInfo",
                            // Only for much shared memory, or for clusters.
                            "cuFuncSetAttribute", "cuGraphKernelNodeSetAttribute"));
}

TEST_F(Driver, EachKernelsCompileFailsInTurn) {
  const TemporaryFolder cache;
  ASSERT_THAT(Live(cache.path().c_str()), IsEmpty());
  ASSERT_GT(stats_.kernels_compiled_in_background, 0);
  const std::vector functions = {"nvrtcVersion", "nvrtcCreateProgram", "nvrtcCompileProgram",
                                 "nvrtcGetCUBINSize", "nvrtcGetCUBIN"};
  const int64_t handles = GetUsage().handles;
  size_t in_background = 0;
  size_t turn = 0;
  for (const std::string& entry : cache.Files()) {
    const bool seen_all = turn >= functions.size() && in_background > 0 && in_background < turn;
    if (seen_all && !exhaustive_) break;
    const std::string bytes = Contents(entry);
    for (size_t i = 0; i < (exhaustive_ ? functions.size() : 1); ++i) {
      const char* function = functions[turn++ % functions.size()];
      SCOPED_TRACE(function);
      Overwrite(entry, "");
      const int64_t calls = CountCalls(function);
      FailCall(function);
      const Messages errors = Live(cache.path().c_str());
      const int64_t calls_made = CountCalls(function) - calls;
      if (errors.empty()) {  // That failed as NVRTC warmed up. This is the kernel's own compile.
        FailCall(function, 2);
        EXPECT_THAT(Live(cache.path().c_str()), IsEmpty());
        FailCall(function, 0);
      }
      Overwrite(entry, bytes);
      // No call waits for the background, so its failure is nobody's error and is not tried again.
      EXPECT_EQ(calls_made, 1 + errors.size());
      EXPECT_THAT(errors, Each(HasSubstr(absl::StrCat(function, " failed with"))));
      EXPECT_EQ(GetUsage().handles, handles);
      in_background += errors.empty() ? 1 : 0;
    }
  }
  EXPECT_GT(in_background, 0);
  EXPECT_LT(in_background, turn);
}

TEST_F(Driver, NoCallerSeesOneRefusalOfMemory) {
  ASSERT_THAT(Live(), IsEmpty());
  for (const char* function :
       {"cuMemAlloc", "cuModuleLoadData", "cuGraphInstantiateWithFlags", "cuGraphLaunch",
        "cuLaunchKernelEx", "cuMemHostAlloc", "cuStreamCreate"}) {
    const int64_t before = CountCalls(function);
    ASSERT_THAT(Live(), IsEmpty());
    for (int64_t nth = CountCalls(function) - before; nth > 0; --nth) {
      FailCall(function, nth, CUDA_ERROR_OUT_OF_MEMORY);
      EXPECT_THAT(Live(), IsEmpty()) << function << ", call " << nth;
    }
    FailCall(function, 0);
  }
}

TEST_F(Driver, OutOfMemoryTakesBackWhatExecutorsKeepIdleBeforeItFails) {
  const ScopedVariable memory("SHAPEVM_EMULATOR_MEMORY", "10485760");
  const svm::Runtime runtime = OpenRuntime();
  svm::Executor first = svm::Executor::Create(runtime, module_);
  svm::Executor second = svm::Executor::Create(runtime, module_);
  first.Allocate(SVM_UINT8, {8 * kMebibyte});
  ASSERT_GE(GetUsage().device_bytes, 8 * kMebibyte);
  svm::Tensor held = second.Allocate(SVM_UINT8, {9 * kMebibyte});

  const svm::Error error = ErrorOf([&] { first.Allocate(SVM_UINT8, {2 * kMebibyte}); });
  EXPECT_EQ(error.code(), SVM_ERROR_EXHAUSTED);
  EXPECT_THAT(error.what(), HasSubstr("cannot allocate 2097152 bytes of device memory"));
  CallLookup(first, module_, {});
}

TEST_F(Driver, OutOfMemoryGivesUpTheArena) {
  const ScopedVariable memory("SHAPEVM_EMULATOR_MEMORY", "1048576");
  svm::Executor executor = svm::Executor::Create(OpenRuntime(), module_);
  for (int i = 0; i < 2; ++i) CallLookup(executor, module_, {.rows = 256});
  // All but the weights and the plan's literals.
  executor.Allocate(SVM_UINT8, {kMebibyte - 1024});
  CallLookup(executor, module_, {.rows = 256});
}

TEST_F(Driver, OutOfMemoryTakesTheArenaOfAnotherExecutor) {
  const ScopedVariable memory("SHAPEVM_EMULATOR_MEMORY", "1048576");
  const svm::Runtime runtime = OpenRuntime();
  svm::Executor executor = svm::Executor::Create(runtime, module_);
  for (int i = 0; i < 2; ++i) CallLookup(executor, module_, {.rows = 256});
  svm::Executor::Create(runtime, module_).Allocate(SVM_UINT8, {kMebibyte - 1024});
  CallLookup(executor, module_, {.rows = 256});
}

TEST_F(Driver, OutOfMemoryDropsThePlansOfOtherShapesWithTheirWeights) {
  const ScopedVariable memory("SHAPEVM_EMULATOR_MEMORY", "32768");
  std::vector<float> ones(1000, 1);
  const svm::Module module =
      svm::Module::LoadMemory(absl::StrCat("const $w = f32[1000]{", absl::StrJoin(ones, ", "), R"(}
    func main(x) -> (y) {
      n = shape(x)
      y = slice($w, [0], n)
      y = cumsum(y, 0)
      y = add(y, x)
      return y
    })"));
  svm::Executor executor = svm::Executor::Create(OpenRuntime({.forms = SVM_FORMS_GENERAL}), module);
  for (int64_t size = 900; size < 1000; size += 4) {
    const svm::Tensor x = svm::Tensor::Wrap(ones.data(), {size});
    const auto y = executor.Run(module.FindFunction(), {x.get()});
    EXPECT_EQ(static_cast<float*>(y[0].view().data)[size - 1], size + 1);
  }
}

TEST_F(Driver, AStickyErrorIsCalledSoByEveryLaterCall) {
  const svm::Runtime runtime = OpenRuntime();
  svm::Executor executor = svm::Executor::Create(runtime, module_);
  CallLookup(executor, module_, {});
  FailCall("cuStreamSynchronize", 1, CUDA_ERROR_ILLEGAL_ADDRESS);
  for (const svm::Error& error : {ErrorOf([&] { CallLookup(executor, module_, {}); }),
                                  ErrorOf([&] { CallSelect(executor, module_); }),
                                  ErrorOf([&] { svm::Executor::Create(runtime, module_); })}) {
    EXPECT_EQ(error.code(), SVM_ERROR_GPU_LOST);
    EXPECT_THAT(error.what(), AllOf(HasSubstr("CUDA_ERROR_ILLEGAL_ADDRESS"), HasSubstr("sticky"),
                                    HasSubstr("restart")));
  }
}

TEST_F(Driver, ClosingTheLastExecutorGivesAllMemoryBackThoughTheRuntimeLives) {
  const int64_t before = GetUsage().device_bytes;
  const svm::Runtime runtime = OpenRuntime();
  std::vector<svm::Executor> executors;
  for (int i = 0; i < 2; ++i) {
    svm::Executor& executor = executors.emplace_back(svm::Executor::Create(runtime, module_));
    for (int call = 0; call < 10; ++call)
      CallLookup(executor, module_, {.rows = call == 0 ? 2 : 3});
    CallSelect(executor, module_);
  }
  executors.erase(executors.begin());
  EXPECT_GT(GetUsage().device_bytes, before);
  CallLookup(executors[0], module_, {});
  executors.clear();
  EXPECT_EQ(GetUsage().device_bytes, before);
}

}  // namespace
}  // namespace shapevm::test
