// Attention, spelled out as matmul, scale, mask, softmax and matmul, with its caches and rotations.

#include <algorithm>
#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "ops/ir/rules/arithmetic.h"
#include "ops/ir/rules/layout.h"
#include "ops/ir/rules/topics.h"

namespace shapevm::rules {
namespace {

// Splits the last axis of [batch, length, heads * size].
Array SplitHeads(OpCall& call, const Array& x, int64_t heads) {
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
  return Transpose(SplitHeads(call, x, call.Positive(heads_attribute)), {0, 2, 1, 3});
}

Array AfterPast(OpCall& call, absl::string_view past, const Array& x) {
  return call.Has(past) ? Concat({call.Operand(past, 4), x}, 2) : x;
}

// Where the queries lie among the keys, and how far from there they see.
struct Sight {
  int64_t past = 0;              // The first query's position.
  std::optional<Array> lengths;  // Or each batch entry's count of keys; its queries are the last.
  bool causal = false;
  int64_t left = -1;  // Negative for no limit, as is the next.
  int64_t right = -1;
};

Array PerBatchEntry(OpCall& call, absl::string_view name, int64_t batch) {
  return PlaceAt(BroadcastTo(call.IndexOperand(name), {batch}), 0, 4);
}

// Which keys each query may see, as far as their positions decide. `scores` is the shape
// [batch, heads, queries, keys].
std::optional<Array> VisibleByPosition(Builder& builder, const Sight& sight, const Shape& scores) {
  std::optional<Array> visible;
  const auto require = [&](const Array& condition) {
    visible = visible ? *visible & condition : condition;
  };
  const Array key = Iota(builder, scores[3]);
  Array query = Unsqueeze(Iota(builder, scores[2]), 1);
  if (sight.past != 0) query = query + sight.past;
  if (sight.lengths) {
    if (!sight.causal) require(key < *sight.lengths);
    query = query + (*sight.lengths - scores[2]);
  }
  if (sight.causal) require(key <= query);
  if (sight.left >= 0) require(query - key <= sight.left);
  if (sight.right >= 0) require(key - query <= sight.right);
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
std::optional<Array> Masked(OpCall& call, const Sight& sight, const Array& scores,
                            const Shape& by_query_head) {
  const auto grouped = [&](const Array& mask) {
    return SplitAxis(BroadcastTo(mask, by_query_head), 1, scores.size(1), scores.size(2));
  };
  std::optional<Array> masked;
  if (call.Has("mask")) {
    const Array mask = grouped(FullMask(call, scores.size(-1), scores.dtype()));
    masked = mask.dtype() == DType::kBool ? Where(mask, scores, -kInfinity) : scores + mask;
  }
  if (const std::optional<Array> visible = VisibleByPosition(call, sight, by_query_head)) {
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
  if (key.size(0) != query.size(0) || key.size(3) != query.size(3) || key.size(1) == 0 ||
      query.size(1) % key.size(1) != 0 || value.sizes(0, 3) != key.sizes(0, 3)) {
    call.Fail("as [batch, heads, length, size], query ", ToString(query.shape()), ", key ",
              ToString(key.shape()), " and value ", ToString(value.shape()), " do not agree");
  }
}

struct Attended {
  Array y;  // In the form of the operand `query`.

  // The scores at each stage, by key head.
  Array scaled;
  Array capped;
  Array masked;
  Array probabilities;
};

// Takes [batch, heads, length, size], after CheckAttention.
Attended Attend(OpCall& call, const Array& query, const Array& key, const Array& value,
                const Sight& sight) {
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
  const std::optional<Array> masked = Masked(call, sight, capped, by_query_head);
  const Array probabilities = Probabilities(masked.value_or(capped), masked.has_value());
  const Array values = Widen(Unsqueeze(value, 2));
  const Array mixed = Matmul(Cast(probabilities, values.dtype()), values);

  Array y = Cast(Reshape(mixed, Join({query.sizes(0, 3), {value.size(3)}})), query.dtype());
  if (call.Operand("query").rank() == 3) {
    y = Reshape(Transpose(y, {0, 2, 1, 3}), {y.size(0), y.size(2), y.size(1) * y.size(3)});
  }
  return {y, scaled, capped, masked.value_or(capped), probabilities};
}

void AttentionRule(OpCall& call) {
  const Array query = ByHead(call, "query", "query_heads");
  const Array key = AfterPast(call, "past_key", ByHead(call, "key", "key_heads"));
  const Array value = AfterPast(call, "past_value", ByHead(call, "value", "key_heads"));
  if (call.Has("past_key") && call.Has("key_lengths")) {
    call.Fail("key_lengths describes a whole cache, so it cannot go with past_key");
  }
  CheckAttention(call, query, key, value);
  if (call.failed()) return;

  Sight sight{.causal = call.Flag("causal"),
              .left = call.Int("left_window"),
              .right = call.Int("right_window")};
  if (call.Has("past_key")) sight.past = call.Operand("past_key", 4).size(2);
  if (call.Has("key_lengths")) sight.lengths = PerBatchEntry(call, "key_lengths", query.size(0));
  const Attended attended = Attend(call, query, key, value, sight);
  call.Return(attended.y);
  call.Return(key);
  call.Return(value);

  const std::string& stage = call.String("scores");
  Array scores = attended.scaled;
  if (stage == "capped") scores = attended.capped;
  if (stage == "masked") scores = attended.masked;
  if (stage == "softmax") scores = attended.probabilities;
  call.Return(Reshape(Cast(scores, query.dtype()), Join({query.sizes(0, 3), {key.size(2)}})));
}

// Rotates the first `rotated` elements of each head by the operands `cos` and `sin`. x is
// [batch, heads, length, size], or has its two middle axes swapped if `head_axis` is 2.
Array Rotate(OpCall& call, const Array& x, int head_axis, int64_t rotated,
             const std::optional<Array>& positions) {
  if (rotated < 0 || rotated > x.size(3) || rotated % 2 != 0) {
    call.Fail("cannot rotate ", rotated, " of a head's ", x.size(3), " elements in pairs");
  }
  if (call.failed()) return x;

  const int64_t pairs = rotated / 2;
  const auto angles = [&](absl::string_view name) {
    Array table = call.FloatOperand(name, 1);
    CheckSameType(x, table);
    if (table.size(-1) != pairs) {
      call.Fail(name, ": expected a last axis of ", pairs, ", got shape ", ToString(table.shape()));
    }
    if (positions) table = Take(table, *positions, 0);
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
  return Concat({Reshape(Cast(turned, x.dtype()), front.shape()), rest}, 3);
}

int64_t SizeOfTables(OpCall& call) { return 2 * call.Operand("cos", 1).size(-1); }

void RotaryEmbeddingRule(OpCall& call) {
  const Array given = SequenceOperand(call, "x");
  Array x = given;
  if (given.rank() == 3) {
    const bool is_implied = !call.Flag("heads") && !call.Flag("rotary_size");
    const int64_t implied = given.size(2) / std::max<int64_t>(SizeOfTables(call), 1);
    x = SplitHeads(call, given,
                   is_implied ? std::max<int64_t>(implied, 1) : call.Positive("heads"));
  }
  std::optional<Array> positions;
  if (call.Has("positions")) positions = call.IndexOperand("positions");
  const int64_t rotated = call.Flag("rotary_size") ? call.Int("rotary_size") : x.size(3);
  call.Return(
      Reshape(Rotate(call, x, given.rank() == 3 ? 2 : 1, rotated, positions), given.shape()));
}

// The cache `name`, grown to hold at least `total` positions, with the update at `positions`, which
// are [batch, 1, length, 1].
Array Cached(OpCall& call, absl::string_view name, const Array& update, const Array& positions,
             int64_t total) {
  const Array past = call.Has(name) ? call.Operand(name, 4) : Slice(update, 2, 0, 0);
  if (past.rank() != 4 || Without(past.shape(), {2}) != Without(update.shape(), {2})) {
    call.Fail(name, ": shape ", ToString(past.shape()), " does not suit the new ",
              ToString(update.shape()), ", as [batch, heads, length, size]");
  }
  CheckSameType(past, update);
  if (call.failed() || (past.size(2) <= total && update.size(2) == total)) return update;

  const int64_t missing = std::max<int64_t>(total - past.size(2), 0);
  std::vector<Array> indices = Coordinates(call, update.shape(), 4);
  indices[2] = positions;
  return Scatter({Combiner::kReplace, /*unique=*/true},
                 PadAxis(past, 2, 0, missing, Scalar(call, past.dtype(), 0)), indices, update);
}

void CachedAttentionRule(OpCall& call) {
  const bool total_is_known = call.Operand("total").known();
  const int64_t total = call.ReadInt("total");
  Array query = ByHead(call, "query", "query_heads");
  Array key = ByHead(call, "key", "key_heads");
  const Array value = ByHead(call, "value", "key_heads");
  CheckAttention(call, query, key, value);
  const int64_t batch = query.size(0);
  const int64_t length = query.size(2);
  const int64_t room = call.Has("past_key") ? call.Operand("past_key", 4).size(2) : 0;
  if (key.size(2) != length)
    call.Fail("there are ", length, " queries, but ", key.size(2), " keys");
  if (total < length || total > room + length) {
    call.Fail("total: expected from ", length, " to ", room + length, " for ", length,
              " new positions and a cache of ", room, ", got ", total);
  }
  if (call.failed()) return;

  // A total that comes from data stays out of the shapes, so that all steps share one plan.
  const int64_t seen = total_is_known ? total : std::max(room, total);
  const Array lengths = PerBatchEntry(call, "lengths", batch);
  const Array last = CheckedPositions(lengths - 1, seen);

  // A first prompt starts at 0 however it is padded, and positions that are constants let a kernel
  // skip what is hidden.
  Sight sight{.causal = true, .left = call.Int("left_window")};
  Array positions = PlaceAt(Iota(call, length), 2, 4);
  if (total > length) {
    sight.lengths = Max(lengths, length);
    positions = positions + Max(last - (length - 1), 0);
  }
  if (call.Has("cos")) {
    const Array rows =
        call.Has("positions") ? call.IndexOperand("positions") : Squeeze(positions, {1, 3});
    query = Rotate(call, query, 1, SizeOfTables(call), rows);
    key = Rotate(call, key, 1, SizeOfTables(call), rows);
  }
  const Array keys = Cached(call, "past_key", key, positions, total);
  const Array values = Cached(call, "past_value", value, positions, total);
  CheckAttention(call, query, keys, values);
  if (call.failed()) return;

  Array y = Attend(call, query, Slice(keys, 2, 0, seen), Slice(values, 2, 0, seen), sight).y;
  // Nothing else in a first prompt reads the lengths, and what is not read is not checked.
  if (total == length) {
    y = Where(PlaceAt(Reshape(Equal(last, lengths - 1), {batch}), 0, y.rank()), y, 0);
  }
  call.Return(y);
  call.Return(keys);
  call.Return(values);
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
      {"cached_attention",
       "query, key, value, lengths, total, past_key?, past_value?, cos?, sin?, positions?, mask?",
       "y, present_key?, present_value?",
       {Int("query_heads", 0), Int("key_heads", 0), Optional("scale", AttributeKind::kFloat),
        Float("softcap", 0), Int("left_window", -1), Int("interleaved", 0)}, Family::kAttention,
       "Causal `attention` that first writes key and value into the caches, to end at each batch "
       "entry's `lengths`. A cache grows if it is shorter than `total`, which the host reads. A "
       "length below 1 or past the cache fails as an index out of range. One below the number of new "
       "positions is a first prompt's, padded on the right. With `cos` and `sin`, query and key get "
       "a `rotary_embedding`.",
       CachedAttentionRule},
      {"rotary_embedding", "x, cos, sin, positions?", "y",
       {Int("interleaved", 0), Int("heads", 0), Int("rotary_size", 0)}, Family::kMap,
       "Rotates pairs among the first `rotary_size` elements of each head, by default all. The "
       "tables are [batch, length, pairs], or [position, pairs] with `positions`. Without "
       "`heads`, a head is as large as they are.",
       RotaryEmbeddingRule},
  };
  // clang-format on
}

}  // namespace shapevm::rules
