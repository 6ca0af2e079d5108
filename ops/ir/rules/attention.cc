#include "ops/ir/rules/attention.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "ops/ir/rules/arithmetic.h"
#include "ops/ir/rules/composite.h"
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

Array AfterPast(OpCall& call, absl::string_view past, const Array& x) {
  return call.Has(past) ? Concat({call.Operand(past, 4), x}, 2) : x;
}

// The conditions on positions that a key must meet to be seen. `scores` is the shape
// [batch, heads, queries, keys].
std::vector<Array> VisibleByPosition(const primitive::Attention& attention,
                                     absl::Span<const Array> operands, const Shape& scores) {
  Builder& builder = operands[0].builder();
  const Array key = Iota(builder, scores[3]);
  Array query = Unsqueeze(Iota(builder, scores[2]), 1);
  if (attention.past != 0) query = query + attention.past;
  if (attention.has_lengths) query = query + (operands.back() - scores[2]);

  // A GPU skips the keys that the last condition hides.
  std::vector<Array> conditions;
  if (attention.left_window >= 0) conditions.push_back(query - key <= attention.left_window);
  if (attention.right_window >= 0) conditions.push_back(key - query <= attention.right_window);
  if (attention.causal) {
    conditions.push_back(key <= query);
  } else if (attention.has_lengths) {
    conditions.push_back(key < operands.back());
  }
  return conditions;
}

// [batch, heads, queries, keys].
Shape ScoresShape(const Array& query, const Array& key) {
  return Join({query.sizes(0, 3), {key.size(2)}});
}

// The mask, with any keys that it leaves out hidden.
Array FullMask(Array mask, Size keys, DType score_type) {
  const bool selects = mask.dtype() == DType::kBool;
  if (!selects) mask = Cast(mask, score_type);
  if (mask.rank() == 0 || mask.size(-1) >= keys) return mask;
  const Array hidden = Scalar(mask.builder(), mask.dtype(), selects ? 0 : -kInfinity);
  return PadAxis(mask, mask.rank() - 1, 0, keys - mask.size(-1), hidden);
}

Array ScoresAt(absl::string_view stage, const AttentionSteps& steps) {
  const Array product = steps.Product();
  if (stage == "scaled") return steps.Scaled(product);
  if (stage == "capped") return steps.Capped(product);
  return stage == "masked" ? steps.Masked(product) : steps.Probabilities(product);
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

  primitive::Attention attention = ParseAttention(call, query);
  attention.causal = call.Flag("causal");
  attention.right_window = call.Int("right_window");
  if (call.Has("past_key")) attention.past = call.Operand("past_key", 4).size(2);
  AttentionExtras extras;
  if (call.Has("mask")) extras.mask = call.Operand("mask");
  if (call.Has("key_lengths")) extras.lengths = PerBatchEntry(call, "key_lengths", query.size(0));
  const auto [y, node, operands] = Attend(call, attention, query, key, value, extras);
  call.Return(y);
  call.Return(key);
  call.Return(value);
  if (call.result_count() < 4) return;
  const Array scores = ScoresAt(call.String("scores"), {node, operands});
  call.Return(Reshape(Cast(scores, query.dtype()), ScoresShape(query, key)));
}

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
  const int64_t rotated = call.Flag("rotary_size") ? call.Int("rotary_size") : int64_t{x.size(3)};
  call.Return(
      Reshape(Rotate(call, x, given.rank() == 3 ? 2 : 1, rotated, positions), given.shape()));
}

}  // namespace

Array ByHead(OpCall& call, absl::string_view name, absl::string_view heads_attribute) {
  Array x = SequenceOperand(call, name);
  if (x.rank() != 3) return x;
  return Transpose(SplitHeads(call, x, call.Positive(heads_attribute)), {0, 2, 1, 3});
}

Array PerBatchEntry(OpCall& call, absl::string_view name, Size batch) {
  return PlaceAt(BroadcastTo(call.IndexOperand(name), {batch}), 0, 4);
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

primitive::Attention ParseAttention(OpCall& call, const Array& query) {
  const bool in_f64 = call.HasAttribute("softmax_type") && call.Type("softmax_type") == DType::kF64;
  return {.score_type = in_f64 ? DType::kF64 : ComputeType(query.dtype()),
          .scale = call.HasAttribute("scale") ? call.Float("scale")
                                              : 1 / std::sqrt(std::max<int64_t>(query.size(3), 1)),
          .softcap = call.Float("softcap") > 0 ? call.Float("softcap") : 0,
          .left_window = call.Int("left_window")};
}

Attended Attend(OpCall& call, primitive::Attention attention, const Array& query, const Array& key,
                const Array& value, const AttentionExtras& extras) {
  std::vector<Array> operands = {query, key, value};
  const auto& [mask, sinks, lengths] = extras;
  attention.has_mask = mask.has_value();
  attention.has_sinks = sinks.has_value();
  attention.has_lengths = lengths.has_value();
  if (mask) {
    operands.push_back(
        BroadcastTo(FullMask(*mask, key.size(2), attention.score_type), ScoresShape(query, key)));
  }
  if (sinks) operands.push_back(BroadcastTo(*sinks, {query.size(1)}));
  if (lengths) operands.push_back(*lengths);

  // A region that held a NaN would not equal itself.
  const Node node{attention, query.dtype(), Join({query.sizes(0, 3), {value.size(3)}})};
  Array y = std::isnan(attention.scale) ? Decompose(node, operands) : Compose(node, operands);
  if (call.Operand("query").rank() == 3) {
    y = Reshape(Transpose(y, {0, 2, 1, 3}), {y.size(0), y.size(2), y.size(1) * y.size(3)});
  }
  return {y, node, operands};
}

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

Array AttentionSteps::Queries() const {
  const int64_t key_heads = operands_[1].size(1);
  return SplitAxis(operands_[0], 1, key_heads, operands_[0].size(1) / key_heads);
}

Array AttentionSteps::Keys() const { return Unsqueeze(SwapLastAxes(operands_[1]), 2); }

Array AttentionSteps::Values() const { return Unsqueeze(operands_[2], 2); }

Array AttentionSteps::Sinks() const {
  const Array sinks = Cast(operands_[attention_.has_mask ? 4 : 3], attention_.score_type);
  const Shape rows = Join({Queries().sizes(0, 4), {1}});
  return BroadcastTo(Reshape(sinks, {rows[1], rows[2], 1, 1}), rows);
}

// Halves are widened first, because a product can overflow them before it is scaled.
Array AttentionSteps::Product() const { return Matmul(Widen(Queries()), Widen(Keys())); }

Array AttentionSteps::Scaled(const Array& product) const {
  return Cast(product, attention_.score_type) * attention_.scale;
}

Array AttentionSteps::Capped(const Array& product) const {
  const double cap = attention_.softcap;
  return cap > 0 ? Tanh(Scaled(product) / cap) * cap : Scaled(product);
}

Array AttentionSteps::Masked(const Array& product) const {
  const Shape by_query_head = ScoresShape(operands_[0], operands_[1]);
  const auto grouped = [&](const Array& mask) {
    return SplitAxis(BroadcastTo(mask, by_query_head), 1, product.size(1), product.size(2));
  };
  Array scores = Capped(product);
  if (attention_.has_mask) {
    const Array mask = grouped(operands_[3]);
    scores = mask.dtype() == DType::kBool ? Where(mask, scores, -kInfinity) : scores + mask;
  }
  for (const Array& visible : VisibleByPosition(attention_, operands_, by_query_head))
    scores = Where(grouped(visible), scores, -kInfinity);
  return scores;
}

// With masking, a row that is all -inf gives zeros instead of NaN.
Array AttentionSteps::Probabilities(const Array& product) const {
  const Array scores = Masked(product);
  const Dims keys = {scores.rank() - 1};
  Array largest = Reduce(Combiner::kMax, scores, keys);
  if (attention_.has_sinks) largest = Max(largest, Sinks());
  if (attention_.HasMasking()) largest = Where(Equal(largest, -kInfinity), 0, largest);
  const Array weights = Exp(scores - largest);
  Array total = Sum(weights, keys);
  if (attention_.has_sinks) total = total + Exp(Sinks() - largest);
  if (attention_.HasMasking()) total = Where(Equal(total, 0), 1, total);
  return weights * (1 / total);
}

Array AttentionSteps::Result(const Array& mixed) const {
  return Cast(Reshape(mixed, node_.shape), node_.dtype);
}

Array AttentionSteps::Run() const {
  const Array probabilities = Probabilities(Product());
  const Array values = Widen(Values());
  return Result(Matmul(Cast(probabilities, values.dtype()), values));
}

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
      CachedAttentionOp(),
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
