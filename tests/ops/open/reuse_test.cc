// How many plans a range of shapes takes, and what the log says of each.
#include <numeric>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "gmock/gmock.h"
#include "tests/ops/open/planning_device.h"
#include "tests/ops/support/tensors.h"
#include "vm/assembly/assembly.h"
#include "vm/execution/executor.h"

namespace shapevm::test {
namespace {

// A function of y, whose statements end in semicolons, on a device that plans for a card.
class Planned {
 public:
  Planned(absl::string_view inputs, absl::string_view statements, const char* card = "sm_90")
      : executor_(
            vm::Assemble(absl::StrCat("func main(", inputs, ") -> (y) {\n",
                                      absl::StrReplaceAll(statements, {{";", "\n"}}),
                                      "\nreturn y\n}"))
                .value(),
            MakePlanningDevice(jit::TargetByName(card).value(), Precision::kExact, journal_)) {}

  // An open axis has the size `m` if that is its name, and else `n`. Integers count up from 0.
  std::vector<double> Call(int64_t n, int64_t m = 1) {
    std::vector<Tensor> inputs;
    for (const vm::Parameter& input : executor_.module().functions()[0].inputs) {
      Dims shape;
      for (const auto& [size, name] : input.shape.value())
        shape.push_back(size != vm::Dimension::kOpen ? size : name == "m" ? m : n);
      std::vector<double> values(ElementCount(shape), 1);
      if (IsInteger(input.dtype.value())) std::iota(values.begin(), values.end(), 0);
      inputs.push_back(TensorOf(input.dtype.value(), shape, values));
    }
    return ToDoubles(executor_.Call(0, inputs).value()[0]);
  }

  vm::Executor& executor() { return executor_; }
  const std::string& launches() const { return journal_.launches; }
  const std::vector<std::string>& log() const { return journal_.log; }

 private:
  Journal journal_;
  vm::Executor executor_;
};

TEST(OpenPlans, OneServesItsWholeRange) {
  const std::pair<const char*, const char*> programs[] = {
      {"x: f32[n, m], b: f32[m]", "y = add(x, b)"},
      {"x: f32[n, m]", "y = transpose(x)"},
      {"x: f32[n, m]", "y = softmax(x)"},
      {"x: f32[n, m]", "y = reduce_mean(x, 0)"},
      {"x: f32[n, m]", "y = cumsum(x, 1)"},
      {"x: f32[n, m, 40]", "y, _ = topk(x, 3)"},
      {"x: f32[n, 8], i: i64[3], u: f32[3, 8]", "y = index_put(x, u, i, axes=[0])"},
      {"x: f32[n, 8], z: f32[m, 8]", "y = concat(x, z)"},
      {"x: f32[n, m]", "y = pad(x, [1, 2, 3, -1])"},
      {"x: f32[n, m]", "y = slice(x, [1, 2], [-1, 9999])"},
      {"x: f32[n, m, 6]", "s = shape(x, end=1); s = concat(s, [-1, 3]); y = reshape(x, s)"},
      {"x: i64[n, m]", "s = shape(x); s = gather(s, 1); r = range(0, s); y = add(x, r)"},
      {"x: f32[n, m]", "s = size(x); s = cast(s, to=f32); s = sqrt(s); y = div(x, s)"},
      {"x: f32[n, m], z: f32[m, 24]", "y = matmul(x, z)"},
      {"x: f16[n, m, 64], z: f16[64, 32]", "y = matmul(x, z)"},
      {"x: f16[1, 8, n, m], z: f16[8, 8, 3, 3]",
       "y = conv(x, z, strides=[2, 2], padding=same_upper)"},
      {"x: f16[1, 4, n, m], z: f16[4, 4, 2, 2]", "y = conv_transpose(x, z, strides=[2, 2])"},
      {"x: f32[1, 2, n, m]", "y = avg_pool(x, window=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1])"},
      {"x: f32[1, 2, n, m]", "y = resize(x, f32 [1, 1, 2, 3], mode=linear)"},
      {"q: f16[1, 2, n, 32], k: f16[1, 2, m, 32], b: f16[m]", "y = attention(q, k, k, b)"},
      {"q: f16[1, 2, n, 32], k: f16[1, 2, m, 32], t: f16[4096, 2], i: i64[n, m]",
       "i = reshape(i, [-1]); b = gather(t, i); s = shape(q, start=2, end=3);"
       "s = concat(s, [-1, 2]); b = reshape(b, s); b = transpose(b, [2, 0, 1]);"
       "y = attention(q, k, k, b)"},
      {"q: f16[1, 2, 1, 32], k: f16[1, 2, n, 32]", "y = attention(q, q, q, _, k, k, causal=1)"},
      {"x: f32[n, m, 8], w: f32[1, 32, 8]", "y = lstm(x, w, w)"},
  };
  for (const char* card : {"sm_86", "sm_90"}) {
    for (const auto& [inputs, statements] : programs) {
      Planned planned(inputs, statements, card);
      for (const auto& [n, m] :
           {std::pair(32, 32), {17, 64}, {64, 17}, {31, 37}, {48, 48}, {18, 20}})
        planned.Call(n, m);
      EXPECT_EQ(planned.executor().stats().plans_built, 1)
          << statements << " on " << card << ": " << planned.log().back();
    }
  }
}

TEST(OpenPlans, AShortSentenceKeepsTheAttentionOfLongOnes) {
  const auto decodes = [](int64_t keys) {
    Planned planned("q: f16[1, 2, n, 32], k: f16[1, 2, m, 32]", "y = attention(q, k, k)");
    planned.Call(8, keys);
    return absl::StrContains(planned.launches(), "attention_decoding");
  };
  EXPECT_FALSE(decodes(8));
  EXPECT_TRUE(decodes(200));
}

TEST(OpenPlans, TheirAttentionHasTheNarrowTilesThatCompileSooner) {
  Planned planned("q: f16[1, 2, n, 32]", "y = attention(q, q, q)");
  planned.Call(128);
  EXPECT_THAT(planned.launches(), testing::HasSubstr("kTileKeys = 64;"));
}

TEST(OpenPlans, TilesGrowWithinARange) {
  const auto launches = [](int64_t rows) {
    Planned planned("x: f16[n, 768], z: f16[768, 3072]", "y = matmul(x, z)");
    planned.Call(rows);
    return planned.launches();
  };
  // With the tiles of 128 rows, 200 would take 192 blocks, and so a second wave.
  EXPECT_THAT(launches(128), testing::HasSubstr("blocks 96\n"));
  EXPECT_THAT(launches(200), testing::HasSubstr("blocks 96\n"));
}

TEST(OpenPlans, ALargeBatchOfLongRowsIsNotSplitAsTheTypicalOneIs) {
  Planned planned("x: f16[n, m, 3072], z: f16[3072, 768]", "y = matmul(x, z)");
  planned.Call(2, 65);
  EXPECT_THAT(planned.launches(), testing::HasSubstr("kSplits = 4;"));
  planned.Call(4, 128);
  EXPECT_EQ(planned.executor().stats().plans_built, 1);
  planned.Call(4, 129);
  EXPECT_THAT(planned.launches(), testing::HasSubstr("kSplits = 2;"));
  EXPECT_THAT(planned.log().back(), testing::EndsWith("is 516, but must be in 130..512"));
}

TEST(OpenPlans, ASizeFromDataSharesOneToo) {
  Planned planned("x: i64[n]", "odd = rem(x, 2); y = nonzero(odd); y = add(y, y)");
  for (const int64_t n : {40, 35, 64, 51}) EXPECT_EQ(planned.Call(n).back(), 2 * (n / 2 * 2 - 1));
  EXPECT_EQ(planned.executor().stats().plans_built, 2) << planned.log().back();
}

TEST(OpenPlans, ASliceMayEndAtTheSmallestInteger) {
  Planned planned("x: i64[n]",
                  "x = slice(x, 2, 99); y = slice(x, -1, -9223372036854775808, 0, -1)");
  EXPECT_THAT(planned.Call(6), testing::ElementsAre(5, 4, 3, 2));
  EXPECT_THAT(planned.Call(5), testing::ElementsAre(4, 3, 2));
}

// Each would otherwise build a formula as long or as deep as the loop, or many without end.
TEST(OpenPlans, LoopsKeepFormulasFewAndShort) {
  const auto loop = [](int steps, absl::string_view body) {
    return absl::StrCat("s = shape(x); n = gather(s, 0); y = n; i = 0; again:;", body,
                        "; i = add(i, 1); more = less(i, ", steps,
                        "); branch more, again, done; done:; s = size(x); y = add(y, s)");
  };
  const std::tuple<int, const char*, int64_t (*)(int64_t)> cases[] = {
      {50000, "y = div(y, 2); y = add(y, n)", [](int64_t n) { return 3 * n - 1; }},
      {70000, "y = add(y, n)", [](int64_t n) { return 70002 * n; }},
      {140, "p = opaque(2); part = slice(x, 0, p); x = concat(x, part)",
       [](int64_t n) { return 2 * n + 280; }}};
  for (const auto& [steps, body, result] : cases) {
    Planned planned("x: i64[n]", loop(steps, body));
    for (const int64_t n : {40, 41})
      EXPECT_THAT(planned.Call(n), testing::ElementsAre(result(n))) << body;
  }
}

TEST(OpenPlans, TheLogSaysWhyACallPlansAgain) {
  Planned planned("x: f32[n, m]",
                  "s = shape(x, end=1); few = less(s, 10); y = where(few, x, 0.0); y = neg(y)");
  const std::tuple<int64_t, int64_t, const char*> calls[] = {
      {6, 20, "for n in 5..16 and m in 17..64: it is the first call"},
      {7, 30, nullptr},
      {12, 30, ": n is 12, but must be in 5..9"},
      {12, 65, "for n in 5..16 and m in 65..256: m is 65, but must be in 17..64"},
      {1, 65, ": axis 0 of input \"x\" was open, and is 1"},
      {9, 17, nullptr}};
  for (const auto& [n, m, reason] : calls) {
    const size_t before = planned.log().size();
    planned.Call(n, m);
    ASSERT_EQ(planned.log().size() - before, reason == nullptr ? 0 : 1) << n << " by " << m;
    if (reason == nullptr) continue;
    EXPECT_THAT(planned.log().back(), testing::StartsWith("planning "));
    EXPECT_THAT(planned.log().back(), testing::EndsWith(reason));
  }
}

}  // namespace
}  // namespace shapevm::test
