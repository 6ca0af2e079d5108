// Finds what a node calls: one of the model's own functions, or an operator of our table.
#pragma once

#include <cstdint>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "frontend/read/proto.h"

namespace shapevm::onnx {

class Catalog {
 public:
  explicit Catalog(const ModelProto& model);

  // Fails unless every node that the graph can reach has a meaning, with all that is missing in one
  // message. It also refuses functions that call themselves.
  absl::Status Check() const;

  // Null unless the node calls a function. Our table wins over a function of the same name.
  const FunctionProto* FindFunction(const NodeProto& node) const;

  // The version of ONNX's own domain inside a function or, for null, in the model's graph. It is 0
  // if none is imported.
  int64_t Opset(const FunctionProto* function) const;

 private:
  struct Survey;
  void Visit(const GraphProto& graph, const FunctionProto* function, Survey& survey) const;

  using Key = std::tuple<absl::string_view, absl::string_view, absl::string_view>;

  const ModelProto& model_;
  absl::flat_hash_map<Key, const FunctionProto*> functions_;  // By domain, name and overload.
};

}  // namespace shapevm::onnx
