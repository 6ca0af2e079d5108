#include "tests/ops/property/layers.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/substitute.h"

namespace shapevm::test {
namespace {

using absl::StrCat;
using absl::Substitute;

enum Option : uint8_t {
  kPlain = 0,
  kSmall = 1,
  kTf32 = 2,
  kHalf = 4,
  kUnaligned = 8,
  kLowLimits = 16,
  kGpu = 32,
  kLarge = kSmall | kGpu,
};

class Table {
 public:
  // "T" in the snippet stands for `type`.
  void Add(const std::string& name, const std::string& type, Snippet snippet,
           int options = kPlain) {
    absl::StrReplaceAll({{"T", type}}, &snippet.inputs);
    absl::StrReplaceAll({{"T", type}}, &snippet.statements);
    const auto has = [&](Option option) { return (options & option) != 0; };
    const Precision precision = has(kTf32)   ? Precision::kTf32
                                : has(kHalf) ? Precision::kF16
                                             : Precision::kExact;
    layers.push_back({StrCat(name, "_", type, has(kTf32) ? "_as_tf32" : "",
                             has(kHalf) ? "_as_f16" : "", has(kUnaligned) ? "_unaligned" : ""),
                      std::move(snippet), has(kSmall) ? Fill::kSmall : Fill::kAny, precision,
                      has(kUnaligned), has(kLowLimits), has(kGpu)});
  }

  std::vector<Layer> layers;
};

// Matmuls.

constexpr char kBiasGelu[] = "p = mul(p, T 0.0625); p = add(p, wb); y = gelu(p)";
constexpr char kResidual[] = "p = add(p, wb); y = add(p, r)";
constexpr char kTransposed[] = "p = add(p, wb); y = transpose(p)";

// Each letter of `layout` says whether an operand lies by rows or by columns. The epilogue turns
// the product p into y, with a bias wb and a residual r at hand.
Snippet Matmul(int m, int n, int k, absl::string_view layout = "rr",
               absl::string_view epilogue = "y = p") {
  const auto matrix = [](char order, int rows, int columns) {
    return order == 'r' ? StrCat(rows, ",", columns) : StrCat(columns, ",", rows);
  };
  return {Substitute("x: T[$0], w: T[$1], wb: T[$3], r: T[$2,$3]", matrix(layout[0], m, k),
                     matrix(layout[1], k, n), m, n),
          StrCat(layout[0] == 'c' ? "x = transpose(x);" : "",
                 layout[1] == 'c' ? "w = transpose(w);" : "", "p = matmul(x, w);", epilogue)};
}

void AddMatmuls(Table& table) {
  for (const std::string layout : {"rr", "rc", "cr", "cc"}) {
    const std::string name = "Matmul_" + layout;
    table.Add(name, "f16", Matmul(136, 72, 200, layout));
    table.Add(name, "bf16", Matmul(136, 96, 200, layout), kGpu);
    table.Add(name, "f32", Matmul(72, 40, 52, layout), layout == "cc" ? kPlain : kGpu);
    table.Add(name, "f32", Matmul(72, 96, 100, layout), kTf32 | (layout == "cr" ? kPlain : kGpu));
    table.Add(name + "_odd", "f16", Matmul(131, 67, 149, layout), kGpu);
    table.Add(name + "_odd", "f32", Matmul(131, 67, 149, layout), kTf32 | kGpu);
    table.Add(name, "f16", Matmul(136, 72, 200, layout), kUnaligned | kGpu);
  }
  table.Add("Matmul_odd", "bf16", Matmul(67, 35, 77, "rc", kResidual));
  table.Add("Matmul_odd", "f32", Matmul(67, 35, 37, "rr", kResidual), kLowLimits);
  table.Add("Matmul_odd", "f64", Matmul(35, 21, 19));
  table.Add("Matmul_odd", "i32", Matmul(35, 21, 19), kGpu);
  table.Add("Matmul_residual", "f16", Matmul(72, 64, 72, "rr", kResidual), kUnaligned);
  table.Add("Matmul_residual", "f32", Matmul(72, 64, 72, "rc", kResidual), kTf32);
  table.Add("Matmul_residual", "f32", Matmul(72, 64, 72, "rr", kResidual),
            kUnaligned | kTf32 | kGpu);
  table.Add("Matmul_residual", "f32", Matmul(72, 64, 72, "rr", kResidual), kHalf);
  table.Add("Matmul_gelu", "f16", Matmul(72, 160, 136, "rr", kBiasGelu), kLowLimits);
  table.Add("Matmul_transposed", "f16", Matmul(72, 40, 72, "rr", kTransposed));
  table.Add("Matmul_transposed", "f32", Matmul(72, 40, 72, "rc", kTransposed), kGpu);
  table.Add("Matmul_two_rows", "f16", Matmul(2, 200, 136, "rc", kResidual), kGpu);
  table.Add("Matmul_short", "f16", Matmul(200, 72, 3), kGpu);
  table.Add("Matmul_split", "f16", Matmul(24, 40, 4096, "rr", kResidual), kSmall);
  table.Add("Matmul_split", "f32", Matmul(24, 40, 1024, "rc", kResidual), kSmall);
  table.Add("Matmul_split", "f32", Matmul(70, 130, 2048, "rr", kResidual), kTf32 | kLarge);
  table.Add("Matmul_3xtf32_split", "f32", Matmul(70, 130, 2048, "rr", kResidual), kGpu);
  table.Add("Matmul_3xtf32_odd", "f32", Matmul(331, 267, 201, "cr", kBiasGelu), kGpu);
  table.Add("Matmul_3xtf32", "f32", Matmul(520, 256, 132, "rc", kTransposed), kUnaligned | kGpu);
  table.Add("Matmul_split_odd", "f16", Matmul(70, 45, 3001, "rc", kBiasGelu), kLarge);
  table.Add("Matmul_split_rounded", "f16", Matmul(128, 768, 3072, "rr", kResidual), kGpu);

  const Snippet batches = {"x: T[2,3,40,72], w: T[2,3,72,24]", "y = matmul(x, w)"};
  const Snippet shared = {
      "x: T[2,1,40,72], w: T[3,32,72]",
      "w = transpose(w, [0,2,1]); p = matmul(x, w); y = transpose(p, [0,2,1,3])"};
  table.Add("Matmul_batches", "f16", batches, kGpu);
  table.Add("Matmul_batches", "f32", batches);
  table.Add("Matmul_shared_batches", "f16", shared);
  table.Add("Matmul_shared_batches", "f32", shared, kTf32 | kGpu);
  const Snippet heads = {
      "x: T[3,70,5,72], w: T[3,72,5,136]",
      "x = transpose(x, [0,2,1,3]); w = transpose(w, [0,2,1,3]); y = matmul(x, w)"};
  table.Add("Matmul_heads", "f16", heads, kGpu);
  table.Add("Matmul_heads", "f32", heads, kTf32 | kGpu);
  table.Add("Matmul_dequantized", "f16",
            {"x: T[40,72], w: i8[72,48], ws: T[48]",
             "w = cast(w, to=T); w = mul(w, ws); y = matmul(x, w)"},
            kSmall);

  table.Add("Matmul_large", "f16", Matmul(4096, 4096, 1024), kLarge);
  table.Add("Matmul_large_odd", "f16", Matmul(3001, 1003, 521), kLarge);
  table.Add("Matmul_large_gelu", "f16", Matmul(4096, 1536, 768, "rr", kBiasGelu), kLarge);
  table.Add("Matmul_large_residual", "bf16", Matmul(4096, 768, 1536, "rc", kResidual), kLarge);
  table.Add("Matmul_large_transposed", "f16", Matmul(2048, 2048, 256, "cr", kTransposed), kLarge);
  for (const int options : {kPlain, kTf32, kHalf}) {
    table.Add("Matmul_large", "f32", Matmul(2048, 2304, 520, "rr", kResidual), options | kLarge);
  }
}

// x times n columns of k weights with `bits` bits each, in blocks of `block`.
Snippet Packed(int m, int n, int k, int bits, int block, absl::string_view epilogue = "y = p") {
  const int blocks = (k + block - 1) / block;
  return {
      Substitute("x: T[$0,$2], w: u8[$1,$3], ws: T[$1,$4], wz: u8[$1,$5], wb: T[$1], r: T[$0,$1]",
                 m, n, k, blocks * block * bits / 8, blocks, (blocks * bits + 7) / 8),
      Substitute("p = packed_matmul(x, w, ws, wz, bits=$0, block=$1, columns=$2); $3", bits, block,
                 n, epilogue)};
}

void AddPacked(Table& table) {
  table.Add("Packed_gemv", "f16", Packed(3, 136, 768, 4, 32, kResidual), kLowLimits);
  table.Add("Packed_gemv_odd", "bf16", Packed(13, 131, 600, 4, 16));
  table.Add("Packed_gemv_odd", "f32", Packed(7, 131, 328, 8, 32, kResidual));
  table.Add("Packed_gemv_2_bits", "f16", Packed(16, 144, 512, 2, 64), kGpu);
  table.Add("Packed_vector", "f16", Packed(1, 136, 520, 4, 32));
  table.Add("Packed_tiles", "f16", Packed(40, 136, 264, 4, 32, kResidual));
  table.Add("Packed_tiles", "f32", Packed(40, 136, 264, 4, 32), kTf32 | kGpu);
  table.Add("Packed_tiles_odd", "f32", Packed(40, 131, 261, 4, 16), kGpu);
  table.Add("Packed_tiles", "f32", Packed(40, 136, 264, 4, 32), kHalf | kGpu);
  for (const std::string type : {"f16", "f32"}) {
    table.Add("Packed_large_vector", type, Packed(1, 2048, 2048, 4, 32), kLarge);
    table.Add("Packed_large", type, Packed(512, 1024, 1024, 4, 128, kResidual), kLarge);
  }
  table.Add("Packed_unpacked_once", "f32", Packed(300, 1032, 2048, 4, 32, kResidual), kLarge);
  table.Add("Packed_tall_split", "f16", Packed(29, 120, 2048, 4, 32, kResidual),
            kSmall | kLowLimits);
  table.Add("Packed_tall_uneven_splits", "f16", Packed(16, 128, 3072, 4, 32), kLarge);
  table.Add("Packed_tall_odd", "bf16", Packed(83, 131, 680, 8, 8), kSmall);
  table.Add("Packed_gemv_in_turns", "f16", Packed(7, 72, 5120, 4, 64), kSmall);
  table.Add("Packed_gemv_wide", "f16", Packed(13, 2600, 1024, 4, 32, kResidual), kSmall);
  table.Add("Packed_gemv_large_wide", "bf16", Packed(7, 8456, 2048, 4, 32), kLarge);
  table.Add("Packed_unpacked_once", "f16", Packed(19, 520, 512, 4, 32, kResidual), kSmall);
  table.Add("Packed_hopper", "f16", Packed(300, 264, 896, 4, 32, kResidual), kLarge);
  table.Add("Packed_hopper_split", "bf16", Packed(45, 59, 4096, 4, 128, kResidual), kLarge);
  table.Add("Packed_hopper_short_steps", "f16", Packed(130, 392, 576, 8, 32), kLarge);
  table.Add("Packed_hopper_tall_split", "f16", Packed(60, 1032, 4096, 4, 32), kLarge);
  table.Add("Packed_hopper_192_rows", "bf16", Packed(150, 16800, 512, 4, 32), kLarge);
  table.Add("Packed_hopper_wide", "f16", Packed(200, 16800, 512, 4, 32), kLarge);
  table.Add("Packed_by_rows", "f16",
            {"x: T[5,272], w: i8[272,264], ws: T[264]",
             "w = cast(w, to=T); w = mul(w, ws); y = matmul(x, w)"},
            kSmall);
  table.Add(
      "Widened", "f16",
      {"x: T[40,72], v: T[72,48]", "x = cast(x, to=f32); v = cast(v, to=f32); y = matmul(x, v)"},
      kSmall);
}

void AddPackedSiblings(Table& table) {
  const auto gated = [](int rows, int width, int hidden) -> Snippet {
    return {Substitute("x: T[$0,$1], wg: u8[$2,$3], wu: u8[$2,$3], wgs: T[$2,$4], wus: T[$2,$4]",
                       rows, width, hidden, width / 2, width / 32),
            Substitute("g = packed_matmul(x, wg, wgs, columns=$0); g = mul(g, T 0.0009765625);"
                       "u = packed_matmul(x, wu, wus, columns=$0); y = mul(g, u)",
                       hidden)};
  };
  table.Add("Packed_pairs_gemv", "f16", gated(3, 256, 136), kSmall);
  table.Add("Packed_pairs_gemv_wide", "f16", gated(13, 1024, 1304), kSmall);
  table.Add("Packed_pairs_vector", "f32", gated(1, 256, 136), kSmall);
  table.Add("Packed_pairs_tiles", "f16", gated(40, 256, 136), kSmall);
  table.Add("Packed_pairs_large_vector", "f16", gated(1, 1024, 1032), kLarge);
  table.Add("Packed_halves", "f16",
            {"x: T[1,5,256], w: u8[272,128], ws: T[272,8], wb: T[272]",
             "p = packed_matmul(x, w, ws, _, wb, columns=272); u, g = split(p, axis=2);"
             "g = mul(g, T 0.0009765625); y = mul(g, u)"},
            kSmall);
  table.Add("Packed_projections", "f16",
            {"x: T[5,96], wq: u8[160,48], wk: u8[72,48], wqs: T[160,3], wks: T[72,3], "
             "wqz: u8[160,2], wkz: u8[72,2], wqb: T[160], wkb: T[72]",
             "q = packed_matmul(x, wq, wqs, wqz, wqb, columns=160);"
             "k = packed_matmul(x, wk, wks, wkz, wkb, columns=72)",
             "q, k"},
            kSmall);
}

// Each token chooses two of five experts.
void AddExperts(Table& table) {
  const auto experts = [](int tokens, int n, int k, bool packed) -> Snippet {
    const std::string weights = packed
                                    ? Substitute("w: u8[5,$0,$1], ws: T[5,$0,$2], wz: u8[5,$0,$3]",
                                                 n, k / 2, k / 32, (k / 32 + 1) / 2)
                                    : Substitute("w: T[5,$0,$1]", n, k);
    return {Substitute("x: T[$0,1,$2], r: u8[$0,5], wb: T[5,$1], $3", tokens, n, k, weights),
            StrCat("_, e = topk(r, 2); y = expert_matmul(x, e, w, ", packed ? "ws, wz" : "_, _",
                   ", wb, block=32)")};
  };
  table.Add("Experts_of_one_token", "f16", experts(1, 72, 96, /*packed=*/true), kSmall);
  table.Add("Experts_of_few_tokens", "f32", experts(3, 67, 45, /*packed=*/false), kSmall);
  table.Add("Experts_gemv", "f16", experts(11, 136, 96, /*packed=*/true), kSmall);
  table.Add("Experts_tiles", "bf16", experts(70, 40, 72, /*packed=*/false), kSmall);

  // Gates whose columns take turns, as in ONNX Runtime's SwiGLU.
  const auto gated = [](Snippet product) {
    absl::StrAppend(&product.statements, "; g = slice(y, [0], [9999], [-1], [2]); ",
                    "u = slice(y, [1], [9999], [-1], [2]); g = relu(g); y = mul(g, u)");
    return product;
  };
  table.Add("Experts_gated", "f16", gated(experts(1, 72, 96, /*packed=*/true)), kSmall);
  table.Add("Experts_gated_gemv", "f16", gated(experts(2, 520, 128, /*packed=*/true)), kSmall);
  table.Add("Experts_gated_plain", "f32", gated(experts(3, 66, 45, /*packed=*/false)), kSmall);
  table.Add("Gated_in_turns", "f16",
            gated({"x: T[2,35,40], w: T[40,74], wb: T[74]", "y = matmul(x, w); y = add(y, wb)"}));
  for (const int tokens : {1, 9, 300}) {
    for (const std::string type : {"f16", "f32"}) {
      table.Add(StrCat("Experts_large_", tokens), type, experts(tokens, 1040, 1024, false), kLarge);
      table.Add(StrCat("Experts_large_packed_", tokens), type, experts(tokens, 1040, 1024, true),
                kLarge);
    }
  }
}

void AddVectors(Table& table) {
  const auto normed = [](absl::string_view norm) -> Snippet {
    return {"x: T[1,1,136], r: T[1,1,136], wn: T[136], w: T[136,72]",
            StrCat("h = add(x, r); n = ", norm, "(h, wn); y = matmul(n, w)"), "y, h"};
  };
  table.Add("Vector", "f16", Matmul(1, 200, 136, "rr", kResidual));
  table.Add("Vector_odd", "f32", Matmul(3, 67, 149, "rc", kBiasGelu));
  table.Add("Vector_on_the_right", "bf16", Matmul(200, 1, 136), kGpu);
  table.Add("Vector_large", "f16", Matmul(1, 4096, 4096), kLarge);
  table.Add("Vector_after_rms_norm", "f16", normed("rms_norm"));
  table.Add("Vector_after_layer_norm", "f32", normed("layer_norm"));

  // Enough weights for the GEMV skeleton, which takes in the norm if it has room for the row.
  const auto gemv = [](absl::string_view norm, int inner) -> Snippet {
    return {Substitute("x: T[1,$0], wn: T[$0], w: T[$0,264], r: T[1,264]", inner),
            StrCat("n = ", norm, "(x, wn); p = matmul(n, w); y = add(p, r)")};
  };
  table.Add("Gemv_after_rms_norm", "f16", gemv("rms_norm", 1032), kSmall);
  table.Add("Gemv_after_layer_norm", "bf16", gemv("layer_norm", 1000), kSmall);
  table.Add("Gemv_of_whole_lines", "f16", gemv("rms_norm", 1040), kSmall | kLowLimits);
  table.Add("Gemv_of_whole_lines_in_turns", "bf16", Matmul(7, 136, 5136), kSmall);
  table.Add("Gemv_after_a_long_norm", "f16", gemv("rms_norm", 8200), kSmall | kLowLimits);
  table.Add("Gemv_of_a_norm_by_itself", "f32",
            {"w: T[1,512], x: T[1,1]",
             "n = rms_norm(w); t = transpose(n); p = matmul(n, t); y = add(p, x)"},
            kSmall);
  table.Add("Gemv_of_bytes", "u8",
            {"x: T[12,136], w: T[264,68,1]",
             "w = div(w, T [1,16]); w = reshape(w, [264,136]); w = transpose(w); y = matmul(x, w)"},
            kSmall);
  table.Add("Gemv_packed_after_rms_norm", "f32",
            {"x: T[1,1024], wn: T[1024], w: u8[264,512], ws: T[264,32]",
             "n = rms_norm(x, wn); y = packed_matmul(n, w, ws, columns=264)"},
            kSmall);
}

void AddRows(Table& table) {
  for (const std::string op : {"layer_norm", "softmax"}) {
    table.Add("Gelu_after_odd_" + op, "f32",
              {"x: T[8,159]", StrCat("n = ", op, "(x); y = gelu(n)")});
  }
}

void AddSiblings(Table& table) {
  const auto projections = [](int rows, int width, int narrow) -> Snippet {
    return {Substitute("x: T[1,$0,$1], wq: T[$1,$1], wk: T[$1,$2], wv: T[$1,$2], "
                       "wqb: T[$1], wkb: T[$2], wvb: T[$2]",
                       rows, width, narrow),
            "q = matmul(x, wq); k = matmul(x, wk); v = matmul(x, wv);"
            "q = add(q, wqb); k = add(wkb, k); v = add(v, wvb)",
            "q, k, v"};
  };
  const auto gated = [](int rows, int width, int hidden) -> Snippet {
    return {Substitute("x: T[$0,$1], wn: T[$1], wg: T[$1,$2], wu: T[$1,$2]", rows, width, hidden),
            "x = rms_norm(x, wn); g = matmul(x, wg); u = matmul(x, wu); g = mul(g, T 0.0625);"
            "g = swish(g); y = mul(g, u)"};
  };
  table.Add("Projections", "f16", projections(40, 96, 72));
  table.Add("Projections", "f32", projections(40, 96, 67), kGpu);
  table.Add("Projections_of_a_vector", "f16", projections(1, 96, 72), kGpu);
  table.Add("Projections_large", "f16", projections(1024, 768, 768), kLarge);
  table.Add("Column_pairs", "f16", gated(40, 72, 104));
  table.Add("Column_pairs_odd", "f16", gated(37, 75, 45), kGpu);
  table.Add("Column_pairs_odd", "f32", gated(21, 37, 45));
  table.Add("Column_pairs", "f32", gated(40, 72, 104), kTf32 | kGpu);
  table.Add("Column_pairs", "f32", gated(40, 72, 104), kHalf | kGpu);
  table.Add("Column_pairs_of_a_vector", "f16", gated(1, 72, 104));
  table.Add("Column_pairs_from_halves", "f16",
            {"x: T[2,20,72], w: T[72,208], wb: T[208]",
             "p = matmul(x, w); p = add(p, wb); u, g = split(p, axis=2); g = mul(g, T 0.0625);"
             "g = gelu(g); y = mul(g, u)"});
  table.Add("Column_pairs_apart", "f16",
            {"x: T[40,72], wg: T[72,24], wu: T[24,72]",
             "g = matmul(x, wg); u = gemm(x, wu, transpose_b=1); u = transpose(u)", "g, u"},
            kGpu);
  table.Add("Column_pairs_of_a_constant", "f16",
            {"x: T[40,24], w: T[40,72], wg: T[72,24], wu: T[72,24]",
             "g = matmul(w, wg); u = matmul(w, wu); y = mul(x, g); y = sub(y, u)"},
            kGpu);
  table.Add("Column_pairs_split", "f16", gated(8, 2048, 64), kLarge);
  table.Add("Column_pairs_large", "bf16", gated(1024, 576, 1536), kLarge);
}

// Two steps take a launch each, and more are one chain.
void AddRecurrentLayers(Table& table) {
  const auto layer = [](absl::string_view op, int steps, int batch, int hidden,
                        absl::string_view direction, absl::string_view lengths = "_") -> Snippet {
    const int width = hidden * (op == "lstm" ? 4 : op == "gru" ? 3 : 1);
    return {
        Substitute("x: T[$0,$1,8], w: T[$2,$3,8], wr: T[$2,$3,$4], wb: T[$2,$5], "
                   "h: T[$2,$1,$4], n: i64[3] = [2, 0, 3]",
                   steps, batch, direction == "bidirectional" ? 2 : 1, width, hidden, 2 * width),
        Substitute("w = mul(w, T 0.03125); wr = mul(wr, T 0.0078125); wb = mul(wb, T 0.125);"
                   "y, h = $0(x, w, wr, wb, $1, h, direction=$2$3)",
                   op, lengths, direction, op == "gru" ? ", reset_after=1" : ""),
        "y, h"};
  };
  table.Add("Lstm", "f16", layer("lstm", 2, 9, 40, "forward"), kSmall);
  table.Add("Lstm_both_ways", "f32", layer("lstm", 2, 5, 19, "bidirectional"), kSmall);
  table.Add("Lstm_one_row", "f16", layer("lstm", 2, 1, 24, "bidirectional"), kSmall);
  table.Add("Chain_lstm", "f16", layer("lstm", 4, 9, 40, "forward"), kSmall | kLowLimits);
  table.Add("Chain_lstm_odd", "f32", layer("lstm", 3, 3, 19, "bidirectional", "n"), kSmall);
  table.Add("Chain_gru", "bf16", layer("gru", 3, 3, 24, "bidirectional", "n"), kSmall);
  table.Add("Chain_gru_odd", "f64", layer("gru", 4, 5, 13, "reverse"), kSmall);
  table.Add("Chain_rnn", "f16", layer("rnn", 3, 1, 8, "forward"), kSmall);
  table.Add(
      "Chain_from_infinity", "f32",
      {"x: T[3,2,8], w: T[1,5,8], wr: T[1,5,5]",
       "wr = abs(wr); wr = add(wr, T 1); h = expand(T inf, [1,2,5]); y = rnn(x, w, wr, _, _, h)"},
      kSmall);
  table.Add("Chain_large", "f16", layer("lstm", 3, 16, 512, "forward"), kLarge);
  table.Add("Chain_large", "f32", layer("gru", 3, 33, 256, "bidirectional"), kLarge);
}

// Convolutions.

Snippet Conv(absl::string_view image, int filters, absl::string_view window,
             absl::string_view attributes) {
  return {Substitute("x: T[$0], w: T[$1,$2], wb: T[$1]", image, filters, window),
          Substitute("p = conv(x, w, wb, $0); y = relu(p)", attributes)};
}

Snippet ChannelsLast(Snippet snippet) {
  snippet.statements =
      StrCat("x = transpose(x, [0,3,1,2]);", snippet.statements, "; y = transpose(y, [0,2,3,1])");
  return snippet;
}

void AddConvolutions(Table& table) {
  constexpr char kSame[] = "pads=[1,1,1,1]";
  constexpr char kStem[] = "strides=[2,2], pads=[3,3,3,3]";
  const auto block = [](int batch, int channels, int size) -> Snippet {
    return {Substitute("x: T[$0,$1,$2,$2], w1: T[$1,$1,1,1], w2: T[$1,$1,3,3], wb: T[$1], "
                       "ws: T[$1], wm: T[$1]",
                       batch, channels, size),
            "h = conv(x, w1); v = abs(wm); h = batch_norm(h, ws, wb, wm, v, epsilon=1.0);"
            "h = relu(h); h = conv(h, w2, wb, pads=[1,1,1,1]); h = add(h, x); y = relu(h)"};
  };
  table.Add("Conv_stem", "f16", Conv("1,3,22,26", 16, "3,7,7", kStem));
  table.Add("Conv_stem", "f32", Conv("2,3,21,19", 16, "3,7,7", kStem), kGpu);
  table.Add("Conv_patches", "f16", Conv("2,3,32,24", 24, "3,8,8", "strides=[8,8]"));
  table.Add("Conv_narrow_patches", "f16", Conv("2,3,18,24", 24, "3,6,6", "strides=[6,6]"));
  table.Add("Conv_of_one_channel", "f16", Conv("2,1,203", 24, "1,10", "strides=[5]"));
  table.Add("Conv_of_one_channel", "f32", Conv("2,1,9,11", 17, "1,3,3", kSame));
  table.Add("Conv_to_an_image", "f16", Conv("2,16,19,17", 3, "16,3,3", kSame));
  table.Add("Conv_large_stem", "f32", Conv("2,3,99,96", 64, "3,7,7", kStem), kTf32 | kLarge);
  table.Add("Conv_3x3", "f16", Conv("2,16,9,7", 24, "16,3,3", kSame), kGpu);
  table.Add("Conv_3x3", "f32", Conv("2,5,9,7", 11, "5,3,3", kSame));
  table.Add("Conv_3x3", "f32", Conv("2,16,9,7", 24, "16,3,3", kSame), kTf32 | kGpu);
  table.Add("Conv_3x3", "f32", Conv("2,16,9,7", 24, "16,3,3", kSame), kHalf);
  table.Add("Conv_3x3_odd", "bf16", Conv("2,5,9,7", 11, "5,3,3", kSame), kUnaligned | kGpu);
  table.Add("Conv_channels_last", "f16",
            ChannelsLast(Conv("2,11,9,64", 24, "64,3,3", "strides=[2,2], pads=[1,1,1,1]")), kSmall);
  table.Add("Conv_1x1", "f16", Conv("2,24,7,7", 40, "24,1,1", "groups=1"), kGpu);
  table.Add("Conv_1x1_strided", "f16",
            ChannelsLast(Conv("2,8,8,64", 40, "64,1,1", "strides=[2,2]")), kGpu);
  table.Add("Conv_groups", "f16",
            Conv("2,24,9,7", 48, "8,3,3", "groups=3, dilations=[2,1], pads=[2,0,1,1]"));
  table.Add("Conv_1d", "f16", Conv("2,16,50", 24, "16,3", "strides=[2], pads=[1,1]"), kGpu);
  table.Add("Conv_3d", "f16", Conv("1,8,5,6,7", 16, "8,3,3,3", "padding=same_upper"), kGpu);
  table.Add("Conv_transposed", "f16",
            {"x: T[2,16,5,6], w: T[16,24,4,4]",
             "y = conv_transpose(x, w, strides=[2,2], pads=[1,1,1,1])"},
            kGpu);
  table.Add("Conv_block", "f16", block(1, 16, 7), kSmall);
  table.Add("Conv_large_block", "f16", block(4, 64, 56), kLarge);
  table.Add("Conv_large_stem", "f16", Conv("4,3,224,224", 64, "3,7,7", kStem), kLarge);
  table.Add("Conv_large_patches", "f16", Conv("1,3,224,224", 768, "3,16,16", "strides=[16,16]"),
            kLarge);
  table.Add("Conv_large", "f16", ChannelsLast(Conv("32,28,28,128", 128, "128,3,3", kSame)), kLarge);
  table.Add("Conv_3xtf32", "f32", ChannelsLast(Conv("3,28,27,36", 40, "36,3,3", kSame)), kGpu);
  table.Add("Conv_deep", "f16", ChannelsLast(Conv("1,7,7,512", 512, "512,3,3", kSame)), kLarge);
}

// A thread takes several pixels only if these fill the GPU, so CI also emulates a tiny one.
void AddStencils(Table& table) {
  const auto depthwise = [](int channels, int size, int window, absl::string_view attributes) {
    return ChannelsLast(Conv(Substitute("2,$0,$1,$2", size - 3, size, channels), channels,
                             Substitute("1,$0,$0", window),
                             StrCat("groups=", channels, ", padding=same_upper", attributes)));
  };
  table.Add("Depthwise_3x3", "f16", depthwise(136, 31, 3, ""));
  table.Add("Depthwise_7x7", "bf16", depthwise(96, 14, 7, ""));
  table.Add("Depthwise_strided", "f32", depthwise(68, 38, 5, ", strides=[2,2]"));
  table.Add("Depthwise_dilated", "f16", depthwise(35, 21, 3, ", dilations=[2,3]"), kUnaligned);
  table.Add("Depthwise_small", "f16", depthwise(16, 5, 3, ""), kLowLimits);
  table.Add("Depthwise_large", "f16", depthwise(240, 59, 5, ""), kLarge);
  table.Add("Depthwise_large_3x3", "f16", depthwise(96, 112, 3, ", strides=[2,2]"), kLarge);
  table.Add("Depthwise_planar", "f16",
            Conv("2,24,30,40", 24, "1,3,3", "groups=24, pads=[1,1,1,1]"));
  table.Add("Depthwise_planar_1d", "f32", Conv("2,24,301", 24, "1,31", "groups=24, pads=[30,0]"));
  table.Add("Depthwise_3d", "f16",
            Conv("1,8,5,6,7", 8, "1,3,3,3", "groups=8, strides=[1,2,1], padding=same_upper"));
  table.Add("Depthwise_multiplier", "f16",
            ChannelsLast(Conv("2,9,20,24", 48, "1,3,2", "groups=24, strides=[1,2]")));
  table.Add("Depthwise_transposed", "f16",
            ChannelsLast({"x: T[2,5,6,16], w: T[16,1,4,4]",
                          "y = conv_transpose(x, w, groups=16, strides=[2,2], pads=[1,1,1,1])"}));
  table.Add("Small_groups", "f16",
            ChannelsLast(Conv("2,14,14,128", 128, "4,3,3", "groups=32, pads=[1,1,1,1]")));
  table.Add("Small_groups_odd", "f32", Conv("2,9,11,13", 6, "3,3,3", "groups=3, pads=[0,1,2,1]"));
}

void AddConcats(Table& table) {
  constexpr char kInputs[] =
      "x: T[2,16,6,7], w1: T[16,16,1,1], w2: T[16,32,3,3], w3: T[16,48,3,3], w4: T[8,64,1,1]";
  const auto add = [&](const std::string& name, absl::string_view rest, const char* outputs = "y") {
    table.Add(
        "Concat_" + name, "f16",
        {kInputs,
         StrCat("a = conv(x, w1); a = mul(a, T 0.0625); b = conv(a, w1); b = mul(b, T 0.125);",
                rest),
         outputs},
        kSmall);
  };
  add("dense_block",
      "h = concat(a, b, axis=1); c = conv(h, w2, pads=[1,1,1,1]); c = mul(c, T 0.00390625);"
      "h = concat(a, b, c, axis=1); y = conv(h, w3)");
  add("nested",
      "h = concat(a, b, axis=1); c = conv(h, w2, pads=[1,1,1,1]); c = mul(c, T 0.00390625);"
      "h = concat(c, h, axis=1); y = conv(h, w3)");
  add("with_an_input", "h = concat(a, x, b, axis=1); y = conv(h, w3)");
  add("with_a_part_twice", "h = concat(a, b, a, axis=1); y = conv(h, w3)");
  add("with_an_output", "h = concat(a, b, axis=1); y = conv(h, w2)", "y, a");
  add("in_two_orders",
      "h = concat(a, b, axis=1); y = conv(h, w2); h = concat(b, a, axis=1); z = conv(h, w2)",
      "y, z");
  add("along_the_width", "h = concat(a, b, axis=3); y = conv(h, w1)");
}

void AddGroupNorms(Table& table) {
  const auto norm = [](absl::string_view pixels, int channels, int groups) {
    return ChannelsLast({Substitute("x: T[$0,$1], ws: T[$1], wb: T[$1]", pixels, channels),
                         Substitute("y = group_norm(x, ws, wb, groups=$0)", groups)});
  };
  table.Add("Group_norm", "f16", norm("2,9,11", 40, 4));
  table.Add("Group_norm_long", "f16", norm("1,97,90", 12, 3), kSmall);
  table.Add("Group_norm_large", "f32", norm("1,256,160", 40, 5), kLarge);
}

// Attention.

struct Heads {
  int queries;
  int keys;
  int size;
  int heads = 2;
  int key_heads = heads;
  int batch = 1;

  // With a bool mask and an additive one.
  std::string Inputs() const {
    return Substitute(
        "q: T[$5,$3,$0,$2], wk: T[$5,$4,$1,$2], wv: T[$5,$4,$1,$2], "
        "seen: bool[$5,1,$0,$1], bias: T[$3,$0,$1], alive: bool[$0,1]",
        queries, keys, size, heads, key_heads, batch);
  }
};

Snippet Attention(const Heads& heads, absl::string_view rest = "", absl::string_view before = "") {
  return {heads.Inputs(), StrCat(before, "; y = attention(q, wk, wv", rest, ")")};
}

// As exporters spell it. `scores` turns the product s into scores, and `weights` follows softmax.
Snippet Decomposed(const Heads& heads, absl::string_view scores, absl::string_view weights = "",
                   absl::string_view before = "") {
  return {heads.Inputs(), StrCat("k = transpose(wk, [0,1,3,2]);", before, "; s = matmul(q, k);",
                                 scores, "; p = softmax(s);", weights, "; y = matmul(p, wv)")};
}

void AddAttention(Table& table) {
  constexpr char kCausal[] = ", causal=1";
  constexpr char kHideRows[] = "seen = and(seen, alive)";
  for (const int size : {32, 40, 64, 80, 128, 256}) {
    for (const int keys : {1, 37, 128, 200, 1000}) {
      const bool emulated =
          (size == 32 && keys == 1) || (size == 80 && keys == 128) || (size == 256 && keys == 37);
      table.Add(Substitute("Attention_$0_keys_of_$1", keys, size), "f16",
                Attention({70, keys, size}), emulated ? kSmall : kLarge);
    }
  }
  table.Add("Attention_causal", "f16", Attention({200, 200, 32, 1}, kCausal), kSmall | kLowLimits);
  table.Add("Attention_causal", "bf16", Attention({300, 300, 128}, kCausal), kLarge);
  table.Add("Attention_causal", "f32", Attention({70, 150, 32}, kCausal), kLowLimits);
  table.Add("Attention_masked_rows", "f32", Attention({37, 37, 40}, ", seen", kHideRows));
  table.Add("Attention_additive", "f32", Attention({37, 11, 64}, ", bias"), kTf32 | kSmall);
  table.Add("Attention_additive", "f32", Attention({37, 37, 33}, ", bias"), kUnaligned | kGpu);
  table.Add("Attention_split", "f32", Attention({17, 2000, 64, 1}), kGpu);
  table.Add("Attention_large", "f32", Attention({300, 300, 64, 12, 12, 4}, ", seen"), kLarge);
  table.Add("Attention_large_masked_rows", "f16",
            Attention({140, 700, 40, 17, 17, 4}, ", seen, causal=1", kHideRows), kLarge);
  table.Add("Attention_causal", "f32", Attention({37, 37, 32}, kCausal), kHalf | kSmall);
  table.Add("Attention_window", "f16", Attention({300, 300, 64}, ", causal=1, left_window=50"),
            kLarge);
  table.Add("Attention_softcap", "f16", Attention({70, 70, 64}, ", softcap=2.0"), kLarge);
  table.Add("Attention_additive", "bf16", Attention({37, 200, 64}, ", bias"), kSmall);
  table.Add("Attention_additive", "f16", Attention({37, 37, 33}, ", bias"), kUnaligned | kLarge);
  table.Add("Attention_masked_rows", "f16", Attention({37, 37, 40}, ", seen", kHideRows), kSmall);
  table.Add("Attention_masked_rows_split", "f16", Attention({9, 1000, 64}, ", seen", kHideRows),
            kLarge);
  table.Add(
      "Attention_split_transposed_queries", "f16",
      {"x: T[1,2,32,8], k: T[1,2,600,32]", "q = transpose(x, [0,1,3,2]); y = attention(q, k, k)"},
      kPlain);
  table.Add("Attention_grouped", "f16", Attention({21, 37, 32, 6, 2, 2}, ", seen, causal=1"),
            kSmall);
  table.Add("Attention_decode", "f16", Attention({1, 1000, 64, 6, 2}, ", seen"), kSmall);
  table.Add("Attention_decode_odd", "f16", Attention({3, 203, 40, 8, 2}, ", bias, causal=1"),
            kSmall | kLowLimits);
  table.Add("Attention_decode_few_keys", "bf16", Attention({2, 11, 96}, ", seen", kHideRows));
  table.Add("Attention_decode_long", "f16", Attention({1, 20000, 32, 2, 1}), kSmall);
  table.Add("Attention_tall", "f16", Attention({140, 150, 128, 2, 2}, ", causal=1"), kSmall);
  table.Add("Attention_tall", "f32", Attention({140, 70, 32, 2, 2}, ", bias"), kSmall);
  table.Add("Attention_large_tall", "f32", Attention({250, 250, 32, 17, 17, 4}, ", seen"), kLarge);
  table.Add("Attention_decode", "bf16", Attention({1, 4096, 128, 32, 8, 2}), kLarge);
  table.Add("Attention_large", "f16", Attention({300, 300, 64, 12, 12, 4}, ", seen"), kLarge);
  table.Add("Attention_large_causal", "f16", Attention({384, 384, 128, 11, 11, 4}, kCausal),
            kLarge);
  table.Add("Attention_large_heads", "f16", Attention({128, 260, 256, 33, 33, 4}), kLarge);

  // Masks whose spans are found first, if they fill the GPU. CI also emulates a tiny one.
  const auto add_spans = [&](const std::string& name, absl::string_view rest,
                             absl::string_view before) {
    const auto spans = [&](const Heads& heads) {
      Snippet snippet =
          Attention(heads, rest, StrCat("i = range(0, ", heads.keys, ", 1);", before));
      absl::StrAppend(&snippet.inputs, ", ends: i64[2,1,1,1] = [[[[0]]], [[[133]]]]");
      return snippet;
    };
    table.Add("Attention_spans_" + name, "f16", spans({70, 261, 16, 2, 2, 2}), kSmall);
    table.Add("Attention_large_spans_" + name, "f16", spans({390, 390, 16, 18, 18, 2}), kLarge);
  };
  add_spans("padded", ", shown", "shown = less(i, ends)");
  add_spans("left_padded", ", shown", "shown = greater(i, ends); shown = and(shown, alive)");
  add_spans("with_holes", ", shown", "shown = greater(i, ends); shown = and(shown, seen)");
  add_spans("window", ", causal=1, left_window=20", "");
  for (const auto& [heads, options] : {std::pair(4, kSmall), std::pair(72, kLarge)}) {
    table.Add(StrCat("Attention_spans_shared_by_layers_", heads), "f16",
              {Substitute("q: T[1,$0,261,16], k: T[1,$0,261,16], v: T[1,$0,261,16], "
                          "a: bool[261,261], b: bool[261,261]",
                          heads),
               "x = attention(q, k, v, a); y = attention(k, v, q, b); z = attention(v, q, k, a)",
               "x, y, z"},
              options);
  }
  table.Add("Attention_divided_bias", "f16",
            {"q: T[1,3,37,16], bias: T[3,37,37]", "b = div(bias, T 3); y = attention(q, q, q, b)"});
  table.Add("Attention_shared_bias", "f16",
            {"q: T[1,3,37,16], table: T[37,37,3]",
             "b = transpose(table, [2,0,1]); h = attention(q, q, q, b); y = attention(h, q, q, b)"},
            kSmall);
  table.Add("Attention_gathered_bias", "f16",
            {"q: T[7,4,99,16], table: T[197,4]",
             "i = range(0, 99); j = unsqueeze(i, [1]); d = sub(i, j); d = add(d, 98);"
             "b = gather(table, d); b = transpose(b, [2,0,1]); y = attention(q, q, q, b)"},
            kSmall);
  table.Add("Attention_packed_heads", "f16",
            {"x: T[2,37,288]",
             "q, k, v = split(x, axis=2);"
             "y = attention(q, k, v, query_heads=3, key_heads=3)"},
            kLarge);
  table.Add("Attention_large_packed_heads", "f16",
            {"x: T[4,260,960]",
             "q, k, v = split(x, [480,240,240], axis=2);"
             "y = attention(q, k, v, query_heads=12, key_heads=6)"},
            kLarge);

  constexpr char kScaleFirst[] = "q = mul(q, T 0.5); k = mul(k, T 0.25)";
  constexpr char kHide[] = "seen = and(seen, alive); m = where(seen, T 0, T -inf); s = add(s, m)";
  constexpr char kGuard[] = "n = isnan(p); p = where(n, T 0, p)";
  table.Add("Exported_mask_of_zeros", "f16",
            Decomposed({37, 140, 32}, "s = mul(s, T 0.25); s = add(s, T 0)", kGuard), kSmall);
  table.Add("Exported_eager", "f16",
            Decomposed({37, 70, 64}, "s = div(s, T 8); s = add(s, bias); s = cast(s, to=f32)",
                       "p = cast(p, to=T)"),
            kSmall);
  table.Add("Exported_guarded", "f16", Decomposed({37, 37, 32}, kHide, kGuard, kScaleFirst),
            kSmall);
  table.Add("Exported_guarded", "f32", Decomposed({37, 128, 64}, kHide, kGuard, kScaleFirst),
            kHalf | kLarge);
  table.Add("Exported_guarded", "f32", Decomposed({37, 70, 64}, kHide, kGuard, kScaleFirst), kGpu);
  table.Add("Exported_guarded_split", "f16", Decomposed({5, 600, 64}, kHide, kGuard, kScaleFirst),
            kLarge);
  table.Add("Exported_unguarded", "f16", Decomposed({37, 37, 32}, kHide, "", kScaleFirst), kLarge);
  table.Add("Exported_squared", "f16", Decomposed({37, 37, 32}, "s = div(s, T 16); s = mul(s, s)"),
            kLarge);
  table.Add("Exported_shifted", "f16",
            Decomposed({37, 37, 32},
                       "s = div(s, T 8); m = reduce_max(s, [3], keep_dims=1); s = sub(s, m)"),
            kLarge);
  table.Add("Exported_late_operands", "f16",
            Decomposed({37, 37, 32}, "s = div(s, T 8); m = cumsum(bias, 1); s = add(s, m)",
                       "wv = cumsum(wv, 3)"),
            kLarge);
  table.Add("Exported_matrices", "f16",
            {"wq: T[70,40], k: T[37,40], v: T[37,72], r: T[72,70]",
             "s = gemm(wq, k, transpose_b=1, alpha=0.125); p = softmax(s); y = matmul(p, v);"
             "y = transpose(y); y = add(y, r)",
             "y, p"},
            kLarge);
  table.Add(
      "Exported_spelled_softmax", "f16",
      {"q: T[37,32], k: T[32,41], v: T[41,32]",
       "s = matmul(q, k); s = div(s, T 8); m = reduce_max(s, [1], keep_dims=1); s = sub(s, m);"
       "e = exp(s); t = reduce_sum(e, [1], keep_dims=1); p = div(e, t); y = matmul(p, v)"},
      kSmall);
  table.Add("Exported_shared_scores", "f16",
            {"q: T[2,16,16], k: T[2,16,16], v: T[2,16,16], bias: T[2,16,16]",
             "s = matmul(q, k); p = softmax(s); y = matmul(p, v);"
             "s = add(s, bias); p = softmax(s); z = matmul(p, y)",
             "y, z"},
            kSmall);
  table.Add("Exported_gathered_queries", "f16",
            {"w: T[5,8], ids: i64[32,5], k: T[40,16], v: T[16,16]",
             "q = gather(w, ids); q = reshape(q, [32,40]);"
             "s = matmul(q, k); p = softmax(s); y = matmul(p, v)"},
            kSmall);
  table.Add("Exported_lowest", "f16",
            Decomposed({70, 200, 64},
                       "s = mul(s, T 0.125); seen = and(seen, alive);"
                       "s = where(seen, s, T -65504)"),
            kLarge);
}

// One token's step, with the cache updated in place.
void AddCaches(Table& table) {
  const auto step = [](int length, int position, absl::string_view update) -> Snippet {
    return {Substitute("q: T[1,6,1,64], k: T[1,2,1,64], v: T[1,2,1,64], keys: T[1,2,$0,64], "
                       "values: T[1,2,$0,64], at: i64[1] = [$1]",
                       length, position),
            StrCat(absl::StrReplaceAll(update, {{"<cache>", "keys"}, {"<new>", "k"}}), ";",
                   absl::StrReplaceAll(update, {{"<cache>", "values"}, {"<new>", "v"}}),
                   "; count = add(at, 1); y = attention(q, keys, values, _, _, _, count)"),
            "y, keys, values"};
  };
  constexpr char kDirect[] = "<cache> = tensor_scatter(<cache>, <new>, at)";
  constexpr char kExported[] =
      "c = transpose(<cache>, [2,1,0,3]); n = transpose(<new>, [2,1,0,3]); i = unsqueeze(at, [1]);"
      "c = scatter_nd(c, i, n); <cache> = transpose(c, [2,1,0,3])";
  table.Add("Cache", "f16", step(40, 17, kDirect), kSmall);
  table.Add("Cache_exported", "f16", step(40, 0, kExported), kSmall);
  table.Add("Cache_exported_split", "f16", step(512, 130, kExported), kLarge);
  table.Add("Cache_exported", "f32", step(40, 39, kExported), kLarge);
  table.Add("Cache_first_token", "f16", step(1024, 0, kDirect), kLarge);
  const auto sinking = [](int length, int room, int filled, absl::string_view options) -> Snippet {
    return {Substitute("q: T[2,4,$0,32], k: T[2,2,$0,32], v: T[2,2,$0,32], keys: T[2,2,$1,32], "
                       "values: T[2,2,$1,32], w: T[4], n: i64[2] = [$2, $0]",
                       length, room, filled),
            Substitute(
                "y, keys, values = cached_attention(q, k, v, n, $0, keys, values, _, _, _, _, w$1)",
                std::max(room, filled), options),
            "y, keys, values"};
  };
  table.Add("Attention_sinks", "f16", sinking(19, 150, 140, ""), kSmall);
  table.Add("Attention_sinks_split", "f16", sinking(1, 2200, 1700, ""), kSmall);
  table.Add("Attention_sliding_cache", "f16", sinking(3, 24, 61, ", sliding=1, left_window=19"),
            kSmall);
  table.Add("Attention_large_half_filled", "f16", sinking(2, 16000, 9000, ""), kLarge);
  table.Add("Cache_read_before_its_update", "f16",
            {"cache: T[2,40,64], k: T[2,1,64], w: T[64,24], at: i64[2] = [3, 39]",
             "old = cache; cache = tensor_scatter(cache, k, at); y = matmul(old, w)", "y, cache"});
}

}  // namespace

Case Layer::Make(bool filled) const {
  Case result = Record(snippet, filled ? std::optional(fill) : std::nullopt);
  result.precision = precision;
  result.unaligned_outputs = unaligned;
  for (Tensor& input : result.inputs) {
    if (unaligned) input = MarkConstant(Unaligned(input), input.buffer->constant);
    if (IsHalf(input.dtype)) result.factor_type = input.dtype;
  }
  if (precision != Precision::kExact) result.factor_type = DType::kF16;  // tf32 has as many digits.
  return result;
}

std::vector<Layer> Layers() {
  Table table;
  AddMatmuls(table);
  AddPacked(table);
  AddPackedSiblings(table);
  AddExperts(table);
  AddVectors(table);
  AddRows(table);
  AddSiblings(table);
  AddRecurrentLayers(table);
  AddConvolutions(table);
  AddStencils(table);
  AddConcats(table);
  AddGroupNorms(table);
  AddAttention(table);
  AddCaches(table);
  return table.layers;
}

std::vector<Layer> Sweep::Layers(int64_t max_products) const {
  std::vector<std::array<int, 3>> sizes;
  for (const int m : {40, 120, 184, 376, 760, 1016, 1528, 2040, 3064, 4088}) {
    for (const int n : {32, 96, 184, 384, 760, 1024, 1536, 2304, 3064}) {
      for (const int k : {24, 200, 584, 1160, 3080}) {
        if (int64_t{m} * n * k <= max_products) sizes.push_back({m, n, k});
      }
    }
  }
  std::ranges::stable_sort(sizes, {}, [](auto& s) { return int64_t{s[0]} * s[1] * s[2]; });
  Table table;
  for (const auto& [m, n, k] : sizes) {
    table.Add(Substitute("$0x$1x$2", m, n, k), type, Matmul(m, n, k, layout, epilogue),
              kSmall | (precision == Precision::kTf32 ? kTf32 : kPlain));
  }
  return table.layers;
}

std::vector<Sweep> Sweeps() {
  return {{"f16", "rc", "y = p", Precision::kExact, false},
          {"f32", "rr", "y = p", Precision::kExact, false},
          {"f16", "rr", kResidual},
          {"bf16", "cr", kBiasGelu},
          {"f32", "rc", kResidual, Precision::kTf32}};
}

}  // namespace shapevm::test
