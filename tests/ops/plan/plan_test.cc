// Arenas, graphs, weights and re-tiling.
#include <algorithm>
#include <array>
#include <set>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/substitute.h"
#include "jit/compile/compiler.h"
#include "ops/plan/arena.h"
#include "tests/cache/temporary_folder.h"
#include "tests/emulator/control.h"
#include "tests/jit/support.h"
#include "tests/ops/property/seeds.h"
#include "tests/ops/support/gpu_check.h"
#include "tests/ops/support/planning.h"
#include "tests/ops/support/run_case.h"
#include "tests/ops/support/snippet.h"

namespace shapevm::test {
namespace {

void ExpectApart(absl::Span<const Lifetime> lifetimes, const ArenaLayout& layout) {
  const auto begin = [&](size_t i) { return layout.offsets[i].value(); };
  const auto end = [&](size_t i) { return begin(i) + lifetimes[i].bytes.value(); };
  for (size_t i = 0; i < lifetimes.size(); ++i) {
    const Lifetime& a = lifetimes[i];
    ASSERT_EQ(begin(i) % kArenaAlignment, 0);
    ASSERT_LE(end(i), layout.bytes.value());
    for (size_t j = 0; j < i; ++j) {
      const Lifetime& b = lifetimes[j];
      const bool meet_in_time = std::max(a.first, b.first) <= std::min(a.last, b.last);
      const bool meet_in_memory = std::max(begin(i), begin(j)) < std::min(end(i), end(j));
      ASSERT_FALSE(meet_in_time && meet_in_memory) << i << " and " << j;
    }
  }
}

TEST(Arena, KeepsApartWhatIsAliveTogetherAtAnySizes) {
  for (const uint64_t seed : Seeds(200)) {
    SCOPED_TRACE(Rerun(seed));
    Random random(seed);
    Symbols symbols;
    const Size n = symbols.Add("n", random.Int(65, 256));
    const Size m = symbols.Add("m", random.Int(17, 64));
    std::vector<Lifetime> lifetimes(random.Int(0, 30));
    for (auto& [bytes, first, last] : lifetimes) {
      bytes = random.Pick<int64_t>({0, 1, 256, random.Int(1, 5000), int64_t{3} << 31});
      if (seed % 2 == 1 && random.Chance(0.7))
        bytes = random.Pick({n, m, n * m, m * m, n - m, CeilDiv(n, 3)}) * random.Int(1, 40);
      first = static_cast<int>(random.Int(0, 20));
      last = first + random.Pick({0, 1, 1, 2, 10});
    }
    const ArenaLayout layout = PackArena(lifetimes);
    for (const Dims& sizes :
         {symbols.values(), {65, 17}, {65, 64}, {256, 17}, {256, 64}, {97, 31}}) {
      ASSERT_TRUE(symbols.MoveTo(sizes));
      ASSERT_NO_FATAL_FAILURE(ExpectApart(lifetimes, layout));
    }
  }
}

TEST(Arena, ReusesJoinsAndExtendsItsGaps) {
  EXPECT_EQ(PackArena({{1024, 0, 1}, {1024, 1, 2}, {1024, 2, 3}, {1024, 3, 4}}).bytes, 2048);
  EXPECT_EQ(PackArena({{512, 0, 0}, {512, 0, 0}, {256, 0, 1}, {1024, 1, 1}}).bytes, 1280);
  EXPECT_EQ(PackArena({{512, 0, 1}, {256, 0, 0}, {1024, 1, 1}}).bytes, 1536);
}

// Each scan is a launch, and stores its result for the next.
Case Scans(int rows, int count) {
  Snippet scans = {absl::StrCat("x: i32[", rows, ",64]"), "y = x"};
  for (int i = 0; i < count; ++i) scans.statements += "; y = cumsum(y, 1)";
  return Record(scans, Fill::kSmall);
}

TEST(Arena, AChainOfOpenTemporariesTakesTurnsInTwoBuffers) {
  Symbols symbols;
  const Size n = symbols.Add("n", 20);
  const Size bytes =
      PackArena({{256 * n, 0, 1}, {512 * n, 1, 2}, {256 * n, 2, 3}, {256 * n, 3, 4}}).bytes;
  EXPECT_TRUE(Same(bytes, 768 * n)) << symbols.Describe(bytes);
}

TEST(Arena, AChainOfLaunchesNeedsTwoTemporaries) {
  const Planning planning = PlanCase(Scans(100, 9), jit::TargetByName("sm_86").value()).value();
  EXPECT_EQ(planning.main.launches.size(), 9);
  EXPECT_EQ(planning.main.arena_bytes, 2 * 100 * 64 * 4);
}

TEST(Kernels, HundredsOfPartsOfASplitShareAFew) {
  constexpr int kParts = 300;
  std::string parts = "y0";
  for (int part = 1; part < kParts; ++part) absl::StrAppend(&parts, ", y", part);
  const Case split =
      Record({absl::StrCat("x: f32[5,", 3 * kParts, "]"), parts + " = split(x, axis=1)", parts},
             Fill::kSmall);
  const Planning planning = PlanCase(split, jit::TargetByName("sm_90").value()).value();
  std::set<std::string> sources;
  for (const PlannedLaunch& launch : planning.main.launches) sources.insert(launch.source.text);
  EXPECT_EQ(planning.main.launches.size(), kParts);
  EXPECT_LE(sources.size(), 4);
}

std::vector<bool> ConcurrentLaunches(const Snippet& snippet) {
  const Planning planning =
      PlanCase(Record(snippet, Fill::kSmall), jit::TargetByName("sm_90").value()).value();
  std::vector<bool> concurrent;
  concurrent.reserve(planning.main.launches.size());
  for (const PlannedLaunch& launch : planning.main.launches)
    concurrent.push_back(launch.is_concurrent);
  return concurrent;
}

TEST(Pdl, OnlyLargeKernelsThatReadTheirElementsAgainGoWithout) {
  const auto uses_pdl = [](const Snippet& snippet) {
    const jit::Target target = jit::TargetByName("sm_90").value();
    return PlanCase(Record(snippet), target).value().main.launches.back().uses_pdl;
  };
  const std::string depthwise = "y = conv(x, w, groups=96, padding=same_upper)";
  EXPECT_FALSE(uses_pdl({"x: f16[32,96,56,56], w: f16[96,1,7,7]", depthwise}));
  EXPECT_TRUE(uses_pdl({"x: f16[1,96,14,14], w: f16[96,1,7,7]", depthwise}));
  EXPECT_FALSE(uses_pdl({"x: f16[32,64,112,112]", "y = avg_pool(x, window=[3,3])"}));
  EXPECT_FALSE(uses_pdl({"x: f64[2048,512], w: f64[512,2048]", "y = matmul(x, w)"}));
  EXPECT_TRUE(uses_pdl({"x: f16[512,512], w: f16[512,512]", "y = matmul(x, w)"}));
  EXPECT_TRUE(uses_pdl({"x: f16[1,4096], w: f16[4096,4096]", "y = matmul(x, w)"}));
  EXPECT_TRUE(uses_pdl({"x: f16[65536,768]", "y = layer_norm(x)"}));
}

bool HasText(const Snippet& snippet, absl::string_view text, KernelForm form = KernelForm::kExact) {
  const Planning planning =
      PlanCase(Record(snippet), jit::TargetByName("sm_90").value(), form).value();
  return absl::StrContains(planning.main.launches.back().source.text, text);
}

TEST(Tiling, AGeneralGemvKeepsTheSizesOfItsWeights) {
  constexpr absl::string_view kConstant = "static constexpr Index columns = ";
  const auto is_constant = [&](const std::string& inputs) {
    return HasText({inputs, "y = matmul(x, w)"}, kConstant, KernelForm::kGeneral);
  };
  EXPECT_TRUE(is_constant("x: f16[1,1024], w: f16[1024,1024]"));
  EXPECT_FALSE(is_constant("x: f16[1,64], w: f16[64,64]"));
  EXPECT_FALSE(is_constant("x: f16[3,1024], w: f16[1024,1024]"));
  EXPECT_FALSE(is_constant("x: f32[3,1024], w: f32[1024,1024]"));
}

Snippet PackedProduct(int rows, int columns) {
  return {absl::Substitute("x: f16[$0,4096], w: u8[$1,2048], ws: f16[$1,128]", rows, columns),
          absl::Substitute("y = packed_matmul(x, w, ws, columns=$0)", columns)};
}

TEST(Tiling, AGemvWidensItsTilesOnlyWhereItsRowsFillSharedMemory) {
  EXPECT_TRUE(HasText(PackedProduct(2, 14336), "kTileColumns = 16;"));
  EXPECT_TRUE(HasText(PackedProduct(8, 14336), "kTileColumns = 64;"));
  EXPECT_TRUE(HasText(PackedProduct(8, 2048), "kTileColumns = 16;"));
}

TEST(Tiling, AGemvLoadsPlainHalvesInLongVectorsWhereTheyDivideItsRows) {
  EXPECT_TRUE(HasText({"x: f16[1,1040], w: f16[1040,512]", "y = matmul(x, w)"}, "kVector = 16;"));
  EXPECT_FALSE(HasText({"x: f16[1,1032], w: f16[1032,512]", "y = matmul(x, w)"}, "kVector = 16;"));
}

TEST(Tiling, AGemvHasNoMoreClustersThanRunAtOnce) {
  EXPECT_TRUE(HasText(PackedProduct(16, 3072), "kSplits = 4;"));
  EXPECT_TRUE(HasText(PackedProduct(16, 4096), "kSplits = 2;"));
}

TEST(Tiling, Only3xTf32ThatGainsIsChosen) {
  constexpr absl::string_view kChosen = "kIs3xTf32 = true";
  EXPECT_TRUE(HasText({"x: f32[128,768], w: f32[768,768]", "y = matmul(x, w)"}, kChosen));
  EXPECT_TRUE(HasText({"x: f32[8,32,56,56], w: f32[64,32,3,3]", "y = conv(x, w)"}, kChosen));
  EXPECT_TRUE(HasText({"x: f32[8,3,224,224], w: f32[64,3,7,7]", "y = conv(x, w)"}, kChosen));
  EXPECT_FALSE(HasText({"x: f32[128,64], w: f32[64,64]", "y = matmul(x, w)"}, kChosen));
  EXPECT_FALSE(HasText({"x: f32[16,4096], v: f32[4096,4096]", "y = matmul(x, v)"}, kChosen));
}

TEST(Tiling, ALongGroupNormOnChannelsLastDataReadsWholeCacheLines) {
  const Snippet norm = {"x: f16[1,512,512,128]",
                        "x = transpose(x, [0,3,1,2]); y = group_norm(x, groups=32);"
                        "y = transpose(y, [0,2,3,1])"};
  EXPECT_TRUE(HasText(norm, "kVector = 4;"));
  EXPECT_TRUE(HasText(norm, "kRowThreads = 16;"));
}

TEST(Tiling, ASmallGlobalPoolSpreadsItsChannelsOverTheSms) {
  const auto pool = [](const char* input) { return Snippet{input, "y = reduce_mean(x, [1,2])"}; };
  EXPECT_TRUE(HasText(pool("x: f16[1,14,14,480]"), "kRowThreads = 2;"));
  EXPECT_TRUE(HasText(pool("x: f16[256,14,14,480]"), "kRowThreads = 32;"));
  EXPECT_TRUE(HasText(pool("x: f16[1,512,512,480]"), "kRowThreads = 32;"));
}

TEST(Tiling, ColumnsArePermutedUnlessOnlyThatKeepsTmaFromLoadingThem) {
  const auto product = [](int inner) {
    return Snippet{absl::StrCat("x: f16[4,256,", inner, "], k: f16[4,256,", inner, "]"),
                   "t = transpose(k, [0,2,1]); y = matmul(x, t)"};
  };
  EXPECT_FALSE(HasText(product(64), "kPermuted = true;"));
  EXPECT_TRUE(HasText(product(68), "kPermuted = true;"));
}

TEST(Tiling, AFewLongRowsTakeAClusterEach) {
  EXPECT_TRUE(HasText({"x: f16[2,32000]", "y = softmax(x)"}, "kClusterSize = 8;"));
  EXPECT_TRUE(HasText({"x: f16[200,32000]", "y = softmax(x)"}, "kClusterSize = 1;"));
  EXPECT_TRUE(HasText({"x: f16[2,4096]", "y = softmax(x)"}, "kClusterSize = 1;"));
}

constexpr char kMatrices[] = "x: f16[64,64], a: f16[64,64], b: f16[64,64]";

TEST(Concurrency, IndependentSmallMatmulsRunSideBySide) {
  EXPECT_EQ(ConcurrentLaunches({kMatrices, "p = matmul(x, a); q = matmul(x, b); y = matmul(p, q)"}),
            std::vector({false, true, false}));
  EXPECT_EQ(ConcurrentLaunches({kMatrices, "p = matmul(x, a); q = matmul(p, b); y = matmul(q, x)"}),
            std::vector({false, false, false}));
}

TEST(Concurrency, AScatterWaitsForTheCopyThatItWritesInto) {
  EXPECT_EQ(
      ConcurrentLaunches({"x: f32[64,64], i: i64[2,64], u: f32[2,64]",
                          "s = scatter_elements(x, i, u, combine=\"sum\"); y = cumsum(s, 1)"}),
      std::vector({false, false, false}));
}

TEST(Concurrency, ConcurrentLaunchesShareNoMemory) {
  const Snippet snippet = {
      kMatrices, "p = cumsum(x, 1); q = cumsum(p, 1); r = cumsum(a, 1); y = matmul(q, r)"};
  EXPECT_EQ(ConcurrentLaunches(snippet), std::vector({false, false, true, false}));
  const Case test_case = Record(snippet, Fill::kSmall);
  EXPECT_EQ(PlanCase(test_case, jit::TargetByName("sm_90").value())->main.arena_bytes,
            3 * 64 * 64 * 2);
}

// Checks one more run, whose inputs and outputs lie at new addresses.
class Repeated {
 public:
  Repeated(Device& device, const Case& test_case)
      : runner_(device, test_case),
        bounds_(BoundOutputs(*test_case.region, test_case.inputs).value()) {}

  absl::Status Run() {
    ASSIGN_OR_RETURN(const std::vector<Tensor> outputs, runner_.Run());
    return CheckWithinBounds(outputs, bounds_);
  }

 private:
  Runner runner_;
  std::vector<Bounds> bounds_;
};

using Graphs = jit::DeviceTest;

TEST_F(Graphs, OneGraphFollowsTheBuffersAndTheArenaAsTheyMove) {
  const auto device = MakeGpu().value();
  Repeated small(*device, Scans(4, 4));
  ASSERT_OK(small.Run());
  ASSERT_OK(small.Run());
  ASSERT_OK(Repeated(*device, Scans(4000, 4)).Run());

  const auto counts = [] {
    using emulator::CountCalls;
    return std::array{CountCalls("cuGraphLaunch"), CountCalls("cuGraphCreate"),
                      CountCalls("cuLaunchKernelEx")};
  };
  auto expected = emulator::IsEmulated() ? counts() : decltype(counts()){};
  for (int run = 0; run < 3; ++run) ASSERT_OK(small.Run());
  expected[0] += 3;
  if (emulator::IsEmulated()) {
    EXPECT_EQ(counts(), expected);
  }
}

TEST(Weights, OnlyTheFoldedFormStaysOnTheDevice) {
  if (!emulator::IsEmulated()) GTEST_SKIP() << "only the emulated driver counts a process's memory";
  constexpr int64_t kWeightBytes = 1024 * 1024 * 2;
  const auto device = MakeGpu().value();
  Repeated layer(*device,
                 Record({"x: f16[2,1024], w: f16[1024,1024]", "y = matmul(x, w)"}, Fill::kSmall));
  ASSERT_OK(layer.Run());
  EXPECT_GE(emulator::GetUsage().device_bytes, kWeightBytes);
  EXPECT_LT(emulator::GetUsage().device_bytes, kWeightBytes * 3 / 2);
}

// Gives the driver a launch as it is, past the gate. Its window is empty, so it touches no memory.
absl::Status LaunchDirectly(const PlannedLaunch& launch) {
  using jit::Driver;
  ASSIGN_OR_RETURN(const auto context, jit::Context::Open(0));
  ASSIGN_OR_RETURN(const std::string image,
                   jit::Compiler(context->target().architecture).Compile(launch.source));
  jit::Handle<CUmodule, &Driver::ModuleUnload> module(context);
  RETURN_IF_ERROR(module.Create(&Driver::ModuleLoadData, image.data()));
  CUfunction function = nullptr;
  RETURN_IF_ERROR(context->Call(&Driver::ModuleGetFunction, &function, module.get(),
                                launch.source.entry.c_str()));

  CUlaunchConfig config{};
  config.gridDimX = launch.asked.grid[0];
  config.gridDimY = config.gridDimZ = config.blockDimY = config.blockDimZ = 1;
  config.blockDimX = launch.asked.block[0];
  config.sharedMemBytes = launch.asked.shared_bytes;
  std::vector<std::byte> arguments = launch.arguments;
  jit::Window window;
  std::array<void*, 2> parameters = {arguments.data(), &window};
  RETURN_IF_ERROR(
      context->Call(&Driver::LaunchKernelEx, &config, function, parameters.data(), nullptr));
  return context->Call(&Driver::StreamSynchronize, nullptr);
}

TEST(Retiling, RunsWhatADriverWithLowLimitsRefusesAsFirstAskedFor) {
  if (!emulator::IsEmulated()) GTEST_SKIP() << "only the emulated driver's limits can be lowered";
  const struct {
    const char* variable;
    const char* value;
    Snippet snippet;
  } rows[] = {
      {"SHAPEVM_EMULATOR_MAX_GRID", "7,3,2", {"x: f32[401,200]", "_, y = topk(x, 10)"}},
      {"SHAPEVM_EMULATOR_MAX_BLOCK", "64", {"x: f32[3,4000]", "y = softmax(x)"}},
      {"SHAPEVM_EMULATOR_MAX_SHARED",
       "16384",
       {"q: f16[1,1,70,64], k: f16[1,1,64,64]", "y = attention(q, k, k)"}},
  };
  for (const auto& [variable, value, snippet] : rows) {
    SCOPED_TRACE(variable);
    Case test_case = Record(snippet, Fill::kSmall);
    test_case.factor_type = DType::kF16;
    const jit::Target usual = jit::Context::Open(0).value()->target();
    const Plan asked = PlanCase(test_case, usual).value().main;
    ASSERT_EQ(asked.launches.size(), 1);
    ASSERT_OK(LaunchDirectly(asked.launches[0]));

    const ScopedVariable limit(variable, value);
    EXPECT_THAT(LaunchDirectly(asked.launches[0]).message(), testing::HasSubstr("cuLaunchKernel"));
    EXPECT_TRUE(MatchesCpu(test_case));
  }
}

}  // namespace
}  // namespace shapevm::test
