// Lowers If and Loop to branches, with their graphs in line.

#include <algorithm>

#include "frontend/lowerings.h"

namespace shapevm::onnx {
namespace {

using Label = vm::FunctionBuilder::Label;
using enum AttributeProto::Type;

Registers NewRegisters(vm::FunctionBuilder& code, size_t count) {
  Registers registers(count);
  std::ranges::generate(registers, [&] { return code.NewRegister(); });
  return registers;
}

void LeaveUnless(vm::FunctionBuilder& code, Register condition, Label exit) {
  const Label next = code.NewLabel();
  code.Branch(condition, next, exit);
  code.Bind(next);
}

// A scan output after no iterations, as far as the body states its type and shape.
Register EmptyStack(Lowering& node, const ValueInfoProto& slice) {
  const absl::StatusOr<DType> dtype = ToDType(slice.data_type);
  if (!dtype.ok()) return kNoRegister;
  Shape shape = {0};
  if (slice.shape) {
    for (const auto& dimension : *slice.shape)
      shape.push_back(std::max<int64_t>(dimension.size, 0));
  }
  return node.Empty(*dtype, shape);
}

}  // namespace

void LowerIf(Lowering& node) {
  const AttributeProto* then_branch = node.Require("then_branch", kGraph);
  const AttributeProto* else_branch = node.Require("else_branch", kGraph);
  if (!then_branch || !else_branch) return;
  if (node.Input(0) == kNoRegister) return node.Fail("it has no condition");

  vm::FunctionBuilder& code = node.code();
  const Label otherwise = code.NewLabel();
  const Label done = code.NewLabel();
  const size_t count = then_branch->graph->outputs.size();
  node.outputs() = NewRegisters(code, count);

  LeaveUnless(code, node.Input(0), otherwise);
  code.Move(node.outputs(), node.Inline(*then_branch->graph, {}, count));
  code.Jump(done);
  code.Bind(otherwise);
  code.Move(node.outputs(), node.Inline(*else_branch->graph, {}, count));
  code.Bind(done);
}

// The body maps (iteration, condition, carried...) to (condition, carried..., scanned...).
void LowerLoop(Lowering& node) {
  const AttributeProto* attribute = node.Require("body", kGraph);
  if (!attribute) return;
  const GraphProto& body = *attribute->graph;
  const Register trip_count = node.Input(0);
  const bool has_condition = node.Input(1) != kNoRegister;

  Registers initial = node.Inputs();
  initial.resize(std::max<size_t>(initial.size(), 2));
  initial[0] = node.Scalar(0);
  if (!has_condition) initial[1] = node.Boolean(true);
  const size_t state_count = initial.size();  // The body's inputs. The scanned lists follow them.
  const size_t result_count = std::max(body.outputs.size(), state_count - 1);
  while (initial.size() < 1 + result_count) initial.push_back(node.Op("list_empty", {}));

  vm::FunctionBuilder& code = node.code();
  const Label head = code.NewLabel();
  const Label done = code.NewLabel();
  const Registers state = NewRegisters(code, initial.size());
  code.Move(state, initial);

  code.Bind(head);
  if (trip_count != kNoRegister) LeaveUnless(code, node.Op("less", {state[0], trip_count}), done);
  if (has_condition) LeaveUnless(code, state[1], done);
  Registers next = node.Inline(body, absl::MakeSpan(state).first(state_count), result_count);
  next.insert(next.begin(), node.Op("add", {state[0], node.Scalar(1)}));
  for (size_t i = state_count; i < state.size(); ++i) {
    next[i] = node.Op("list_append", {state[i], next[i]});
  }
  code.Move(state, next);
  code.Jump(head);

  code.Bind(done);
  node.outputs().assign(state.begin() + 2, state.begin() + state_count);
  for (size_t i = state_count; i < state.size(); ++i) {
    node.outputs().push_back(
        node.Op("list_stack", {state[i], EmptyStack(node, body.outputs[i - 1])}));
  }
}

}  // namespace shapevm::onnx
