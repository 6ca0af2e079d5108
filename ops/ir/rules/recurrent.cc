// Recurrent layers: one matrix product for all of the input, and then a Recurrence of the state.
// Unusual cells, and large ones, are spelled out step by step.

#include <functional>
#include <initializer_list>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_split.h"
#include "ops/ir/rules/activation.h"
#include "ops/ir/rules/arithmetic.h"
#include "ops/ir/rules/cell.h"
#include "ops/ir/rules/composite.h"
#include "ops/ir/rules/layout.h"
#include "ops/ir/rules/steps.h"
#include "ops/ir/rules/topics.h"

namespace shapevm::rules {
namespace {

using GateFunction = std::function<Array(const Array&)>;

// Hands each function that takes an alpha or a beta the next one, while there are any.
class GateFunctions {
 public:
  explicit GateFunctions(OpCall& call)
      : call_(call), alphas_(call.ReadFloats("alphas")), betas_(call.ReadFloats("betas")) {}

  GateFunction Named(absl::string_view name) {
    if (name == "sigmoid") return Logistic;
    if (name == "tanh") return Tanh;
    if (name == "relu") return [](const Array& x) { return Max(x, 0); };
    if (name == "softsign") return Softsign;
    if (name == "softplus") return Softplus;
    if (name == "leaky_relu") return WithAlpha(LeakyRelu, 0.01);
    if (name == "thresholded_relu") return WithAlpha(ThresholdedRelu, 1);
    if (name == "elu") return WithAlpha(Elu, 1);
    if (name == "hard_sigmoid") return WithBoth(HardSigmoid, 0.2, 0.5);
    if (name == "affine") {
      return WithBoth([](const Array& x, double a, double b) { return x * a + b; }, 1, 0);
    }
    if (name == "scaled_tanh") {
      return WithBoth([](const Array& x, double a, double b) { return Tanh(x * b) * a; }, 1, 1);
    }
    call_.Fail("activations: there is none called \"", absl::CHexEscape(name), "\"");
    return Tanh;
  }

 private:
  static double Next(std::vector<double>& numbers, double fallback) {
    if (numbers.empty()) return fallback;
    const double next = numbers.front();
    numbers.erase(numbers.begin());
    return next;
  }

  GateFunction WithAlpha(Array (*function)(const Array&, double), double alpha) {
    return [function, a = Next(alphas_, alpha)](const Array& x) { return function(x, a); };
  }

  GateFunction WithBoth(Array (*function)(const Array&, double, double), double alpha,
                        double beta) {
    return [function, a = Next(alphas_, alpha), b = Next(betas_, beta)](const Array& x) {
      return function(x, a, b);
    };
  }

  OpCall& call_;
  std::vector<double> alphas_;
  std::vector<double> betas_;
};

// The CPU spells a Recurrence out step by step, so a longer sequence takes several regions.
constexpr int64_t kMaxRecurrenceSteps = 1024;

// What the three kinds of layer share. Both directions take their steps together, so a state is
// [directions, batch, hidden]. States of halves are carried in f32.
class RecurrentLayer {
 public:
  RecurrentLayer(OpCall& call, Cell::Kind kind, const std::vector<absl::string_view>& activations)
      : call_(call),
        x_(call.FloatOperand("x", 3)),
        cell_{kind, call.Operand("recurrence", 3)},
        batch_first_(call.Flag("batch_first")),
        length_(x_.size(batch_first_ ? 1 : 0)),
        batch_(x_.size(batch_first_ ? 0 : 1)),
        directions_(call.String("direction") == "bidirectional" ? 2 : 1),
        hidden_(cell_.weights.size(2)),
        width_(primitive::Recurrence{kind}.gates() * hidden_) {
    call.CheckLength("the shape of x", x_.rank(), 3);
    ExpectShape(call, "weights", {directions_, width_, x_.size(2)}, x_);
    ExpectShape(call, "recurrence", {directions_, width_, hidden_}, x_);
    ExpectShape(call, "bias", {directions_, 2 * width_}, x_);
    ChooseActivations(activations);
    if (call.HasAttribute("clip")) cell_.clip = call.Float("clip");
  }

  int64_t directions() const { return directions_; }
  int64_t hidden() const { return hidden_; }
  Cell& cell() { return cell_; }

  // Returns the op's results. The parts of the state start as the operands `initial`.
  void Run(std::initializer_list<absl::string_view> initial) {
    for (const absl::string_view name : initial) state_.push_back(InitialState(name));
    if (call_.failed()) return;

    std::optional<Array> y;
    if (length_ > 0 && state_[0].count() > 0) {
      if (cell_.kind == Cell::Kind::kGru) cell_.bias = Bias(1);
      const Array inputs = Reorder(Project(cell_.bias ? Bias(0) : Bias(0) + Bias(1)));
      const std::optional<Array> active = ActiveSteps();
      y = cell_.IsStandard() && !IsLarge() ? Recur(inputs, active) : TakeSteps(inputs, active);
      y = Reorder(Cast(active ? Where(*active, *y, 0) : *y, x_.dtype()));
    } else {
      y = Zeros(call_, x_.dtype(), {length_, directions_, batch_, hidden_});
    }
    call_.Return(batch_first_ ? Transpose(*y, {2, 0, 1, 3}) : *y);
    for (const Array& last : state_) call_.Return(Cast(SwapIfBatchFirst(last), x_.dtype()));
  }

 private:
  void ChooseActivations(const std::vector<absl::string_view>& defaults) {
    std::vector<absl::string_view> names = defaults;
    if (call_.HasAttribute("activations")) names = absl::StrSplit(call_.String("activations"), ',');
    if (names.size() != defaults.size() && names.size() != 2 * defaults.size()) {
      return call_.Fail("activations: expected ", defaults.size(), " for each direction, got ",
                        names.size());
    }
    GateFunctions named(call_);
    std::vector<GateFunction> functions;
    bool are_usual = true;
    for (const absl::string_view name : names) {
      are_usual = are_usual && name == defaults[functions.size() % defaults.size()];
      functions.push_back(named.Named(name));
    }
    if (are_usual) return;
    const bool differ = directions_ == 2 && names.size() > defaults.size();
    cell_.activate = [functions, differ](size_t number, const Array& x) {
      Array forward = functions[number](x);
      if (!differ) return forward;
      const Array backward = functions[functions.size() / 2 + number](x);
      return Where(Equal(Coordinate(x.builder(), x.shape(), 0), 0), forward, backward);
    };
  }

  // The bias of the input's product (0) or of the state's (1), as [directions, 1, gates * hidden].
  Array Bias(int64_t which) const {
    if (!call_.Has("bias")) return Zeros(call_, ComputeType(x_.dtype()), {directions_, 1, width_});
    return Unsqueeze(Widen(Slice(call_.Operand("bias"), 1, which * width_, width_)), 1);
  }

  Array SwapIfBatchFirst(const Array& x) const {
    return batch_first_ ? Transpose(x, {1, 0, 2}) : x;
  }

  Array InitialState(absl::string_view name) const {
    const Shape shape = {directions_, batch_, hidden_};
    ExpectShape(call_, name, batch_first_ ? Pick(shape, {1, 0, 2}) : shape, x_);
    if (!call_.Has(name) || call_.failed()) return Zeros(call_, ComputeType(x_.dtype()), shape);
    return Widen(SwapIfBatchFirst(call_.Operand(name)));
  }

  // As [time, directions, batch, gates * hidden].
  Array Project(const Array& bias) const {
    const Array weights = Reshape(call_.Operand("weights"), {directions_ * width_, x_.size(2)});
    const Array sums = Widen(Matmul(x_, SwapLastAxes(weights))) + Reshape(bias, {weights.size(0)});
    return Transpose(SplitAxis(sums, 2, directions_, width_),
                     batch_first_ ? Dims{1, 2, 0, 3} : Dims{0, 2, 1, 3});
  }

  // Takes [time, directions, ...] to the order of each direction's steps, and back.
  Array Reorder(const Array& x) const {
    if (directions_ == 1) return call_.String("direction") == "reverse" ? Flip(x, 0) : x;
    return Concat({Slice(x, 1, 0, 1), Flip(Slice(x, 1, 1, 1), 0)}, 1);
  }

  // As [steps, directions, batch, 1]. A length that is negative, or longer than x, fails the run.
  std::optional<Array> ActiveSteps() const {
    if (!call_.Has("lengths")) return std::nullopt;
    const Array given = Reshape(call_.IndexOperand("lengths"), {batch_, 1});
    const Array is_empty = Equal(given, 0);
    const Array lengths =
        Where(is_empty, 0, CheckedPositions(Where(is_empty, 0, given - 1), length_) + 1);
    return Reorder(Coordinate(call_, {length_, directions_, 1, 1}, 0)) < lengths;
  }

  // Whether a step's product takes so long that only its own speed counts.
  bool IsLarge() const {
    const int64_t most = IsHalf(x_.dtype()) ? 1 << 28 : 1 << 26;
    return Typical(batch_) * directions_ * width_ > most / hidden_;
  }

  // These two advance the state through all steps, and give the hidden one after each.

  Array Recur(const Array& inputs, const std::optional<Array>& active) {
    std::vector<Array> pieces;
    for (int64_t first = 0; first < length_; first += kMaxRecurrenceSteps) {
      if (first > 0) call_.Cut();
      const Size steps =
          length_ - first > kMaxRecurrenceSteps ? Size(kMaxRecurrenceSteps) : length_ - first;
      for (Array& part : state_) part = Unsqueeze(part, 0);
      std::vector<Array> operands = {Slice(inputs, 0, first, steps), cell_.weights,
                                     Concat(state_, 0)};
      if (cell_.bias) operands.push_back(*cell_.bias);
      if (active) operands.push_back(Slice(*active, 0, first, steps));
      const Array states = Compose({primitive::Recurrence{cell_.kind, active.has_value()},
                                    inputs.dtype(),
                                    {std::ssize(state_), steps, directions_, batch_, hidden_}},
                                   operands);
      pieces.push_back(Select(states, 0, 0));
      for (size_t i = 0; i < state_.size(); ++i)
        state_[i] = Select(Select(states, 0, i), 0, steps - 1);
    }
    return Concat(pieces, 0);
  }

  Array TakeSteps(const Array& inputs, const std::optional<Array>& active) {
    const auto step = [&](const Array& position) {
      const auto now = [&](const Array& all) {
        const Dims known = position.known() ? call_.ReadInts(position) : Dims();
        return known.empty() ? Take(all, position, 0) : Select(all, 0, known[0]);
      };
      state_ = cell_.Step(now(inputs), state_, active ? std::optional(now(*active)) : std::nullopt);
      return Cell::State{state_[0]};
    };
    return Iterate(call_, length_, step)[0];
  }

  OpCall& call_;
  const Array x_;
  Cell cell_;
  const bool batch_first_;
  const Size length_;
  const Size batch_;
  const int64_t directions_;
  const int64_t hidden_;
  const int64_t width_;  // Of all the gates.
  Cell::State state_;
};

void RnnRule(OpCall& call) { RecurrentLayer(call, Cell::Kind::kRnn, {"tanh"}).Run({"hidden"}); }

void GruRule(OpCall& call) {
  RecurrentLayer layer(call, Cell::Kind::kGru, {"sigmoid", "tanh"});
  layer.cell().resets_product = call.Flag("reset_after");
  layer.Run({"hidden"});
}

void LstmRule(OpCall& call) {
  RecurrentLayer layer(call, Cell::Kind::kLstm, {"sigmoid", "tanh", "tanh"});
  ExpectShape(call, "peepholes", {layer.directions(), 3 * layer.hidden()}, call.Operand("x"));
  if (call.Has("peepholes")) layer.cell().peepholes = call.Operand("peepholes");
  layer.cell().couples_gates = call.Flag("couple_gates");
  layer.Run({"hidden", "cell"});
}

std::vector<AttributeSpec> LayerAttributes(std::vector<AttributeSpec> own) {
  own.insert(own.begin(), {Choice("direction", {"forward", "reverse", "bidirectional"}),
                           Int("batch_first", 0), Optional("clip", AttributeKind::kFloat),
                           Optional("activations", AttributeKind::kString)});
  return own;
}

}  // namespace

std::vector<Op> RecurrentOps() {
  // clang-format off
  return {
      {"rnn", "x, weights, recurrence, bias?, lengths?, hidden?, alphas?, betas?", "y, hidden?",
       LayerAttributes({}), Family::kMatmul,
       "A plain recurrent layer over x [time, batch, size], with ONNX's layouts. `activations` "
       "lists names such as `tanh,leaky_relu`, for one direction or for both; those with "
       "parameters take them from `alphas` and `betas` in turn. Steps at or past a sequence's "
       "length give zeros and keep the state. Unless x is empty, a length that is negative "
       "or past its end fails as an index out of range.", RnnRule},
      {"gru", "x, weights, recurrence, bias?, lengths?, hidden?, alphas?, betas?", "y, hidden?",
       LayerAttributes({Int("reset_after", 0)}), Family::kMatmul,
       "Likewise, with the gates update, reset and candidate. `reset_after` resets the recurrent "
       "product rather than the state.", GruRule},
      {"lstm",
       "x, weights, recurrence, bias?, lengths?, hidden?, cell?, peepholes?, alphas?, betas?",
       "y, hidden?, cell?", LayerAttributes({Int("couple_gates", 0)}), Family::kMatmul,
       "Likewise, with the gates input, output, forget and candidate. `couple_gates` makes the "
       "forget gate 1 - input.", LstmRule},
  };
  // clang-format on
}

}  // namespace shapevm::rules
