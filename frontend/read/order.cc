#include "frontend/read/order.h"

#include <cstdint>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "base/status.h"

namespace shapevm::onnx {
namespace {

void AppendCaptures(const GraphProto& graph, Names& captures);

Names NamesRead(const NodeProto& node) {
  Names names = node.inputs;
  for (const AttributeProto& attribute : node.attributes) {
    if (attribute.graph) AppendCaptures(*attribute.graph, names);
  }
  return names;
}

// The names that a graph reads but does not define.
void AppendCaptures(const GraphProto& graph, Names& captures) {
  absl::flat_hash_set<absl::string_view> seen;
  for (const ValueInfoProto& input : graph.inputs) seen.insert(input.name);
  for (const TensorProto& tensor : graph.initializers) seen.insert(tensor.name);
  for (const SparseTensorProto& tensor : graph.sparse_initializers) seen.insert(tensor.values.name);
  for (const NodeProto& node : graph.nodes) seen.insert(node.outputs.begin(), node.outputs.end());

  const auto read = [&](absl::string_view name) {
    if (seen.insert(name).second) captures.push_back(name);
  };
  for (const NodeProto& node : graph.nodes) {
    for (const absl::string_view name : NamesRead(node)) read(name);
  }
  for (const ValueInfoProto& output : graph.outputs) read(output.name);
}

}  // namespace

Order TopologicalOrder(const std::vector<std::vector<int>>& dependencies) {
  enum class State : uint8_t { kUnseen, kOnPath, kPlaced };
  struct Step {
    int item;
    size_t next = 0;  // A position in the item's dependencies.
  };
  std::vector<State> states(dependencies.size(), State::kUnseen);
  std::vector<Step> path;
  const auto visit = [&](int item) {
    if (states[item] != State::kUnseen) return;
    states[item] = State::kOnPath;
    path.push_back({item});
  };

  Order order;
  for (int root = 0; root < std::ssize(dependencies); ++root) {
    for (visit(root); !path.empty();) {
      Step& step = path.back();
      if (step.next == dependencies[step.item].size()) {
        states[step.item] = State::kPlaced;
        order.items.push_back(step.item);
        path.pop_back();
        continue;
      }
      const int dependency = dependencies[step.item][step.next++];
      if (states[dependency] == State::kOnPath) return {.cycle = dependency};
      visit(dependency);
    }
  }
  return order;
}

absl::StatusOr<std::vector<int>> SortNodes(const GraphProto& graph) {
  absl::flat_hash_map<absl::string_view, int> producers;
  for (int i = 0; i < std::ssize(graph.nodes); ++i) {
    for (const absl::string_view name : graph.nodes[i].outputs) {
      if (!name.empty()) producers.emplace(name, i);
    }
  }
  std::vector<std::vector<int>> dependencies(graph.nodes.size());
  for (int i = 0; i < std::ssize(graph.nodes); ++i) {
    for (const absl::string_view name : NamesRead(graph.nodes[i])) {
      const auto producer = producers.find(name);
      if (producer != producers.end()) dependencies[i].push_back(producer->second);
    }
  }
  Order order = TopologicalOrder(dependencies);
  if (order.cycle) {
    return Invalid(Describe(graph.nodes[*order.cycle]), " depends on its own output");
  }
  return std::move(order.items);
}

}  // namespace shapevm::onnx
