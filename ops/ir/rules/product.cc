// Matrix products, and einsum as a chain of them.

#include <algorithm>
#include <string>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "ops/ir/rules/arithmetic.h"
#include "ops/ir/rules/layout.h"
#include "ops/ir/rules/topics.h"

namespace shapevm::rules {
namespace {

// Matmul that also takes a vector as a row on the left, or as a column on the right.
Array Multiply(const Array& a, const Array& b) {
  const Array y = Matmul(a.rank() == 1 ? Unsqueeze(a, 0) : a, b.rank() == 1 ? Unsqueeze(b, 1) : b);
  Dims added;
  if (a.rank() == 1) added.push_back(y.rank() - 2);
  if (b.rank() == 1) added.push_back(y.rank() - 1);
  return Squeeze(y, added);
}

void MatmulRule(OpCall& call) { call.Return(Multiply(call.Operand("a", 1), call.Operand("b", 1))); }

void GemmRule(OpCall& call) {
  const auto factor = [&](absl::string_view name, absl::string_view transpose) {
    const Array x = call.Operand(name, 1);
    return call.Flag(transpose) && x.rank() > 1 ? SwapLastAxes(x) : x;
  };
  const Array a = factor("a", "transpose_a");
  const Array product = Multiply(a, factor("b", "transpose_b"));
  const double alpha = call.Float("alpha");
  const double beta = call.Float("beta");
  const auto scaled = [&](const Array& x, double scale) {
    if (alpha == 1 && beta == 1) return x;
    return scale == 1 ? AsFloat(x) : AsFloat(x) * scale;
  };
  Array y = scaled(product, alpha);
  if (call.Has("c") && beta != 0) {
    const Array c = call.Operand("c");
    CheckSameType(product, c);
    y = y + BroadcastTo(scaled(c, beta), y.shape());
  }
  call.Return(Cast(y, product.dtype()));
}

// An einsum's labels are its letters, and -1, -2, ... for the axes under "...", from the right.
struct Equation {
  std::vector<Dims> operands;
  Dims result;
};

// `term` has "." for an ellipsis, which stands for `hidden` axes.
Dims ParseLabels(absl::string_view term, int64_t hidden) {
  Dims labels;
  for (const char symbol : term) {
    labels = Join({labels, symbol == '.' ? Sequence(-hidden, 0) : Dims{symbol}});
  }
  return labels;
}

bool IsTerm(absl::string_view term) {
  return term.size() <= kMaxRank + 1 && absl::c_count(term, '.') <= 1 &&
         absl::c_all_of(term, [](char c) { return c == '.' || absl::ascii_isalpha(c); });
}

// Without "->", the result has the hidden axes, then the letters that appear once, in order.
Dims ImpliedResult(const std::vector<Dims>& operands, int64_t hidden) {
  Dims labels = Sequence(-hidden, 0);
  for (int64_t letter = 'A'; letter <= 'z'; ++letter) {
    int64_t uses = 0;
    for (const Dims& operand : operands) uses += absl::c_count(operand, letter);
    if (uses == 1) labels.push_back(letter);
  }
  return labels;
}

absl::StatusOr<Equation> ParseEquation(absl::string_view text, absl::Span<const Array> operands) {
  const std::string compact = absl::StrReplaceAll(text, {{" ", ""}, {"...", "."}, {".", "?"}});
  const std::vector<absl::string_view> sides = absl::StrSplit(compact, absl::MaxSplits("->", 1));
  const std::vector<absl::string_view> terms = absl::StrSplit(sides[0], ',');
  if (!absl::c_all_of(terms, IsTerm) || (sides.size() == 2 && !IsTerm(sides[1]))) {
    return Invalid("expected letters with at most one \"...\" in each term");
  }
  if (terms.size() != operands.size()) {
    return Invalid("it has ", terms.size(), " terms for ", operands.size(), " operands");
  }

  Equation equation;
  int64_t most_hidden = 0;
  for (size_t i = 0; i < terms.size(); ++i) {
    const int64_t hidden = std::max<int64_t>(operands[i].rank() + 1 - std::ssize(terms[i]), 0);
    equation.operands.push_back(ParseLabels(terms[i], hidden));
    if (equation.operands[i].size() != operands[i].rank()) {
      return Invalid("term ", i, " does not suit shape ", ToString(operands[i].shape()));
    }
    if (absl::c_linear_search(terms[i], '.')) most_hidden = std::max(most_hidden, hidden);
  }
  equation.result = sides.size() == 2 ? ParseLabels(sides[1], most_hidden)
                                      : ImpliedResult(equation.operands, most_hidden);
  for (const int64_t label : equation.result) {
    const auto has_label = [&](const Dims& term) { return absl::c_linear_search(term, label); };
    if (absl::c_count(equation.result, label) > 1 ||
        absl::c_none_of(equation.operands, has_label)) {
      return Invalid("each letter of the result must be there once, and in an operand too");
    }
  }
  return equation;
}

int64_t PositionOf(const Dims& labels, int64_t label) {
  return absl::c_find(labels, label) - labels.begin();
}

// x with one axis for each of `all` labels, of size 1 where it lacks one.
Array Align(const Array& x, const Dims& labels, const Dims& all) {
  Shape shape(all.size(), 1);
  primitive::Restride view{Dims(x.rank()), Dims(all.size(), -1), Dims(all.size())};
  bool has_diagonal = false;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int64_t place = PositionOf(all, labels[axis]);
    if (view.axes[place] >= 0) {
      has_diagonal = true;
      if (shape[place] != x.size(axis)) {
        x.builder().Fail("a repeated letter has different sizes in shape ", ToString(x.shape()));
      }
    }
    shape[place] = x.size(axis);
    view.axes[place] = axis;
    view.steps[place] = 1;
  }
  if (!has_diagonal) return Restride(x, view, shape);
  std::vector<Array> indices;
  for (const int64_t label : labels) {
    indices.push_back(Coordinate(x.builder(), shape, PositionOf(all, label)));
  }
  return Gather(x, indices, shape);
}

// Multiplies two aligned operands, and sums over the axes where `needed` is 0.
Array Contract(Array a, Array b, const Dims& needed) {
  Dims batch;
  Dims rows;
  Dims inner;
  Dims columns;
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a.size(axis) != 1 && b.size(axis) != 1) {
      (needed[axis] != 0 ? batch : inner).push_back(axis);
      continue;
    }
    if (needed[axis] == 0 && a.size(axis) != 1) a = Sum(a, {axis});
    if (needed[axis] == 0 && b.size(axis) != 1) b = Sum(b, {axis});
    (b.size(axis) == 1 ? rows : columns).push_back(axis);
  }
  if (inner.empty()) return a * b;

  const Shape batch_shape = Pick(a.shape(), batch);
  const auto matrices = [&](const Array& x, const Dims& down, const Dims& across,
                            const Dims& ones) {
    const Shape matrix = {ElementCount(Pick(x.shape(), down)),
                          ElementCount(Pick(x.shape(), across))};
    return Reshape(Transpose(x, Join({batch, down, across, ones})), Join({batch_shape, matrix}));
  };
  const Array product =
      Matmul(matrices(a, rows, inner, columns), matrices(b, inner, columns, rows));

  const Dims order = Join({batch, rows, columns, inner});
  const Shape shape =
      Join({batch_shape, Pick(a.shape(), rows), Pick(b.shape(), columns), Shape(inner.size(), 1)});
  return Align(Reshape(product, shape), order, Sequence(0, a.rank()));
}

void EinsumRule(OpCall& call) {
  std::vector<Array> operands = call.AllOperands();
  const std::string& text = call.String("equation");
  const absl::StatusOr<Equation> equation = ParseEquation(text, operands);
  if (!equation.ok()) {
    return call.Fail("equation \"", absl::CHexEscape(text), "\": ", equation.status().message());
  }

  // The result's labels come first, so that it needs no transpose.
  Dims all = equation->result;
  for (const Dims& labels : equation->operands) {
    for (const int64_t label : labels) {
      if (!absl::c_linear_search(all, label)) all.push_back(label);
    }
  }

  // For each axis, the result and the operands that vary along it and are not multiplied in yet.
  const int64_t kept = std::ssize(equation->result);
  Dims needed = Join({Dims(kept, 1), Dims(all.size() - kept, 0)});
  const auto count_uses = [&](const Array& operand, int change) {
    for (int axis = 0; axis < operand.rank(); ++axis) {
      if (operand.size(axis) != 1) needed[axis] += change;
    }
  };
  Shape sizes;
  for (size_t i = 0; i < operands.size(); ++i) {
    operands[i] = Align(operands[i], equation->operands[i], all);
    sizes = BroadcastShapes(call, sizes, operands[i].shape());
    if (i > 0) count_uses(operands[i], 1);
  }
  if (call.failed()) return;

  Array y = operands[0];
  for (size_t i = 1; i < operands.size(); ++i) {
    count_uses(operands[i], -1);
    y = Contract(y, operands[i], needed);
  }
  Dims summed;
  for (int64_t axis = kept; axis < y.rank(); ++axis) {
    if (y.size(axis) != 1) summed.push_back(axis);
  }
  if (!summed.empty()) y = Sum(y, summed);
  call.Return(Reshape(y, y.sizes(0, kept)));
}

}  // namespace

std::vector<Op> ProductOps() {
  // clang-format off
  return {
      {"matmul", "a, b", "y", {}, Family::kMatmul, "a @ b, by NumPy's rules.", MatmulRule},
      {"gemm", "a, b, c?", "y",
       {Float("alpha", 1), Float("beta", 1), Int("transpose_a", 0), Int("transpose_b", 0)},
       Family::kMatmul, "alpha * a @ b + beta * c. With beta=0, c is ignored.", GemmRule},
      {"einsum", "operands...", "y", {Required("equation", AttributeKind::kString)},
       Family::kMatmul, "NumPy's `einsum`, multiplied from left to right.", EinsumRule},
  };
  // clang-format on
}

}  // namespace shapevm::rules
