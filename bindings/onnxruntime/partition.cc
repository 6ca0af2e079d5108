#include "bindings/onnxruntime/partition.h"

#include <algorithm>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "bindings/onnxruntime/model_writer.h"

namespace shapevm::ort {
namespace {

// The nodes as a model of their own, whose outputs are the graph's and those that none of them
// reads.
Fragment Isolate(const Nodes& nodes) {
  Fragment fragment{nodes};
  std::unordered_set<const OrtValueInfo*> written;
  std::unordered_set<const OrtValueInfo*> read;
  for (const OrtNode* node : nodes) {
    for (const OrtValueInfo* input : AllInputsOf(node)) {
      if (!read.insert(input).second || written.contains(input)) continue;
      if (!Get<bool>(Api().ValueInfo_IsConstantInitializer, input))
        fragment.inputs.push_back(input);
    }
    for (const OrtValueInfo* output : OutputsOf(node)) written.insert(output);
  }
  for (const OrtNode* node : nodes) {
    for (const OrtValueInfo* output : OutputsOf(node)) {
      if (output == nullptr) continue;
      if (!read.contains(output) || Get<bool>(Api().ValueInfo_IsGraphOutput, output)) {
        fragment.outputs.push_back(output);
      }
    }
  }
  return fragment;
}

// The importer is the one judge of what is supported, so that no list here can fall behind it.
std::optional<std::string> WhyUnsupported(const OrtGraph* graph, const Nodes& nodes) {
  for (const OrtNode* node : nodes) {
    const char* owner = Get<const char*>(Api().Node_GetEpName, node);
    if (owner != nullptr && *owner != '\0') return std::string(owner) + " has taken it";
    // An earlier host does not make what the bodies read from outside an input of the group.
    if (HostVersion() < 27 && Get<size_t>(Api().Node_GetNumImplicitInputs, node) > 0) {
      return "taking it whole needs ONNX Runtime 1.27 or newer";
    }
  }
  try {
    const ImportedFragment imported(graph, Isolate(nodes));
    return std::nullopt;
  } catch (const svm::Error& error) {
    return error.what();
  }
}

}  // namespace

bool CanRun(const OrtGraph* graph, const OrtNode* node) { return !WhyUnsupported(graph, {node}); }

std::vector<Nodes> Partition(const OrtGraph* graph, const OrtLogger& logger) {
  const Nodes nodes = NodesOf(graph);
  if (nodes.empty()) return {};
  // Asked of all at once, the importer also accepts sequences, which cannot cross a group's border.
  if (!WhyUnsupported(graph, nodes)) return {nodes};

  // ONNX Runtime and ShapeVM take turns, the even ones and the odd ones. Each node runs in its
  // side's first turn that has all its inputs, so only the longest chain of changes sets the count.
  std::unordered_map<const OrtValueInfo*, size_t> turn_of;
  std::vector<Nodes> groups;
  for (const OrtNode* node : nodes) {
    const std::optional<std::string> refusal = WhyUnsupported(graph, {node});
    size_t turn = 0;
    for (const OrtValueInfo* input : AllInputsOf(node)) turn = std::max(turn, turn_of[input]);
    if ((turn % 2 == 1) == refusal.has_value()) ++turn;
    for (const OrtValueInfo* output : OutputsOf(node)) turn_of[output] = turn;

    if (refusal) {
      const std::string message = std::string("leaves the ") +
                                  Get<const char*>(Api().Node_GetOperatorType, node) + " node \"" +
                                  Get<const char*>(Api().Node_GetName, node) + "\": " + *refusal;
      Log(logger, ORT_LOGGING_LEVEL_INFO, message.c_str());
    } else {
      groups.resize(std::max(groups.size(), turn / 2 + 1));
      groups[turn / 2].push_back(node);
    }
  }
  return groups;
}

}  // namespace shapevm::ort
