#include "ops/ir/rules/cell.h"

#include "ops/ir/rules/activation.h"
#include "ops/ir/rules/arithmetic.h"
#include "ops/ir/rules/composite.h"
#include "ops/ir/rules/layout.h"

namespace shapevm::rules {
namespace {

class CellStep {
 public:
  CellStep(const Cell& cell, const Array& input)
      : cell_(cell), input_(input), hidden_(cell.weights.size(2)) {}

  Cell::State Rnn(const Array& hidden) const {
    return {Activate(0, Clip(Recur(hidden, 0, 1) + input_))};
  }

  Cell::State Gru(const Array& hidden) const {
    const Array product = Recur(hidden, 0, cell_.resets_product ? 3 : 2);
    const auto biased = [&](const Array& share, int gate) {
      return share + Gate(cell_.bias.value(), gate);
    };
    const auto open = [&](size_t activation, int gate, const Array& recurrent) {
      return Activate(activation, Clip(Gate(input_, gate) + recurrent));
    };
    const Array update = open(0, 0, biased(Gate(product, 0), 0));
    const Array reset = open(0, 1, biased(Gate(product, 1), 1));
    const Array candidate = open(1, 2,
                                 cell_.resets_product ? reset * biased(Gate(product, 2), 2)
                                                      : biased(Recur(reset * hidden, 2, 1), 2));
    return {(1 - update) * candidate + update * hidden};
  }

  Cell::State Lstm(const Array& hidden, const Array& earlier) const {
    const std::vector<Array> products = RecurByGate(hidden, 4);
    const auto sum_of = [&](int gate) { return products[gate] + Gate(input_, gate); };
    const auto open = [&](int gate, const Array& memory) {
      Array sum = sum_of(gate);
      if (cell_.peepholes) sum = sum + Unsqueeze(Widen(Gate(*cell_.peepholes, gate)), 1) * memory;
      return Activate(0, Clip(sum));
    };
    const Array admit = open(0, earlier);
    const Array keep = cell_.couples_gates ? 1 - admit : open(2, earlier);
    const Array memory = keep * earlier + admit * Activate(1, Clip(sum_of(3)));
    return {open(1, memory) * Activate(2, memory), memory};
  }

 private:
  // One gate's share of the last axis.
  Array Gate(const Array& all, int64_t gate) const {
    return Slice(all, all.rank() - 1, gate * hidden_, hidden_);
  }

  // The product of a state with the recurrent weights of some gates.
  Array Recur(const Array& state, int64_t first_gate, int64_t gates) const {
    const Array weights = Slice(cell_.weights, 1, first_gate * hidden_, gates * hidden_);
    return Widen(Matmul(Cast(state, weights.dtype()), SwapLastAxes(weights)));
  }

  // Those of all the gates, from one product in which each unit's gates lie side by side.
  std::vector<Array> RecurByGate(const Array& state, int64_t count) const {
    const Array by_unit = Transpose(SplitAxis(cell_.weights, 1, count, hidden_), {0, 2, 1, 3});
    const Array weights = SwapLastAxes(Reshape(by_unit, cell_.weights.shape()));
    const Array product = Matmul(Cast(state, weights.dtype()), weights);
    std::vector<Array> gates;
    gates.reserve(count);
    for (int64_t gate = 0; gate < count; ++gate)
      gates.push_back(Widen(Slice(product, 2, gate, hidden_, count)));
    return gates;
  }

  Array Clip(const Array& x) const { return cell_.clip ? Clamp(x, -*cell_.clip, *cell_.clip) : x; }

  Array Activate(size_t number, const Array& x) const {
    if (cell_.activate) return cell_.activate(number, x);
    return number == 0 && cell_.kind != Cell::Kind::kRnn ? Logistic(x) : Tanh(x);
  }

  const Cell& cell_;
  const Array& input_;
  const int64_t hidden_;
};

}  // namespace

Cell::State Cell::Step(const Array& input, const State& state,
                       const std::optional<Array>& active) const {
  const CellStep step(*this, input);
  State next = kind == Kind::kLstm  ? step.Lstm(state[0], state[1])
               : kind == Kind::kGru ? step.Gru(state[0])
                                    : step.Rnn(state[0]);
  for (size_t i = 0; active && i < next.size(); ++i) next[i] = Where(*active, next[i], state[i]);
  return next;
}

Array Recurrence(const Node& node, absl::Span<const Array> operands) {
  const auto& recurrence = *node.As<primitive::Recurrence>();
  Cell cell{recurrence.cell, operands[1]};
  if (cell.kind == Cell::Kind::kGru) cell.bias = operands[3];
  Cell::State state;
  for (int64_t i = 0; i < node.shape[0]; ++i) state.push_back(Select(operands[2], 0, i));

  std::vector<std::vector<Array>> histories(state.size());
  for (int64_t step = 0, steps = node.shape[1]; step < steps; ++step) {
    std::optional<Array> active;
    if (recurrence.has_active) active = Select(operands.back(), 0, step);
    state = cell.Step(Select(operands[0], 0, step), state, active);
    for (size_t i = 0; i < state.size(); ++i) histories[i].push_back(PlaceAt(state[i], 2, 5));
  }
  for (size_t i = 0; i < state.size(); ++i) state[i] = Concat(histories[i], 1);
  return Concat(state, 0);
}

}  // namespace shapevm::rules
