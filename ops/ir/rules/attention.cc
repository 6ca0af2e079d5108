// Attention, spelled out as matmul, scale, mask, softmax and matmul, and rotary embeddings.

#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "ops/ir/rules/arithmetic.h"
#include "ops/ir/rules/layout.h"
#include "ops/ir/rules/topics.h"

namespace shapevm::rules {
namespace {

// Splits the last axis of [batch, length, heads * size].
Array SplitHeads(OpCall& call, const Array& x, absl::string_view heads_attribute) {
  const int64_t heads = call.Positive(heads_attribute);
  if (x.size(2) % heads != 0) {
    call.Fail("the last axis of shape ", ToString(x.shape()), " does not divide into ", heads,
              " heads");
  }
  return SplitAxis(x, 2, heads, x.size(2) / heads);
}

Array SequenceOperand(OpCall& call, absl::string_view name) {
  Array x = call.FloatOperand(name, 3);
  if (x.rank() > 4) call.Fail(name, ": expected rank 3 or 4, got shape ", ToString(x.shape()));
  return x;
}

// An operand as [batch, heads, length, size].
Array ByHead(OpCall& call, absl::string_view name, absl::string_view heads_attribute) {
  Array x = SequenceOperand(call, name);
  if (x.rank() != 3) return x;
  return Transpose(SplitHeads(call, x, heads_attribute), {0, 2, 1, 3});
}

Array AfterPast(OpCall& call, absl::string_view past, const Array& x) {
  return call.Has(past) ? Concat({call.Operand(past, 4), x}, 2) : x;
}

// Which keys each query may see, as far as their positions decide. `scores` is the shape
// [batch, heads, queries, keys].
std::optional<Array> VisibleByPosition(OpCall& call, const Shape& scores) {
  std::optional<Array> visible;
  const auto require = [&](const Array& condition) {
    visible = visible ? *visible & condition : condition;
  };
  const Array key = Iota(call, scores[3]);
  Array query = Unsqueeze(Iota(call, scores[2]), 1);
  if (call.Has("past_key")) query = query + call.Operand("past_key", 4).size(2);
  if (call.Has("key_lengths")) {
    const Array lengths = PlaceAt(BroadcastTo(call.IndexOperand("key_lengths"), {scores[0]}), 0, 4);
    require(key < lengths);
    query = query + (lengths - scores[2]);
  }
  const int64_t left = call.Int("left_window");
  const int64_t right = call.Int("right_window");
  if (call.Flag("causal")) require(key <= query);
  if (left >= 0) require(query - key <= left);
  if (right >= 0) require(key - query <= right);
  return visible;
}

// The mask, with any keys that it leaves out hidden.
Array FullMask(OpCall& call, int64_t keys, DType score_type) {
  Array mask = call.Operand("mask");
  const bool selects = mask.dtype() == DType::kBool;
  if (!selects) mask = Cast(mask, score_type);
  if (mask.rank() == 0 || mask.size(-1) >= keys) return mask;
  const Array hidden = Scalar(call, mask.dtype(), selects ? 0 : -kInfinity);
  return PadAxis(mask, mask.rank() - 1, 0, keys - mask.size(-1), hidden);
}

// Gives nothing if no mask applies. `scores` is [batch, key heads, group, queries, keys], and
// `by_query_head` is that shape with its two head axes merged.
std::optional<Array> Masked(OpCall& call, const Array& scores, const Shape& by_query_head) {
  const auto grouped = [&](const Array& mask) {
    return SplitAxis(BroadcastTo(mask, by_query_head), 1, scores.size(1), scores.size(2));
  };
  std::optional<Array> masked;
  if (call.Has("mask")) {
    const Array mask = grouped(FullMask(call, scores.size(-1), scores.dtype()));
    masked = mask.dtype() == DType::kBool ? Where(mask, scores, -kInfinity) : scores + mask;
  }
  if (const std::optional<Array> visible = VisibleByPosition(call, by_query_head)) {
    masked = Where(grouped(*visible), masked.value_or(scores), -kInfinity);
  }
  return masked;
}

// Softmax over the last axis. If `guarded`, a row that is all -inf gives zeros instead of NaN.
Array Probabilities(const Array& scores, bool guarded) {
  const Dims keys = {scores.rank() - 1};
  Array largest = Reduce(Combiner::kMax, scores, keys);
  if (guarded) largest = Where(Equal(largest, -kInfinity), 0, largest);
  const Array weights = Exp(scores - largest);
  Array total = Sum(weights, keys);
  if (guarded) total = Where(Equal(total, 0), 1, total);
  return weights * (1 / total);
}

void CheckAttention(OpCall& call, const Array& query, const Array& key, const Array& value) {
  CheckSameType(query, key);
  if (call.Has("past_key") != call.Has("past_value")) {
    call.Fail("past_key and past_value must be given together");
  }
  if (call.Has("past_key") && call.Has("key_lengths")) {
    call.Fail("key_lengths describes a whole cache, so it cannot go with past_key");
  }
  if (key.size(0) != query.size(0) || key.size(3) != query.size(3) || key.size(1) == 0 ||
      query.size(1) % key.size(1) != 0 || value.sizes(0, 3) != key.sizes(0, 3)) {
    call.Fail("as [batch, heads, length, size], query ", ToString(query.shape()), ", key ",
              ToString(key.shape()), " and value ", ToString(value.shape()), " do not agree");
  }
}

void AttentionRule(OpCall& call) {
  const Array query = ByHead(call, "query", "query_heads");
  const Array key = AfterPast(call, "past_key", ByHead(call, "key", "key_heads"));
  const Array value = AfterPast(call, "past_value", ByHead(call, "value", "key_heads"));
  CheckAttention(call, query, key, value);
  if (call.failed()) return;

  // The query heads that share a key head get an axis of their own, along which keys broadcast.
  const Array grouped = SplitAxis(query, 1, key.size(1), query.size(1) / key.size(1));
  const Shape by_query_head = Join({query.sizes(0, 3), {key.size(2)}});
  const bool in_f64 = call.HasAttribute("softmax_type") && call.Type("softmax_type") == DType::kF64;
  const double scale = call.HasAttribute("scale")
                           ? call.Float("scale")
                           : 1 / std::sqrt(std::max<int64_t>(key.size(3), 1));
  const double cap = call.Float("softcap");

  // Halves are widened first, because a product can overflow them before it is scaled.
  const Array product = Matmul(Widen(grouped), Widen(Unsqueeze(SwapLastAxes(key), 2)));
  const Array scaled = (in_f64 ? Cast(product, DType::kF64) : product) * scale;
  const Array capped = cap > 0 ? Tanh(scaled / cap) * cap : scaled;
  const std::optional<Array> masked = Masked(call, capped, by_query_head);
  const Array probabilities = Probabilities(masked.value_or(capped), masked.has_value());
  const Array values = Widen(Unsqueeze(value, 2));
  const Array mixed = Matmul(Cast(probabilities, values.dtype()), values);

  Array y = Cast(Reshape(mixed, Join({query.sizes(0, 3), {value.size(3)}})), query.dtype());
  if (call.Operand("query").rank() == 3) {
    y = Reshape(Transpose(y, {0, 2, 1, 3}), {y.size(0), y.size(2), y.size(1) * y.size(3)});
  }
  call.Return(y);
  call.Return(key);
  call.Return(value);

  const std::string& stage = call.String("scores");
  Array scores = scaled;
  if (stage == "capped") scores = capped;
  if (stage == "masked") scores = masked.value_or(capped);
  if (stage == "softmax") scores = probabilities;
  call.Return(Reshape(Cast(scores, query.dtype()), by_query_head));
}

void RotaryEmbeddingRule(OpCall& call) {
  const Array given = SequenceOperand(call, "x");
  const Array x = given.rank() == 3 ? SplitHeads(call, given, "heads") : given;
  const int head_axis = given.rank() == 3 ? 2 : 1;
  const int64_t rotated = call.Int("rotary_size") == 0 ? x.size(3) : call.Int("rotary_size");
  if (rotated < 0 || rotated > x.size(3) || rotated % 2 != 0) {
    call.Fail("cannot rotate ", rotated, " of a head's ", x.size(3), " elements in pairs");
  }
  if (call.failed()) return;

  const int64_t pairs = rotated / 2;
  const auto angles = [&](absl::string_view name) {
    Array table = call.FloatOperand(name, 1);
    CheckSameType(x, table);
    if (table.size(-1) != pairs) {
      call.Fail(name, ": expected a last axis of ", pairs, ", got shape ", ToString(table.shape()));
    }
    if (call.Has("positions")) table = Take(table, call.IndexOperand("positions"), 0);
    const Array by_token = BroadcastTo(table, {x.size(0), x.size(3 - head_axis), pairs});
    return Widen(Unsqueeze(by_token, head_axis));
  };
  const Array cos = angles("cos");
  const Array sin = angles("sin");

  const Array front = Slice(x, 3, 0, rotated);
  const int pair_axis = call.Flag("interleaved") ? 4 : 3;
  const Array paired =
      pair_axis == 4 ? SplitAxis(front, 3, pairs, 2) : SplitAxis(front, 3, 2, pairs);
  const Array real = Widen(Select(paired, pair_axis, 0));
  const Array imaginary = Widen(Select(paired, pair_axis, 1));
  const Array turned = Concat({Unsqueeze(real * cos - imaginary * sin, pair_axis),
                               Unsqueeze(real * sin + imaginary * cos, pair_axis)},
                              pair_axis);
  const Array rest = Slice(x, 3, rotated, x.size(3) - rotated);
  const Array y = Concat({Reshape(Cast(turned, x.dtype()), front.shape()), rest}, 3);
  call.Return(Reshape(y, given.shape()));
}

}  // namespace

std::vector<Op> AttentionOps() {
  // clang-format off
  return {
      {"attention", "query, key, value, mask?, past_key?, past_value?, key_lengths?",
       "y, present_key?, present_value?, scores?",
       {Int("causal", 0), Int("query_heads", 0), Int("key_heads", 0),
        Optional("scale", AttributeKind::kFloat), Float("softcap", 0), Int("left_window", -1),
        Int("right_window", -1), Optional("softmax_type", AttributeKind::kType),
        Choice("scores", {"scaled", "capped", "masked", "softmax"})},
       Family::kAttention,
       "softmax(scale * query @ key^T + mask) @ value, on [batch, heads, length, size], or on "
       "[batch, length, heads * size] with both head counts. The scale defaults to 1 / sqrt(size), "
       "a bool mask hides what is false, and a fully masked row gives zeros. Softmax runs in at "
       "least f32.", AttentionRule},
      {"rotary_embedding", "x, cos, sin, positions?", "y",
       {Int("interleaved", 0), Int("heads", 0), Int("rotary_size", 0)}, Family::kMap,
       "Rotates pairs among the first `rotary_size` elements of each head, by default all. The "
       "tables are [batch, length, pairs], or [position, pairs] with `positions`.",
       RotaryEmbeddingRule},
  };
  // clang-format on
}

}  // namespace shapevm::rules
