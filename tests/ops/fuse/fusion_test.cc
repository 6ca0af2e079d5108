// Pins which kernels a program launches on an H100. It needs no GPU.
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/ops/support/planning.h"
#include "tests/ops/support/snippet.h"

namespace shapevm::test {
namespace {

using absl::StrCat;
using testing::HasSubstr;
using testing::Not;

Planning PlanFor(const Snippet& snippet, Precision precision = Precision::kExact,
                 absl::string_view target = "sm_90") {
  Case test_case = Record(snippet);
  test_case.precision = precision;
  return PlanCase(test_case, jit::TargetByName(target).value()).value();
}

// By their families alone.
std::string Launches(const Snippet& snippet, Precision precision = Precision::kExact,
                     absl::string_view target = "sm_90") {
  return absl::StrReplaceAll(KernelsOf(PlanFor(snippet, precision, target).main),
                             {{"_wgmma", ""}, {"_mma", ""}});
}

struct Row {
  Snippet snippet;
  const char* launches;
};

void ExpectLaunches(std::initializer_list<Row> rows) {
  for (const auto& [snippet, launches] : rows) {
    EXPECT_EQ(Launches(snippet), launches) << snippet.inputs << "\n" << snippet.statements;
  }
}

TEST(Fusion, WorkThatMemoryBoundsReadsItsInputOnce) {
  ExpectLaunches({
      {{"x: f16[8192,8192], w: f16[8192], r: f16[8192,8192]",
        "s = add(x, w); g = gelu(s); y = mul(g, r)"},
       "map"},
      {{"x: f16[65536,1024]", "y = softmax(x)"}, "reduce"},
      {{"x: f32[256,128256]", "y = softmax(x)"}, "reduce"},
      {{"x: f16[65536,768], r: f16[65536,768], w: f16[768], wb: f16[768]",
        "s = add(x, r); y = layer_norm(s, w, wb)"},
       "reduce"},
      {{"x: f32[16384,4096]", "y = reduce_sum(x, [0])"}, "reduce reduce"},
      {{"x: f32[5000000,13]", "y = reduce_sum(x, [1])"}, "reduce"},
      {{"x: f32[8191,8193]", "y = transpose(x)"}, "transpose"},
      {{"x: f32[60,1000,1000]", "y, i = topk(x, 10)", "y, i"}, "top_k"},
  });
}

TEST(Fusion, PackedProjectionsOfOneOperandAreOneLaunch) {
  constexpr char kWeights[] =
      "w: u8[4096,1024], wv: u8[4096,1024], ws: f16[4096,64], wvs: f16[4096,64]";
  constexpr char kGated[] =
      "g = packed_matmul(x, w, ws, columns=4096); u = packed_matmul(x, wv, wvs, columns=4096);"
      "g = swish(g); y = mul(g, u)";
  ExpectLaunches({
      {{StrCat("x: f16[1,2048], ", kWeights), kGated}, "matmul_gemv"},
      {{StrCat("x: f16[128,2048], ", kWeights), kGated}, "map matmul_packed"},
  });
}

TEST(Fusion, VeryLargePlainWeightsGoToTheGemvOnlyWithANorm) {
  constexpr char kLarge[] = "x: f16[1,4096], w: f16[4096,12288]";
  ExpectLaunches({
      {{kLarge, "y = matmul(x, w)"}, "reduce"},
      {{kLarge, "n = rms_norm(x); y = matmul(n, w)"}, "matmul_gemv"},
      {{"x: f16[1,4096], w: f16[4096,4096]", "y = matmul(x, w)"}, "matmul_gemv"},
  });
}

TEST(Fusion, ChosenExpertsAreReadWhereTheyLie) {
  const auto experts = [](int tokens, absl::string_view weights,
                          absl::string_view scales) -> Snippet {
    return {StrCat("x: f16[", tokens, ",1,2048], e: i64[", tokens, ",8], ", weights),
            StrCat("y = expert_matmul(x, e, w, ", scales, ", block=32)")};
  };
  constexpr char kPacked[] = "w: u8[128,768,1024], ws: f16[128,768,64]";
  constexpr char kPlain[] = "w: f16[128,768,2048]";
  ExpectLaunches({
      {experts(1, kPacked, "ws"), "matmul_gemv"},
      {experts(1, kPlain, "_"), "reduce"},
      {experts(512, kPacked, "ws"), "scan scan map map scatter reduce map map matmul_packed map"},
      {experts(512, kPlain, "_"), "scan scan map map scatter reduce map matmul map"},
  });
}

TEST(Fusion, GatesThatTakeTurnsStayInTheEpilogue) {
  constexpr char kGate[] =
      "; g = slice(p, [0], [768], [-1], [2]); u = slice(p, [1], [768], [-1], [2]); g = swish(g); "
      "y = mul(g, u)";
  ExpectLaunches({
      {{"x: f16[1,1,2048], e: i64[1,8], w: u8[128,768,1024], ws: f16[128,768,64], wb: f16[128,768]",
        StrCat("p = expert_matmul(x, e, w, ws, _, wb, block=32)", kGate)},
       "matmul_gemv"},
      {{"x: f16[2,64,256], w: f16[256,768], wb: f16[768]",
        StrCat("p = matmul(x, w); p = add(p, wb)", kGate)},
       "matmul"},
  });
}

TEST(Fusion, QuantizedWeightsAreUnpackedInsideTheirMatmulUnlessItHasManyRows) {
  const auto packed = [](absl::string_view type, int rows, int columns) -> Snippet {
    return {StrCat("x: ", type, "[", rows, ",4096], w: u8[", columns, ",2048], ws: ", type, "[",
                   columns, ",128]"),
            StrCat("p = packed_matmul(x, w, ws, columns=", columns, "); y = relu(p)")};
  };
  const char* dequantize = "w = cast(w, to=f16); w = mul(w, ws); y = matmul(x, w)";
  ExpectLaunches({
      {packed("f16", 1, 14336), "matmul_gemv"},
      {packed("f32", 1, 14336), "matmul_gemv"},
      {packed("f16", 16, 1024), "matmul_gemv"},
      {packed("f16", 1, 32), "reduce"},
      {packed("f16", 16, 14336), "matmul_gemv"},
      {packed("f16", 17, 14336), "map matmul_packed"},
      {packed("f16", 32, 512), "map matmul"},
      {packed("f16", 32, 1024), "map matmul_packed"},
      {packed("f16", 2048, 14336), "map matmul_packed"},
      {packed("f16", 4096, 14336), "map matmul"},
      {packed("f32", 256, 14336), "matmul"},
      {packed("f32", 2048, 14336), "map matmul"},
      {{"x: f16[1,4096], w: i8[4096,4096], ws: f16[4096]", dequantize}, "matmul_gemv"},
      {{"x: f16[128,4096], w: i8[4096,4096], ws: f16[4096]", dequantize}, "map matmul_packed"},
  });
  EXPECT_EQ(Launches(packed("f16", 512, 14336), Precision::kExact, "sm_86"), "matmul_gemv");
}

TEST(Fusion, ATableThatEveryLayerReadsIsComputedOnce) {
  const std::string layers = "t = concat(t, t, axis=1); t = cos(t); y = x";
  const std::string layer = "; y = mul(y, t); y = cumsum(y, 1)";
  ExpectLaunches({
      {{"x: f32[8,64], p: f32[8,1], w: f32[1,32]",
        StrCat("t = matmul(p, w); ", layers, layer, layer, layer, layer)},
       "map scan scan scan scan"},
      {{"x: f32[8,64], p: f32[8,32]",
        StrCat("t = cumsum(p, 0); ", layers, layer, layer, layer, layer)},
       "scan map scan scan scan scan"},
  });
}

TEST(Fusion, AMatmulTakesInWhatSurroundsIt) {
  ExpectLaunches({
      {{"x: f16[4096,768], w: f16[3072,768], wb: f16[3072]",
        "p = gemm(x, w, wb, transpose_b=1); y = gelu(p)"},
       "matmul"},
      {{"x: f16[128,576], wg: f16[576,1536], wu: f16[576,1536]",
        "g = matmul(x, wg); u = matmul(x, wu); g = swish(g); y = mul(g, u)"},
       "matmul"},
      {{"x: f16[1,576], wn: f16[576], wg: f16[576,1536], wu: f16[576,1536]",
        "x = rms_norm(x, wn); g = matmul(x, wg); u = matmul(x, wu); g = swish(g); y = mul(g, u)"},
       "matmul_gemv"},
      {{"x: f16[128,576], w: f16[576,3072], wb: f16[3072]",
        "p = matmul(x, w); p = add(p, wb); u, g = split(p, axis=1); g = gelu(g); y = mul(g, u)"},
       "matmul"},
  });
}

TEST(Fusion, AnEncoderLayerIsSevenLaunches) {
  Snippet layer = {
      "x: f16[4,128,768], mask: f16[4,1,1,128], wn: f16[768], wb: f16[768], wo: f16[768,768], "
      "wup: f16[768,3072], wupb: f16[3072], wdown: f16[3072,768]"};
  for (const char* name : {"q", "k", "v"}) {
    layer.inputs += absl::StrReplaceAll(", w_: f16[768,768], w_b: f16[768]", {{"_", name}});
    layer.statements += absl::StrReplaceAll(
        "_ = matmul(x, w_); _ = add(_, w_b); _ = reshape(_, [4,128,12,64]);"
        "_ = transpose(_, [0,2,1,3]);",
        {{"_", name}});
  }
  layer.statements +=
      "k = transpose(k, [0,1,3,2]); s = matmul(q, k); s = div(s, f16 8); s = add(s, mask);"
      "p = softmax(s); a = matmul(p, v); a = transpose(a, [0,2,1,3]); a = reshape(a, [4,128,768]);"
      "o = matmul(a, wo); o = add(o, wb); o = add(o, x); h = layer_norm(o, wn, wb);"
      "u = matmul(h, wup); u = add(u, wupb); u = gelu(u);"
      "d = matmul(u, wdown); d = add(d, wb); d = add(d, h); y = layer_norm(d, wn, wb)";
  EXPECT_EQ(Launches(layer), "matmul attention matmul reduce matmul matmul reduce");
}

TEST(Fusion, ADecoderLayerIsSixLaunches) {
  const Snippet layer = {
      "x: f16[1,1024], at: i64[1], keys: f16[1,8,512,128], values: f16[1,8,512,128], "
      "wn: f16[1024], wq: f16[1024,1024], wk: f16[1024,1024], wv: f16[1024,1024], "
      "wo: f16[1024,1024], wg: f16[1024,2048], wu: f16[1024,2048], wd: f16[2048,1024]",
      "n = rms_norm(x, wn); q = matmul(n, wq); k = matmul(n, wk); v = matmul(n, wv);"
      "q = reshape(q, [1,8,1,128]); k = reshape(k, [1,8,1,128]); v = reshape(v, [1,8,1,128]);"
      "keys = tensor_scatter(keys, k, at); values = tensor_scatter(values, v, at);"
      "i = range(0, 512); seen = less_equal(i, at); a = attention(q, keys, values, seen);"
      "a = reshape(a, [1,1024]); o = matmul(a, wo); h = add(o, x); n = rms_norm(h, wn);"
      "g = matmul(n, wg); u = matmul(n, wu); g = swish(g); g = mul(g, u); d = matmul(g, wd);"
      "y = add(d, h)",
      "y, keys, values"};
  ASSERT_EQ(Launches(layer),
            "matmul_gemv scatter attention_decoding matmul_gemv matmul_gemv matmul_gemv");

  // Attention stops at the cache's filled length.
  EXPECT_THAT(PlanFor(layer).main.launches[2].source.text, HasSubstr("kHasLimit = true"));
}

TEST(Fusion, AConvolutionIsOneLaunchOnceItsChannelsAreLast) {
  const std::string weights =
      ", w: f16[64,64,3,3], w2: f16[64,64,3,3], wb: f16[64], ws: f16[64], wv: f16[64]";
  const std::string block =
      "h = conv(x, w, pads=[1,1,1,1]); h = batch_norm(h, ws, wb, wb, wv); h = relu(h);"
      "h = conv(h, w2, wb, pads=[1,1,1,1]); h = add(h, x); y = relu(h)";
  ExpectLaunches({
      {{"x: f16[8,56,56,64]" + weights,
        StrCat("x = transpose(x, [0,3,1,2]);", block, "; y = transpose(y, [0,2,3,1])")},
       "matmul matmul"},
      {{"x: f16[8,64,56,56]" + weights, block}, "transpose matmul matmul"},
      {{"x: f16[8,56,56,64], filters: f16[64,64,3,3]",
        "x = transpose(x, [0,3,1,2]); y = conv(x, filters); y = transpose(y, [0,2,3,1])"},
       "map matmul"},
      {{"x: f16[8,64,56,56], w: f16[64,1,3,3], wb: f16[64]",
        "h = conv(x, w, wb, groups=64, pads=[1,1,1,1]); y = relu(h)"},
       "stencil"},
      {{"x: f16[8,56,56,64], filters: f16[64,1,3,3]",
        "x = transpose(x, [0,3,1,2]); y = conv(x, filters, groups=64)"},
       "map stencil"},
  });
}

TEST(Fusion, ThePartsOfAConcatAreWrittenInPlace) {
  const std::string inputs =
      "x: f16[8,56,56,32], w1: f16[32,32,1,1], w2: f16[32,64,3,3], w3: f16[32,96,3,3]";
  const std::string parts =
      "x = transpose(x, [0,3,1,2]); a = conv(x, w1); a = relu(a); b = conv(a, w1); b = relu(b);";
  ExpectLaunches({
      {{inputs, parts + "h = concat(a, b, axis=1); c = conv(h, w2, pads=[1,1,1,1]); c = relu(c);"
                        "h = concat(a, b, c, axis=1); y = conv(h, w3, pads=[1,1,1,1])"},
       "matmul matmul matmul matmul"},
      {{inputs, parts + "h = concat(a, x, b, axis=1); y = conv(h, w3)"},
       "matmul matmul map matmul"},
  });
}

TEST(Fusion, ARecurrentLayerIsOneChain) {
  ExpectLaunches({
      {{"x: f16[200,16,64], w: f16[2,512,64], wr: f16[2,512,128]",
        "_, y = lstm(x, w, wr, direction=bidirectional)"},
       "matmul map matmul_gemv map"},
      {{"x: f32[200,16,64], w: f32[1,384,64], wr: f32[1,384,128]",
        "y = gru(x, w, wr, reset_after=1)"},
       "matmul map matmul_gemv map"},
  });
}

TEST(Fusion, AStepOfAnUnusualOrLargeLstmIsOneLaunch) {
  ExpectLaunches({
      {{"x: f16[3,16,64], w: f16[2,512,64], wr: f16[2,512,128], h: f16[2,16,128]",
        "_, y = lstm(x, w, wr, _, _, h, direction=bidirectional, clip=3.0)"},
       "matmul map matmul matmul matmul"},
      {{"x: f16[3,1,64], w: f16[1,512,64], wr: f16[1,512,128], h: f16[1,1,128]",
        "_, y = lstm(x, w, wr, _, _, h, clip=3.0)"},
       "matmul_gemv reduce reduce reduce"},
      {{"x: f16[3,512,64], w: f16[1,4096,64], wr: f16[1,4096,1024], h: f16[1,512,1024]",
        "_, y = lstm(x, w, wr, _, _, h)"},
       "matmul map matmul matmul matmul"},
  });
}

TEST(Fusion, ALargeMaskIsGoneOverOnceForAllHeads) {
  ExpectLaunches({
      {{"q: f16[8,12,512,64], seen: bool[8,1,512,512]", "y = attention(q, q, q, seen)"},
       "reduce attention"},
      {{"q: f16[8,12,512,64], p: f16[8,12,512,64], seen: bool[8,1,512,512]",
        "y = attention(q, q, q, seen); z = attention(p, p, p, seen)", "y, z"},
       "reduce attention attention"},
      {{"q: f16[1,12,128,64], seen: bool[1,1,128,128]", "y = attention(q, q, q, seen)"},
       "attention"},
      {{"q: f16[8,12,512,64], table: f16[512,512,12]",
        "b = transpose(table, [2,0,1]); h = attention(q, q, q, b); y = attention(h, q, q, b)"},
       "map attention attention"},
  });
}

TEST(Fusion, AGatheredBiasIsStoredUnlessItIsHuge) {
  const auto relative = [](int length) -> Snippet {
    return {StrCat("q: f16[1,16,", length, ",64], table: f16[16,65536]"),
            StrCat("i = range(0, ", length, "); j = unsqueeze(i, [1]); d = sub(i, j);",
                   "d = add(d, 32768); b = gather(table, d, axis=1); y = attention(q, q, q, b)")};
  };
  ExpectLaunches({{relative(512), "map attention"}, {relative(8192), "attention"}});
}

TEST(Fusion, AGatheredBiasIsStoredWithItsKeysSideBySide) {
  for (const int batch : {1, 6}) {
    const Plan plan =
        PlanFor({StrCat("q: f16[", batch, ",12,197,64], table: f16[732,12], at: i64[197,197]"),
                 "b = gather(table, at); b = transpose(b, [2,0,1]); y = attention(q, q, q, b)"})
            .main;
    ASSERT_EQ(plan.launches.size(), 2);
    EXPECT_THAT(plan.launches[1].source.text, HasSubstr(" + inner;"));
  }
}

TEST(Fusion, AMaskStaysOutOfAGatheredBias) {
  const auto plan = [](int batch, absl::string_view masking) {
    return PlanFor({StrCat("q: f16[", batch,
                           ",12,512,64], table: f16[32,12], at: i64[512,512], "
                           "seen: bool[",
                           batch, ",1,1,512]"),
                    StrCat("b = gather(table, at); b = transpose(b, [2,0,1]);", masking,
                           "; b = where(seen, b, f16 -inf); y = attention(q, q, q, b)")})
        .main;
  };
  const Plan padded = plan(16, "");
  EXPECT_THAT(padded.launches.back().source.text, HasSubstr("kHasSpans = true;"));
  EXPECT_LT(padded.arena_bytes.value(), 2 * 12 * 512 * 512 + 4096);
  const Plan causal = plan(1, "i = range(0, 512); j = unsqueeze(i, [1]); seen = less_equal(i, j)");
  EXPECT_THAT(causal.launches.back().source.text, HasSubstr("kHasLimit = true;"));
}

TEST(Fusion, ATiedCacheIsUpdatedWithoutACopy) {
  const std::string inputs = "cache: f16[1,3,512,64], k: f16[1,3,1,64], at: i64[1]";
  const std::string exported =
      "c = transpose(cache, [2,1,0,3]); k = transpose(k, [2,1,0,3]); at = unsqueeze(at, [1]);"
      "c = scatter_nd(c, at, k); cache = transpose(c, [2,1,0,3])";
  ExpectLaunches({
      {{inputs, "cache = tensor_scatter(cache, k, at)", "cache"}, "scatter"},
      {{inputs, exported, "cache"}, "scatter"},
      {{inputs, "y = tensor_scatter(cache, k, at)"}, "map scatter"},
  });
}

// `statements` make y from v and the product s of q and k.
Snippet Attention(absl::string_view statements, absl::string_view type = "f16", int size = 64) {
  return {absl::StrReplaceAll("q: T[2,4,128,S], k: T[2,4,128,S], v: T[2,4,128,S], "
                              "mask: T[128,128], seen: bool[2,1,1,128]",
                              {{"T", type}, {"S", StrCat(size)}}),
          StrCat("t = transpose(k, [0,1,3,2]); s = matmul(q, t);", statements)};
}

constexpr char kPlain[] = "p = softmax(s); y = matmul(p, v)";

TEST(Attention, IsFoundInEachOfItsSpellings) {
  for (const char* statements : {
           kPlain,
           "y = attention(q, k, v, mask, causal=1, softcap=30.0)",
           "s = mul(s, f16 0.125); s = add(s, mask); p = softmax(s); y = matmul(p, v)",
           "s = where(seen, s, f16 -inf); s = cast(s, to=f32); p = softmax(s); p = cast(p, to=f16);"
           "y = matmul(p, v)",
           "q = mul(q, f16 0.35); t = mul(t, f16 0.35); s = matmul(q, t); p = softmax(s);"
           "n = isnan(p); p = where(n, f16 0, p); y = matmul(p, v)",
           "s = reshape(s, [8,128,128]); p = softmax(s); p = reshape(p, [2,4,128,128]);"
           "y = matmul(p, v)",
       }) {
    EXPECT_EQ(Launches(Attention(statements)), "attention") << statements;
  }
  EXPECT_EQ(Launches(Attention(kPlain, "bf16", 256)), "attention");
  EXPECT_EQ(Launches(Attention(kPlain, "f32")), "attention_tf32 reduce");
  EXPECT_THAT(Launches(Attention(kPlain, "f32"), Precision::kF16), testing::EndsWith("attention"));
}

std::string SourceOfLast(const Snippet& snippet) {
  return PlanFor(snippet).main.launches.back().source.text;
}

TEST(Attention, AMaskOfZerosCostsNothing) {
  const auto adding = [](absl::string_view number) {
    return SourceOfLast(
        Attention(StrCat("s = mul(s, f16 0.125); s = add(s, f16 ", number, ");", kPlain)));
  };
  const std::string plain = SourceOfLast(Attention(StrCat("s = mul(s, f16 0.125);", kPlain)));
  EXPECT_EQ(adding("0"), plain);
  EXPECT_NE(adding("-inf"), plain);
}

TEST(Attention, HasNarrowTilesForAMaskOrABiasUnlessItsRowsAreLong) {
  const auto source = [](int keys, absl::string_view mask) {
    return SourceOfLast({StrCat("q: f16[8,12,", keys, ",64], seen: bool[8,1,1,", keys,
                                "], bias: f16[12,1,", keys, "]"),
                         StrCat("y = attention(q, q, q", mask, ")")});
  };
  for (const char* mask : {", seen", ", bias", ", causal=1, left_window=64"})
    EXPECT_THAT(source(512, mask), HasSubstr("kTileKeys = 64;")) << mask;
  EXPECT_THAT(source(512, ", causal=1"), HasSubstr("kTileKeys = 128;"));
  EXPECT_THAT(source(128, ", seen"), HasSubstr("kTileKeys = 128;"));
  EXPECT_THAT(source(512, ""), HasSubstr("kTileKeys = 128;"));
  EXPECT_THAT(source(2048, ", seen"), HasSubstr("kTileKeys = 128;"));
}

TEST(Attention, IsNotFoundWhereItWouldChangeTheResult) {
  for (const char* statements : {
           "p = softmax(s, axis=-2); y = matmul(p, v)",
           "p = log_softmax(s); y = matmul(p, v)",
           "p = softmax(s); p = transpose(p, [0,1,3,2]); y = matmul(p, v)",
           "s = transpose(s, [1,0,2,3]); p = softmax(s); p = reshape(p, [2,4,128,128]);"
           "y = matmul(p, v)",
           "s = flip(s, [3]); p = softmax(s); y = matmul(p, v)",
           "p = softmax(s); p = mul(p, mask); y = matmul(p, v)",
           "p = softmax(s); n = isnan(p); p = where(n, f16 1, p); y = matmul(p, v)",
           "m = reduce_max(s, [3], keep_dims=1); e = sub(s, m); e = exp(e);"
           "z = reduce_sum(e, [2], keep_dims=1); p = div(e, z); y = matmul(p, v)",
       }) {
    EXPECT_THAT(Launches(Attention(statements)), Not(HasSubstr("attention"))) << statements;
  }
}

TEST(Attention, IsNotFoundWhereNoKernelServesIt) {
  constexpr char kUnfused[] = "matmul reduce matmul";
  EXPECT_EQ(Launches(Attention(kPlain, "f32", 72)), kUnfused);
  EXPECT_EQ(Launches(Attention(kPlain, "f32"), Precision::kExact, "sm_75"), kUnfused);
  EXPECT_EQ(Launches(Attention(kPlain, "f16", 264)), kUnfused);
  EXPECT_EQ(Launches(Attention(kPlain, "bf16"), Precision::kExact, "sm_75"), kUnfused);
}

TEST(Folding, WorkOnWeightsRunsOnceUnlessItMakesThemLarger) {
  const auto plan = [](absl::string_view weights) {
    return PlanFor({"x: f16[64,512], w: f16[512,512], wi: i8[512,512], ws: f16[512]",
                    StrCat(weights, "; y = matmul(x, w)")});
  };
  const Planning scaled = plan("w = mul(w, ws)");
  EXPECT_EQ(scaled.folds.size(), 1);
  EXPECT_EQ(scaled.main.launches.size(), 1);
  EXPECT_EQ(plan("w = transpose(w)").folds.size(), 0);
  EXPECT_EQ(plan("w = transpose(wi); w = cast(w, to=f16); w = mul(w, ws)").folds.size(), 0);

  // Only the bytes are laid out anew.
  const Planning packed = plan("w = cast(wi, to=f16); w = mul(w, ws)");
  ASSERT_EQ(packed.folding.folds.size(), 1);
  EXPECT_EQ(packed.folding.folds[0].region.nodes().back().dtype, DType::kI8);
}

}  // namespace
}  // namespace shapevm::test
