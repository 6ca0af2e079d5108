#include "tests/ops/property/random_layer.h"

#include <array>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace shapevm::test {
namespace {

// Statements that compute p. M, N and K stand for odd sizes, L for one that splits a matmul, and T
// for any float type. Vectors need an even size, so V is an odd number of the widest, and B an odd
// number of blocks of 32.
struct Opening {
  const char* inputs;
  const char* statements;
  Precision precision = Precision::kExact;
};

constexpr auto kOpenings = std::to_array<Opening>({
    {"x: T[M,N], w: T[N]", "p = layer_norm(x, w)"},
    {"x: T[M,N]", "p = softmax(x)"},
    {"x: T[M,N]", "p = layer_norm(x); p = gelu(p)"},
    {"x: T[M,V]", "p = log_softmax(x, axis=0)"},
    {"x: f16[M,V], r: f16[M,V], w: f16[V]", "x = add(x, r); p = rms_norm(x, w)"},
    {"x: f16[M,N]",
     "s = mul(x, x); s = reduce_mean(s, [1], keep_dims=1); s = sqrt(s); p = div(x, s)"},
    {"x: T[M,V]", "p = slice(x, [-1], [-9999], [1], [-1])"},
    {"x: T[M,N], i: i64[3] = [2, 0, -1]", "p = gather(x, i)"},
    {"x: T[M,N]", "p = cumsum(x, 1)"},
    {"x: T[M,N]", "p = topk(x, 3)"},
    {"x: T[M,K], w: T[K,N], wb: T[N]", "p = matmul(x, w); p = add(p, wb)"},
    {"x: f16[M,V], w: f16[V,N]", "p = matmul(x, w)"},
    {"x: f16[M,L], w: f16[L,N]", "p = matmul(x, w); p = mul(p, f16 0.0625)"},
    {"x: f32[M,K], w: f32[K,N]", "p = matmul(x, w)", Precision::kF16},
    {"x: f16[M,K], v: f16[K,N]", "x = cast(x, to=f32); v = cast(v, to=f32); p = matmul(x, v)"},
    {"x: T[1,K], wn: T[K], w: T[K,N]", "x = rms_norm(x, wn); p = matmul(x, w)"},
    {"x: T[M,K], wg: T[K,N], wu: T[K,N]", "g = matmul(x, wg); u = matmul(x, wu); p = mul(g, u)"},
    {"x: T[M,K], wq: T[K,N], wk: T[K,N], wv: T[K,N]",
     "q = matmul(x, wq); k = matmul(x, wk); v = matmul(x, wv); p = add_all(q, k, v)"},
    {"x: f16[3,B], w: u8[131,<B/2>], ws: f16[131,<B/32>]",
     "p = packed_matmul(x, w, ws, columns=131)"},
    {"x: T[37,B], w: u8[131,<B/2>], ws: T[131,<B/32>]", "p = packed_matmul(x, w, ws, columns=131)"},
    {"x: T[1,5,M,7], w: T[11,5,3,3]", "p = conv(x, w, pads=[1,1,1,1])"},
    {"x: f16[1,24,M,7], w: f16[11,24,3,3]", "p = conv(x, w, strides=[2,1], pads=[1,1,1,1])"},
    {"q: f16[1,3,M,K], k: f16[1,3,M,K], v: f16[1,3,M,K]", "p = attention(q, k, v, causal=1)"},
    {"q: f16[M,K], k: f16[K,N], v: f16[N,K], bias: f16[N]",
     "s = matmul(q, k); s = mul(s, f16 0.03125); s = add(s, bias); s = softmax(s); p = matmul(s, "
     "v)"},
    {"cache: T[3,M,K], row: T[1,3,K], at: i64[1,1] = [[2]]",
     "p = transpose(cache, [1,0,2]); p = scatter_nd(p, at, row); p = transpose(p, [1,0,2])"},
});

// What may follow any of them, and so joins its kernel's hooks or reads what it stores.
constexpr std::array kSequels = {
    "p = gelu(p)",
    "p = gelu(p)",
    "p = gelu(p)",
    "g = gelu(p); p = sub(g, p)",
    "p = swish(p)",
    "p = layer_norm(p)",
    "p = transpose(p)",
    "h = cast(p, to=bf16); p = cast_like(h, p)",
    "m = reduce_max(p, [-1], keep_dims=1); p = sub(p, m)",
};

}  // namespace

int RandomLayerKinds() { return kOpenings.size(); }

Layer RandomLayer(uint64_t seed) {
  Random random(seed);
  const auto odd = [&](int64_t low, int64_t high) { return random.Int(low, high) | 1; };
  const int64_t blocks = odd(8, 13);
  const std::vector<std::pair<std::string, std::string>> meanings = {
      {"T", random.Pick({"f32", "f16", "bf16"})},
      {"M", absl::StrCat(odd(8, 41))},
      {"N", absl::StrCat(odd(8, 199))},
      {"K", absl::StrCat(odd(8, 75))},
      {"L", absl::StrCat(odd(2048, 3001))},
      {"V", absl::StrCat(8 * odd(2, 25))},
      {"B", absl::StrCat(32 * blocks)},
      {"<B/2>", absl::StrCat(16 * blocks)},
      {"<B/32>", absl::StrCat(blocks)}};

  const Opening& opening = kOpenings[seed % kOpenings.size()];
  std::string statements = opening.statements;
  for (int64_t count = random.Int(1, 2); count > 0; --count) {
    absl::StrAppend(&statements, "; ", random.Pick(kSequels));
  }
  return {.name = absl::StrCat("Random_", seed),
          .snippet = {absl::StrReplaceAll(opening.inputs, meanings), statements, "p"},
          .precision = opening.precision};
}

}  // namespace shapevm::test
