#include "ops/fuse/chain.h"

#include <bit>

namespace shapevm {
namespace {

using enum Variable;

class ChainWriter {
 public:
  ChainWriter(const Node& node, const Location& states, Lowering& lowering, ExprPool& exprs)
      : node_(node),
        recurrence_(node.As<primitive::Chain>()->recurrence),
        states_(states),
        lowering_(lowering),
        exprs_(exprs),
        layers_(node.shape[2]),
        hidden_(node.shape[4]),
        sums_(recurrence_.gates() > 1 ? 4 : 1),
        step_(exprs.Quotient(exprs.Coordinate(kBatch, node.shape[1] * layers_), layers_)),
        layer_(exprs.Modulo(exprs.Coordinate(kBatch, node.shape[1] * layers_), layers_)),
        row_(exprs.Coordinate(kRow, node.shape[3])),
        unit_(exprs.Coordinate(kColumn, hidden_)) {}

  // Each unit's gates are neighboring columns. The fourth of a GRU repeats the first.
  family::Matmul Product(DType weight_type) {
    const ExprId inner = exprs_.Coordinate(kInner, hidden_);
    const ExprIds at =
        exprs_.Unflatten(exprs_.Coordinate(kColumn, hidden_ * sums_), {hidden_, sums_});
    const ExprId line =
        exprs_.MultiplyAdd(exprs_.Modulo(at[1], recurrence_.gates()), hidden_, at[0]);
    return {.batches = node_.shape[1] * layers_,
            .rows = node_.shape[3],
            .columns = hidden_ * sums_,
            .inner = hidden_,
            .a = exprs_.Cast(Before(0, inner), weight_type),
            .b = exprs_.Cast(Operand(1, {layer_, line, inner}), weight_type),
            .sums_per_column = sums_,
            .chain_stride = static_cast<int>(layers_)};
  }

  std::vector<Store> Stores() {
    std::vector<Store> stores;
    for (ExprId value : NextState()) {
      const int state = static_cast<int>(stores.size());
      if (recurrence_.has_active) {
        const ExprId active =
            lowering_.Element(node_.operands.back(), {step_, layer_, row_, exprs_.Index(0)});
        value = exprs_.Select(active, value, Before(state, unit_));
      }
      const ExprId is_real = exprs_.Less(unit_, exprs_.Index(node_.As<primitive::Chain>()->units));
      value = exprs_.Select(is_real, value, exprs_.Constant(node_.dtype, 0));
      stores.push_back({states_.slot, Place(state, step_, unit_), value});
    }
    return stores;
  }

 private:
  // As in rules/cell.cc.
  ExprIds NextState() {
    using enum primitive::Recurrence::Cell;
    if (recurrence_.cell == kRnn) return {Tanh(Add(Sum(0), Input(0)))};
    if (recurrence_.cell == kGru) {
      const auto biased = [&](int gate) {
        return Add(Sum(gate), Operand(3, {layer_, exprs_.Index(0), OfGate(gate)}));
      };
      const ExprId update = Logistic(Add(Input(0), biased(0)));
      const ExprId reset = Logistic(Add(Input(1), biased(1)));
      const ExprId candidate = Tanh(Add(Input(2), Mul(reset, biased(2))));
      return {Add(Mul(Apply(ScalarOp::kSub, {One(), update}), candidate),
                  Mul(update, Before(0, unit_)))};
    }
    const auto open = [&](int gate) { return Logistic(Add(Sum(gate), Input(gate))); };
    const ExprId memory =
        Add(Mul(open(2), Before(1, unit_)), Mul(open(0), Tanh(Add(Sum(3), Input(3)))));
    return {Mul(open(1), Tanh(memory)), memory};
  }

  ExprId Operand(int number, const ExprIds& at) {
    return lowering_.Element(node_.operands[number], at);
  }
  ExprId OfGate(int gate) { return exprs_.MultiplyAdd(exprs_.Index(gate), hidden_, unit_); }
  ExprId Input(int gate) { return Operand(0, {step_, layer_, row_, OfGate(gate)}); }
  ExprId Sum(int gate) { return exprs_.Value(Result(sums_ > 1 ? 1 + gate : 0), node_.dtype); }

  ExprId Place(int state, ExprId step, ExprId unit) {
    return states_.IndexOf(exprs_, {exprs_.Index(state), step, layer_, row_, unit});
  }

  // A state as the step finds it.
  ExprId Before(int state, ExprId unit) {
    const ExprId follows = exprs_.Less(exprs_.Index(0), step_);
    const ExprId place = Place(state, exprs_.MultiplyAdd(step_, 1, exprs_.Index(-1)), unit);
    return exprs_.Select(follows, exprs_.Load(states_.slot, node_.dtype, place, follows),
                         Operand(2, {exprs_.Index(state), layer_, row_, unit}));
  }

  ExprId Apply(ScalarOp op, absl::Span<const ExprId> operands) {
    return exprs_.Apply(op, node_.dtype, operands);
  }
  ExprId Add(ExprId a, ExprId b) { return Apply(ScalarOp::kAdd, {a, b}); }
  ExprId Mul(ExprId a, ExprId b) { return Apply(ScalarOp::kMul, {a, b}); }
  ExprId Tanh(ExprId x) { return Apply(ScalarOp::kTanh, {x}); }
  ExprId One() {
    return exprs_.Cast(exprs_.Constant(DType::kF32, std::bit_cast<uint32_t>(1.0F)), node_.dtype);
  }
  ExprId Logistic(ExprId x) {
    return Apply(ScalarOp::kDiv,
                 {One(), Add(One(), Apply(ScalarOp::kExp, {Apply(ScalarOp::kNeg, {x})}))});
  }

  const Node& node_;
  const primitive::Recurrence& recurrence_;
  const Location& states_;
  Lowering& lowering_;
  ExprPool& exprs_;
  const int64_t layers_;
  const int64_t hidden_;
  const int sums_;  // Of a unit.
  const ExprId step_;
  const ExprId layer_;
  const ExprId row_;
  const ExprId unit_;
};

}  // namespace

void LowerChain(const Node& node, const Location& states, DType weight_type, Lowering& lowering,
                Group& group) {
  ChainWriter writer(node, states, lowering, group.exprs);
  group.operation = writer.Product(weight_type);
  group.stores = writer.Stores();
}

}  // namespace shapevm
