// Compiles every skeleton with the real NVRTC for each architecture. It needs no GPU.
#include <algorithm>
#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/parallel.h"
#include "cache/environment.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "jit/compile/compiler.h"
#include "tests/ops/support/planning.h"
#include "tests/ops/support/snippet.h"

namespace shapevm::test {
namespace {

struct Sample {
  Snippet snippet;
  Precision precision = Precision::kExact;
};

// Between them they take each path of each skeleton that has instructions of its own.
std::vector<Sample> Samples() {
  return {
      {{"x: bf16[64,100], i: i64[7]", "g = gather(x, i); e = gelu(g); y = cast(e, to=f16)"}},
      {{"x: f32[300,500]", "y = transpose(x)"}},
      {{"x: f16[512,768], w: f16[768]", "y = layer_norm(x, w)"}},
      {{"x: f32[4,128256]", "y = softmax(x)"}},
      {{"x: f64[4096,512]", "y = argmax(x, axis=0)"}},
      {{"x: f32[4000000]", "y = cumsum(x, 0)"}},
      {{"x: i64[4096,512]", "y = cumprod(x, 0)"}},
      {{"x: f32[600,1000]", "_, y = topk(x, 10)"}},
      {{"x: f16[40000]", "y = sort(x)"}},
      {{"x: f16[50,8], i: i64[99,8], u: f16[99,8]", "x = scatter_elements(x, i, u, combine=sum)",
        "x"}},
      {{"x: f32[100,70], w: f32[70,90]", "y = matmul(x, w)"}},
      {{"x: f32[2048,256], v: f32[256,2048]", "y = matmul(x, v)"}},
      {{"x: f32[100,72], w: f32[72,96]", "y = matmul(x, w)"}, Precision::kTf32},
      {{"x: bf16[3072,128], v: bf16[3072,768]", "x = transpose(x); y = matmul(x, v)"}},
      {{"x: f16[4096,2048], w: f16[2048,4096], wb: f16[4096], r: f16[4096,4096]",
        "p = matmul(x, w); p = add(p, wb); y = add(p, r)"}},
      {{"x: f16[128,3072], w: f16[3072,768]", "y = matmul(x, w)"}},
      {{"x: f16[67,75], wg: f16[75,45], wu: f16[75,45]",
        "g = matmul(x, wg); u = matmul(x, wu); y = mul(g, u)"}},
      {{"x: f16[2,256], w: u8[64,128], ws: f16[64,8]", "y = packed_matmul(x, w, ws, columns=64)"}},
      {{"x: f16[40,2048], w: u8[2048,1024], ws: f16[2048,64]",
        "y = packed_matmul(x, w, ws, columns=2048)"}},
      {{"x: f16[1,1024], wn: f16[1024], w: f16[1024,512]",
        "n = layer_norm(x, wn); y = matmul(n, w)"}},
      {{"x: f16[9,4,8], w: f16[1,64,8], wr: f16[1,64,16]", "y = lstm(x, w, wr)"}},
      {{"x: f16[2,14,14,64], w: f16[64,64,3,3]",
        "x = transpose(x, [0,3,1,2]); p = conv(x, w, pads=[1,1,1,1]); y = transpose(p, "
        "[0,2,3,1])"}},
      {{"x: f16[8,64,30,30], w: f16[64,1,3,3]", "y = conv(x, w, groups=64)"}},
      {{"q: f16[4,16,512,64], k: f16[4,16,512,64], v: f16[4,16,512,64]",
        "y = attention(q, k, v, causal=1)"}},
      {{"x: f16[4,512,1536]",
        "q, k, v = split(x, axis=2); y = attention(q, k, v, query_heads=8, key_heads=8)"}},
      {{"q: f32[2,4,99,64], k: f32[2,4,99,64], v: f32[2,4,99,64]", "y = attention(q, k, v)"}},
      {{"q: bf16[1,8,1,160], k: bf16[1,2,999,160], v: bf16[1,2,999,160], seen: bool[999]",
        "y = attention(q, k, v, seen)"}},
      {{"q: f16[1,8,1,80], k: f16[1,2,999,80], v: f16[1,2,999,80]", "y = attention(q, k, v)"}},
  };
}

void CompileAll(const std::vector<jit::KernelSource>& sources, const jit::Compiler& compiler) {
  ParallelFor(sources.size(), CpuQuota(), [&](size_t i) {
    EXPECT_EQ(compiler.Compile(sources[i]).status(), absl::OkStatus()) << sources[i].text;
  });
}

// Returns the names of the kernels. The samples take turns at the two forms.
std::set<std::string> CompileSamples(absl::string_view target_name, bool starts_general,
                                     const jit::CompilerOptions& options = {}) {
  const jit::Target target = jit::TargetByName(target_name).value();
  std::vector<jit::KernelSource> sources;
  bool general = !starts_general;
  for (const Sample& sample : Samples()) {
    Case test_case = Record(sample.snippet);
    test_case.precision = sample.precision;
    general = !general;
    const Planning planning =
        PlanCase(test_case, target, general ? KernelForm::kGeneral : KernelForm::kExact).value();
    for (const PlannedLaunch& launch : planning.main.launches) sources.push_back(launch.source);
  }

  const auto splits_in_cluster = [](const jit::KernelSource& source) {
    return source.entry == "matmul_wgmma" && !absl::StrContains(source.text, "kSplits = 1;");
  };
  EXPECT_EQ(std::ranges::any_of(sources, splits_in_cluster), target.architecture == 90);

  CompileAll(sources, jit::Compiler(target.architecture, options));
  std::set<std::string> names;
  for (const jit::KernelSource& source : sources) names.insert(source.entry);
  return names;
}

std::set<std::string> Skeletons(absl::string_view target, const std::string& core) {
  std::set<std::string> names = {"map",
                                 "transpose",
                                 "reduce",
                                 "scan",
                                 "top_k",
                                 "sort",
                                 "merge",
                                 "scatter",
                                 "stencil",
                                 "matmul",
                                 "matmul_gemv",
                                 "matmul_" + core,
                                 "attention_" + core,
                                 "attention_decoding"};
  if (target != "sm_75") names.insert("attention_tf32");
  if (target == "sm_90") names.insert("matmul_packed");
  return names;
}

struct Card {
  const char* target;
  const char* core;
  bool starts_general;
};

void PrintTo(const Card& card, std::ostream* out) { *out << card.target; }

using Nvrtc = testing::TestWithParam<Card>;

TEST_P(Nvrtc, CompilesEverySkeleton) {
  const auto [target, core, starts_general] = GetParam();
  EXPECT_EQ(CompileSamples(target, starts_general), Skeletons(target, core));
}

// These two have every skeleton between them. tools/test leaves those named "Slow" to CI.
INSTANTIATE_TEST_SUITE_P(, Nvrtc,
                         testing::Values(Card{"sm_80", "mma", true}, Card{"sm_90", "wgmma", false}),
                         testing::PrintToStringParamName());

INSTANTIATE_TEST_SUITE_P(Slow, Nvrtc,
                         testing::Values(Card{"sm_75", "mma", false}, Card{"sm_86", "mma", false},
                                         Card{"sm_89", "mma", true}, Card{"sm_100", "mma", false},
                                         Card{"sm_120", "mma", true}),
                         testing::PrintToStringParamName());

// These take the same paths as one of the cards above.
using OtherCards = testing::TestWithParam<int>;

TEST_P(OtherCards, CompileEverySkeleton) {
  if (cache::Environment("SHAPEVM_TEST_SLOW") != "1") GTEST_SKIP() << "needs SHAPEVM_TEST_SLOW=1";
  const std::string target = absl::StrCat("sm_", GetParam());
  EXPECT_EQ(CompileSamples(target, GetParam() % 2 == 1), Skeletons(target, "mma"));
}

INSTANTIATE_TEST_SUITE_P(Slow, OtherCards, testing::Values(87, 88, 103, 110, 121),
                         testing::PrintToStringParamName());

// Tuning compiles tilings that the cost model would never choose.
using TimedTilings = testing::TestWithParam<int>;

TEST_P(TimedTilings, AllCompile) {
  if (cache::Environment("SHAPEVM_TEST_SLOW") != "1") GTEST_SKIP() << "needs SHAPEVM_TEST_SLOW=1";
  const jit::Target target = jit::TargetByName(absl::StrCat("sm_", GetParam())).value();
  std::vector<jit::KernelSource> sources;
  for (const Sample& sample : Samples()) {
    const Case test_case = Record(sample.snippet);
    const auto plan_with = [&](TilingId tiling) {
      const PlanOptions options = {.precision = sample.precision,
                                   .tuned_tiling = [tiling](cache::Fingerprint) { return tiling; }};
      return PlanMain(Instantiate(test_case.region, BoundaryOf(test_case), {}), target, options)
          .value()
          .main;
    };
    for (const Tunable& tunable : plan_with(0).tunables) {
      for (const TilingId tiling : tunable.tilings) {
        for (const PlannedLaunch& launch : plan_with(tiling).launches) {
          if (launch.work.unit) sources.push_back(launch.source);
        }
      }
    }
  }
  EXPECT_GT(sources.size(), 40);
  CompileAll(sources, jit::Compiler(target.architecture));
}

INSTANTIATE_TEST_SUITE_P(Slow, TimedTilings, testing::Values(86, 90),
                         testing::PrintToStringParamName());

// The oldest lacks instructions that Hopper's skeletons would use.
class Nvrtc12 : public testing::TestWithParam<Card> {
 protected:
  void SetUp() override {
    if (!std::filesystem::exists(library_)) GTEST_SKIP() << "SHAPEVM_TEST_NVRTC12 names no library";
  }

  const std::string library_ = cache::Environment("SHAPEVM_TEST_NVRTC12");
};

TEST_P(Nvrtc12, CompilesEverySkeleton) {
  const auto [target, core, starts_general] = GetParam();
  EXPECT_EQ(CompileSamples(target, starts_general, {library_}), Skeletons(target, core));
}

TEST_P(Nvrtc12, NamesTheReleaseThatANewerGpuNeeds) {
  EXPECT_THAT(jit::Compiler(121, {library_}).WarmUp().message(),
              testing::HasSubstr("install NVRTC 12.9 or newer"));
}

INSTANTIATE_TEST_SUITE_P(Slow, Nvrtc12,
                         testing::Values(Card{"sm_86", "mma", true}, Card{"sm_90", "wgmma", true}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace shapevm::test
