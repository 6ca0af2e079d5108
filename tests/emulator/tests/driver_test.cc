// Pins what the emulator refuses, and the mistakes that it makes visible.
#include <algorithm>
#include <cstdlib>

#include "gmock/gmock.h"
#include "tests/emulator/control.h"
#include "tests/emulator/tests/fixture.h"

namespace shapevm::emulator {
namespace {

using testing::Contains;
using testing::ContainsRegex;
using testing::Each;
using testing::ElementsAre;

constexpr uint32_t kPoisonWord = 0xffffffff;

class DriverTest : public DeviceTest {
 protected:
  void SetUp() override {
    if (!IsEmulated()) GTEST_SKIP() << "needs the emulator";
    DeviceTest::SetUp();
  }

  void RestartWith(const char* variable, const char* value) {
    setenv(variable, value, /*replace=*/1);
    Restart();
    unsetenv(variable);
  }

  CUresult Synchronize(CUstream stream = nullptr) { return cuda_->StreamSynchronize.raw()(stream); }
};

TEST_F(DriverTest, KernelFaultsAreStickyAndExplained) {
  const struct {
    const char* body;
    CUresult error;
    const char* message;
  } cases[] = {
      {"words[thread + 1] = 0;", CUDA_ERROR_ILLEGAL_ADDRESS,
       "thread .63,0,0.: illegal access at offset 256 of a 256-byte allocation"},
      {"words[0] = shared[32];", CUDA_ERROR_ILLEGAL_ADDRESS, "offset 128 of 64 bytes of shared"},
      {"shared[16] = 0;", CUDA_ERROR_ILLEGAL_ADDRESS, "just past the block's 64 bytes"},
      {"using V = Vector<u32, 4>; *(V*)words = *(const V*)(words + 6);",
       CUDA_ERROR_MISALIGNED_ADDRESS, "kernel.cc:3 needs an alignment of 16 bytes at offset 24"},
      {"using V = Vector<u32, 2>; *(V*)(shared + 1) = V{};", CUDA_ERROR_MISALIGNED_ADDRESS,
       "alignment of 8 bytes at offset 4 of 64 bytes of shared"},
      {"LoadReadOnly<8>(shared, words + 1);", CUDA_ERROR_MISALIGNED_ADDRESS, "alignment of 8"},
      {"if (thread < 32) SyncBlock();\nelse SyncBlock();", CUDA_ERROR_LAUNCH_FAILED,
       "divergent barrier"},
      {"if (thread % 2) SyncBlock(); else Ballot(true);", CUDA_ERROR_LAUNCH_FAILED,
       "deadlock: lanes 0x55555555 wait in Ballot"},
      {"if (thread % 2) WarpSum(1); else Ballot(true);", CUDA_ERROR_LAUNCH_FAILED,
       "divergent warp"},
      {"if (thread % 32 < 4) ShuffleWord(0, 0);", CUDA_ERROR_LAUNCH_FAILED, "only lanes 0xf take"},
      {"while (LoadRelaxed((u64*)words) != 0) {}", CUDA_ERROR_LAUNCH_TIMEOUT, "spins"},
  };
  for (const auto& [body, error, message] : cases) {
    SCOPED_TRACE(body);
    Restart();
    ASSERT_EQ(Launch(CompileBody(body), {.threads = 64, .shared_bytes = 64}, Allocate(256)),
              CUDA_SUCCESS);
    testing::internal::CaptureStderr();
    EXPECT_EQ(Synchronize(), error);
    EXPECT_THAT(testing::internal::GetCapturedStderr(), ContainsRegex(message));
    CUdeviceptr address;
    EXPECT_EQ(cuda_->MemAlloc.raw()(&address, 4), error);
  }
}

TEST_F(DriverTest, FreedMemoryFaults) {
  const CUdeviceptr words = Allocate(256);
  ASSERT_TRUE(cuda_->MemFree(words).ok());
  Allocate(256);
  Launch(CompileBody("words[0] = 0;"), {}, words);
  EXPECT_EQ(Synchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
}

TEST_F(DriverTest, AWriteShortOfTheGuardPageShowsAtTheFree) {
  const CUdeviceptr words = Allocate(4);
  Launch(CompileBody("words[1] = 0;"), {}, words);
  EXPECT_EQ(cuda_->MemFree.raw()(words), CUDA_ERROR_ILLEGAL_ADDRESS);
}

TEST_F(DriverTest, LaunchesBeyondALimitAreRefused) {
  RestartWith("SHAPEVM_EMULATOR_MAX_GRID", "7,3,2");
  CUfunction kernel = CompileBody("");
  const CUdeviceptr words = 0;
  EXPECT_EQ(Launch(kernel, {7, 256, 48 << 10}, words), CUDA_SUCCESS);
  for (const Geometry& geometry :
       {Geometry{.blocks = 0}, {.blocks = 8}, {.threads = 288}, {.shared_bytes = 49 << 10}}) {
    EXPECT_EQ(Launch(kernel, geometry, words), CUDA_ERROR_INVALID_VALUE);
  }
  constexpr auto kOptIn = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
  EXPECT_FALSE(cuda_->FuncSetAttribute(kernel, kOptIn, 100 << 10).ok());
  EXPECT_TRUE(cuda_->FuncSetAttribute(kernel, kOptIn, 99 << 10).ok());
  EXPECT_EQ(Launch(kernel, {.shared_bytes = 99 << 10}, words), CUDA_SUCCESS);

  RestartWith("SHAPEVM_EMULATOR_MAX_BLOCK", "64");
  EXPECT_EQ(Launch(CompileBody(""), {.threads = 96}, words), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(DriverTest, CallsNeedACurrentContext) {
  CUcontext context;
  CUdeviceptr address;
  ASSERT_TRUE(cuda_->CtxPopCurrent(&context).ok());
  EXPECT_EQ(cuda_->MemAlloc.raw()(&address, 4), CUDA_ERROR_INVALID_CONTEXT);
  ASSERT_TRUE(cuda_->CtxPushCurrent(context).ok());
}

TEST_F(DriverTest, FreshMemoryIsPoisonedHoweverLarge) {
  constexpr size_t kBytes = size_t{40} << 30;
  EXPECT_THAT(Download(Allocate(kBytes) + kBytes - 8, 2), Each(kPoisonWord));
  CUdeviceptr address;
  EXPECT_EQ(cuda_->MemAlloc.raw()(&address, kBytes), CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_THAT(RunBody("if (thread == 0) words[blockIdx.x] = AtomicExchange(shared, 0u);",
                      {.blocks = 2, .shared_bytes = 4}, 2),
              Each(kPoisonWord));
}

TEST_F(DriverTest, TheSeedDecidesTheOrderOfBlocksWarpsAndLanes) {
  const auto order = [&](const char* seed, const Geometry& geometry) {
    RestartWith("SHAPEVM_EMULATOR_SEED", seed);
    std::vector<uint32_t> turns =
        RunBody("words[1 + blockIdx.x * blockDim.x + thread] = AtomicAdd(words, 1u);", geometry,
                1 + geometry.blocks * geometry.threads);
    turns.erase(turns.begin());
    return turns;
  };
  for (const Geometry& geometry : {Geometry{100, 1}, {1, 32}}) {
    EXPECT_EQ(order("5", geometry), order("5", geometry));
    EXPECT_NE(order("5", geometry), order("6", geometry));
  }
  const std::vector<uint32_t> turns = order("5", {1, 256});
  EXPECT_FALSE(std::is_sorted(turns.begin(), turns.end(),
                              [](uint32_t a, uint32_t b) { return a / 32 < b / 32; }));
}

TEST_F(DriverTest, AMissingBarrierShows) {
  EXPECT_THAT(RunBody("shared[thread] = 1; SyncWarp(); words[thread] = shared[63 - thread];",
                      {.threads = 64, .shared_bytes = 256}, 64),
              Contains(kPoisonWord));
}

TEST_F(DriverTest, CopiesLandOnlyAtTheirWait) {
  EXPECT_THAT(RunBody(R"(
    words[0] = 7;
    shared[0] = shared[1] = 5;
    CpAsync<4>(shared, words, true);
    CpAsyncCommit();
    CpAsync<4>(shared + 1, nullptr, false);
    CpAsyncCommit();
    words[1] = shared[0];
    CpAsyncWait<1>();
    words[2] = shared[0];
    words[3] = shared[1];
    CpAsyncWait<0>();
    words[4] = shared[1];)",
                      {.threads = 1, .shared_bytes = 8}, 5),
              ElementsAre(7, kPoisonWord, 7, kPoisonWord, 0));
}

TEST_F(DriverTest, WorkRunsOnlyWhenSomethingWaitsForIt) {
  void* host;
  CUdeviceptr words;
  CUstream first;
  CUstream second;
  CUevent event;
  ASSERT_TRUE(cuda_->MemHostAlloc(&host, 4, CU_MEMHOSTALLOC_DEVICEMAP).ok());
  ASSERT_TRUE(cuda_->MemHostGetDevicePointer(&words, host, 0).ok());
  ASSERT_TRUE(cuda_->StreamCreate(&first, CU_STREAM_NON_BLOCKING).ok());
  ASSERT_TRUE(cuda_->StreamCreate(&second, CU_STREAM_NON_BLOCKING).ok());
  ASSERT_TRUE(cuda_->EventCreate(&event, 0).ok());

  Launch(CompileBody("words[0] = 1;"), {.stream = first}, words);
  ASSERT_TRUE(cuda_->EventRecord(event, first).ok());
  Synchronize(second);
  EXPECT_EQ(*static_cast<uint32_t*>(host), kPoisonWord);
  ASSERT_TRUE(cuda_->StreamWaitEvent(second, event, 0).ok());
  Synchronize(second);
  EXPECT_EQ(*static_cast<uint32_t*>(host), 1);
}

TEST_F(DriverTest, GraphsFollowTheirEdgesAndTakeNewParameters) {
  CUdeviceptr word = Upload(std::vector<uint32_t>{0});
  uint32_t digit = 0;
  void* parameters[] = {&word, &digit};
  const CUDA_KERNEL_NODE_PARAMS call = {
      Compile("extern \"C\" __global__ void kernel(u32* word, u32 digit) {"
              "*word = *word * 10 + digit; }"),
      1,
      1,
      1,
      1,
      1,
      1,
      0,
      parameters};
  CUgraph graph;
  CUgraphNode node = nullptr;
  ASSERT_TRUE(cuda_->GraphCreate(&graph, 0).ok());
  for (digit = 1; digit <= 4; ++digit) {
    CUgraphNode previous = node;
    ASSERT_TRUE(cuda_->GraphAddKernelNode(&node, graph, &previous, digit > 1, &call).ok());
  }
  CUgraphExec executable;
  ASSERT_TRUE(cuda_->GraphInstantiateWithFlags(&executable, graph, 0).ok());
  ASSERT_TRUE(cuda_->GraphLaunch(executable, nullptr).ok());
  ASSERT_TRUE(cuda_->GraphExecKernelNodeSetParams(executable, node, &call).ok());
  ASSERT_TRUE(cuda_->GraphLaunch(executable, nullptr).ok());
  EXPECT_THAT(Download(word, 1), ElementsAre(12341235));
}

TEST_F(DriverTest, ACallFailsOnceOnRequest) {
  const int64_t calls = CountCalls("cuMem*");
  const Usage before = GetUsage();
  FailCall("cuMemAlloc", 2);
  CUdeviceptr address;
  for (const CUresult expected : {CUDA_SUCCESS, CUDA_ERROR_OUT_OF_MEMORY, CUDA_SUCCESS}) {
    EXPECT_EQ(cuda_->MemAlloc.raw()(&address, 100), expected);
  }
  EXPECT_EQ(CountCalls("cuMem*"), calls + 3);
  EXPECT_EQ(GetUsage().device_bytes, before.device_bytes + 200);
  EXPECT_EQ(GetUsage().handles, before.handles + 2);
}

}  // namespace
}  // namespace shapevm::emulator
