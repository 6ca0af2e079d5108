// Lowers TfIdfVectorizer on integers, by comparing each window of tokens with each n-gram.

#include <algorithm>
#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "frontend/lower/lowerings.h"

namespace shapevm::onnx {
namespace {

using enum AttributeProto::Type;

// Each length of an n-gram and each gap within one is code of its own.
constexpr int64_t kMaxGramLength = 16;
constexpr int64_t kMaxGap = 64;

// How often each of the n-grams in `pool` occurs in tokens [..., length, 1], as f32 [..., n-grams].
Register CountGrams(Lowering& node, Register tokens, absl::Span<const int64_t> pool, int64_t length,
                    int64_t stride) {
  const Register grams = node.Reshape(node.Vector(pool), node.Vector({-1, length}));
  Register matches = node.Boolean(true);
  for (int64_t place = 0; place < length; ++place) {
    const int64_t later = (length - 1 - place) * stride;
    const Register end = node.Scalar(later > 0 ? -later : std::numeric_limits<int64_t>::max());
    const Register seen =
        node.Op("slice", {tokens, node.Scalar(place * stride), end, node.Scalar(-2)});
    const Register wanted = node.Op("gather", {grams, node.Scalar(place)}, {{"axis", 1}});
    matches = node.Op("and", {matches, node.Op("equal", {seen, wanted})});
  }
  return node.Op("reduce_sum", {node.Cast(matches, DType::kF32), node.Scalar(-2)});
}

// The counts of all the pool's n-grams, in its order. `starts` has where each length's begin.
Register CountPool(Lowering& node, Register tokens, const std::vector<int64_t>& pool,
                   std::vector<int64_t> starts) {
  const int64_t shortest = node.Int("min_gram_length");
  const int64_t longest = node.Int("max_gram_length");
  const int64_t gap = node.Int("max_skip_count");
  starts.push_back(std::ssize(pool));
  if (std::ssize(starts) > kMaxGramLength + 1 || gap < 0 || gap > kMaxGap) {
    node.Fail("n-grams may have up to ", kMaxGramLength, " tokens, with gaps of 0 to ", kMaxGap);
    return kNoRegister;
  }
  Registers counts;
  for (int64_t length = 1; length < std::ssize(starts); ++length) {
    const int64_t start = starts[length - 1];
    if (start < 0 || !std::ranges::is_sorted(starts) || (starts[length] - start) % length != 0) {
      node.Fail("ngram_counts does not divide the pool into n-grams");
      return kNoRegister;
    }
    const auto grams = absl::MakeSpan(pool).subspan(start, starts[length] - start);
    Registers terms;
    for (int64_t stride = 1; stride <= (length == 1 ? 1 : gap + 1); ++stride) {
      terms.push_back(CountGrams(node, tokens, grams, length, stride));
    }
    const bool is_wanted = length >= shortest && length <= longest;
    counts.push_back(node.Op(
        "where", {node.Boolean(is_wanted), node.Op("add_all", terms), node.FloatScalar(0)}));
  }
  return node.Op("concat", counts, {{"axis", -1}});
}

}  // namespace

void LowerTfIdfVectorizer(Lowering& node) {
  if (node.Find("pool_strings", kStrings)) return node.Fail("strings are not supported");
  const AttributeProto* pool = node.Require("pool_int64s", kInts);
  const AttributeProto* starts = node.Require("ngram_counts", kInts);
  const AttributeProto* places = node.Require("ngram_indexes", kInts);
  if (!pool || !starts || !places) return;
  if (places->ints.empty() || std::ranges::max(places->ints) >= kMaxElements) {
    return node.Fail("ngram_indexes needs a place in the output for each n-gram");
  }
  const Register tokens = node.Cast(node.Input(0), DType::kI64);
  Register counts =
      CountPool(node, node.Op("unsqueeze", {tokens, node.Scalar(-1)}), pool->ints, starts->ints);
  const std::string mode = node.Choice("mode", {"TF", "IDF", "TFIDF"});
  if (mode == "IDF") counts = node.Op("min", {counts, node.FloatScalar(1)});
  const AttributeProto* weights = node.Find("weights", kFloats);
  if (weights && mode != "TF") counts = node.Op("mul", {counts, node.FloatVector(weights->floats)});

  const Register rows = node.Op("shape", {tokens}, {{"end", -1}});
  const Register width = node.Vector({std::ranges::max(places->ints) + 1});
  const Register zeros = node.Op("full", {node.Op("concat", {rows, width}), node.FloatScalar(0)});
  const Register indices =
      node.Op("expand", {node.Vector(places->ints), node.Op("shape", {counts})});
  node.outputs() = {
      node.Op("scatter_elements", {zeros, indices, counts}, {{"axis", -1}, {"combine", "sum"}})};
}

}  // namespace shapevm::onnx
