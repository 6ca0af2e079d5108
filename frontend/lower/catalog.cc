#include "frontend/lower/catalog.h"

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "frontend/lower/operators.h"
#include "frontend/read/order.h"
#include "vm/format/program.h"

namespace shapevm::onnx {

// Functions go by their positions in the model.
struct Catalog::Survey {
  std::vector<bool> reached;
  std::vector<int> pending;
  std::vector<std::vector<int>> callees;
  std::set<std::string> missing;
  absl::Status opset_error;
};

Catalog::Catalog(const ModelProto& model) : model_(model) {
  for (const FunctionProto& function : model.functions) {
    functions_[Key(function.domain, function.name, function.overload)] = &function;
  }
}

const FunctionProto* Catalog::FindFunction(const NodeProto& node) const {
  const auto found = functions_.find(Key(node.domain, node.op_type, node.overload));
  return found == functions_.end() || FindOperator(node) ? nullptr : found->second;
}

int64_t Catalog::Opset(const FunctionProto* function) const {
  const Opsets& opsets =
      function && function->opsets.contains("") ? function->opsets : model_.opsets;
  return opsets.contains("") ? opsets.at("") : 0;
}

void Catalog::Visit(const GraphProto& graph, const FunctionProto* function, Survey& survey) const {
  const int64_t opset = Opset(function);
  for (const NodeProto& node : graph.nodes) {
    if (const FunctionProto* callee = FindFunction(node)) {
      const int index = static_cast<int>(callee - model_.functions.data());
      if (function) survey.callees[function - model_.functions.data()].push_back(index);
      if (!survey.reached[index]) survey.pending.push_back(index);
      survey.reached[index] = true;
    } else if (const Operator* known = FindOperator(node); !known) {
      survey.missing.insert(OperatorName(node));
    } else if (!node.domain.empty()) {
      continue;  // The operators of other domains have one version, and take no graph.
    } else if (opset == 0) {
      survey.opset_error = Invalid("the model imports no ONNX opset: it is cut short or damaged");
    } else if (opset < std::min(known->since, kOldestOpset) || opset > kNewestOpset) {
      survey.opset_error = absl::UnimplementedError(
          absl::StrCat("the model uses opset ", opset, ", but opsets ", kOldestOpset, " to ",
                       kNewestOpset, " are supported; convert it with onnx.version_converter"));
    }
    for (const AttributeProto& attribute : node.attributes) {
      if (attribute.graph) Visit(*attribute.graph, function, survey);
    }
  }
}

absl::Status Catalog::Check() const {
  Survey survey{.reached = std::vector<bool>(model_.functions.size()),
                .callees = std::vector<std::vector<int>>(model_.functions.size())};
  Visit(model_.graph, nullptr, survey);
  while (!survey.pending.empty()) {
    const FunctionProto& function = model_.functions[survey.pending.back()];
    survey.pending.pop_back();
    Visit(function.body, &function, survey);
  }

  if (!survey.missing.empty()) {
    return absl::UnimplementedError(absl::StrCat(
        "the model needs operators that ShapeVM lacks: ", absl::StrJoin(survey.missing, ", "),
        survey.opset_error.ok() ? "" : "; also, ", survey.opset_error.message()));
  }
  if (const std::optional<int> cycle = TopologicalOrder(survey.callees).cycle) {
    return Invalid("function ", vm::Quote(model_.functions[*cycle].name),
                   " calls itself, which ONNX does not allow");
  }
  return survey.opset_error;
}

}  // namespace shapevm::onnx
