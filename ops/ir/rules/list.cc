// Lists of tensors, in which a loop collects a result from each step.

#include <utility>
#include <vector>

#include "ops/ir/rules/layout.h"
#include "ops/ir/rules/topics.h"

namespace shapevm::rules {
namespace {

List ConsumeList(OpCall& call) {
  Object object = call.Consume("list");
  if (auto* list = std::get_if<List>(&object)) return std::move(*list);
  call.Fail("list: expected a list, got ",
            std::holds_alternative<Value>(object) ? "a tensor" : "nothing");
  return {};
}

void EmptyRule(OpCall& call) { call.ReturnObject(List()); }

void AppendRule(OpCall& call) {
  List list = ConsumeList(call);
  const Array x = call.Operand("x");
  if (call.failed()) return;
  list.push_back(Builder::Unwrap(x));
  call.ReturnObject(std::move(list));
}

void StackRule(OpCall& call) {
  const List list = ConsumeList(call);
  if (list.empty()) {
    return call.Return(call.Has("if_empty") ? call.Operand("if_empty")
                                            : Zeros(call, DType::kF32, {0}));
  }
  const int axis = call.Axis("axis", list[0].rank() + 1);
  std::vector<Array> parts;
  for (const Value& element : list) {
    if (element.shape() != list[0].shape()) {
      return call.Fail("cannot stack the shapes ", ToString(list[0].shape()), " and ",
                       ToString(element.shape()));
    }
    parts.push_back(Unsqueeze(call.Wrap(element), axis));
  }
  call.Return(Concat(parts, axis));
}

}  // namespace

std::vector<Op> ListOps() {
  // clang-format off
  return {
      {"list_empty", "", "list", {}, Family::kHost, "A list with no elements.", EmptyRule},
      {"list_append", "list, x", "list", {}, Family::kHost, "The list, then x.", AppendRule},
      {"list_stack", "list, if_empty?", "y", {Int("axis", 0)}, Family::kMap,
       "Joins the elements along a new axis. No elements give `if_empty`, by default f32 [0].",
       StackRule},
  };
  // clang-format on
}

}  // namespace shapevm::rules
