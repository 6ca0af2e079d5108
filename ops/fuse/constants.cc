#include "ops/fuse/constants.h"

#include <algorithm>

#include <optional>

#include "absl/container/flat_hash_map.h"
#include "ops/fuse/coordinates.h"
#include "ops/fuse/extract.h"

namespace shapevm {
namespace {

// Results this small may grow, as a batch norm's factors do from halves to f32.
constexpr int64_t kSmallBytes = 64 << 10;

int64_t Bytes(const Node& node) { return node.count() * SizeOf(node.dtype); }

class Folder {
 public:
  Folder(const Region& region, const Boundary& boundary)
      : nodes_(region.nodes()), outputs_(region.outputs()), boundary_(boundary) {
    for (const Node& node : nodes_) {
      weight_bytes_.push_back(WeightBytes(node));
      views_.push_back(ViewOf(node));
    }
  }

  Folding Run() && {
    const auto count = static_cast<NodeId>(nodes_.size());
    for (NodeId id = 0; id < count; ++id) {
      if (weight_bytes_[id]) continue;
      if (nodes_[id].Is<primitive::Matmul>()) Pack(nodes_[id].operands[1]);
      for (const NodeId operand : Node(nodes_[id]).operands) Keep(operand);
    }
    for (const NodeId output : outputs_) Keep(output);

    Stage main = MakeStage(outputs_, true);
    main.boundary.outputs = boundary_.outputs;
    for (Boundary::Output& output : main.boundary.outputs) {
      if (output.tied_input < 0) continue;
      const auto found = std::ranges::find(main.inputs, output.tied_input);
      output.tied_input =
          found == main.inputs.end() ? -1 : static_cast<int>(found - main.inputs.begin());
    }
    return {std::move(folds_), std::move(main)};
  }

 private:
  struct Cut {
    int fold;
    Dims strides;
  };

  // The bytes of the constants behind a node, or nothing if it is to be computed in each call.
  std::optional<int64_t> WeightBytes(const Node& node) const {
    if (node.Is<primitive::Literal>()) return Bytes(node);
    if (const auto* input = node.As<primitive::Input>()) {
      return boundary_.inputs[input->index].constant ? std::optional(Bytes(node)) : std::nullopt;
    }
    // An iota's uses stay address arithmetic, and indices are checked in each call.
    if (node.Is<primitive::Iota, primitive::Gather, primitive::Scatter, primitive::Scores>())
      return std::nullopt;
    int64_t bytes = 0;
    for (const NodeId operand : node.operands) {
      if (!weight_bytes_[operand]) return std::nullopt;
      bytes += *weight_bytes_[operand];
    }
    if (IsView(node)) return std::min(bytes, Bytes(node));
    if (Bytes(node) > std::max(bytes, kSmallBytes) && !IsPadded(node)) return std::nullopt;
    return Bytes(node);
  }

  // A few more rows of padding are worth their memory.
  bool IsPadded(const Node& node) const {
    return node.Is<primitive::Pad>() && Bytes(node) <= 2 * *weight_bytes_[node.operands[0]];
  }

  // Where the node is a plain view of an input.
  std::optional<View> ViewOf(const Node& node) const {
    if (const auto* input = node.As<primitive::Input>()) {
      return View{node.shape, boundary_.inputs[input->index].strides};
    }
    if (!IsView(node) || !views_[node.operands[0]]) return std::nullopt;
    const View& source = *views_[node.operands[0]];
    const auto* restride = node.As<primitive::Restride>();
    return restride != nullptr ? restride->Apply(source, node.shape) : source.Reshaped(node.shape);
  }

  // Folds what is computed behind a constant that the call reads. Views cost nothing, and stay.
  void Keep(NodeId id) {
    if (!weight_bytes_[id]) return;
    while (IsView(nodes_[id]) && !cuts_.contains(id)) id = nodes_[id].operands[0];
    if (!nodes_[id].operands.empty()) Fold(id, id, View::Contiguous(nodes_[id].shape));
  }

  void Pack(NodeId id) {
    const Node node = nodes_[id];
    if (weight_bytes_[id] != Bytes(node) || cuts_.contains(id)) return;
    const size_t rank = node.shape.size();
    Dims order = AllAxes(rank);
    std::swap(order[rank - 2], order[rank - 1]);
    if (views_[id] && (views_[id]->strides[rank - 2] == 1 || node.shape[rank - 2] == 1)) return;

    Node& transposed = nodes_.emplace_back(Node{
        primitive::Restride{Dims(rank, 0), order, Dims(rank, 1)}, node.dtype, node.shape, {id}});
    std::swap(transposed.shape[rank - 2], transposed.shape[rank - 1]);
    Fold(id, static_cast<NodeId>(nodes_.size()) - 1, View::Dense(node.shape, order));
  }

  // Node `id` is read from memory through `view`, and `stored` is what to put there.
  void Fold(NodeId id, NodeId stored, const View& view) {
    if (!cuts_.try_emplace(id, Cut{static_cast<int>(folds_.size()), view.strides}).second) return;
    folds_.push_back(MakeStage({stored}, false));
    folds_.back().boundary.outputs.resize(1);
  }

  Stage MakeStage(absl::Span<const NodeId> outputs, bool reads_folds) const {
    const auto is_cut = [&](NodeId id) { return reads_folds && cuts_.contains(id); };
    auto [region, sources] = ExtractRegion(nodes_, outputs, is_cut);
    Stage stage{std::move(region)};
    for (const NodeId source : sources) {
      if (is_cut(source)) {
        stage.inputs.push_back(~cuts_.at(source).fold);
        stage.boundary.inputs.push_back({.strides = cuts_.at(source).strides, .constant = true});
      } else {
        stage.inputs.push_back(nodes_[source].As<primitive::Input>()->index);
        stage.boundary.inputs.push_back(boundary_.inputs[stage.inputs.back()]);
      }
    }
    return stage;
  }

  std::vector<Node> nodes_;  // The region's, and then the transposes that packing adds.
  const std::vector<NodeId>& outputs_;
  const Boundary& boundary_;
  std::vector<std::optional<int64_t>> weight_bytes_;
  std::vector<std::optional<View>> views_;
  absl::flat_hash_map<NodeId, Cut> cuts_;
  std::vector<Stage> folds_;
};

}  // namespace

Folding FoldConstants(const Region& region, const Boundary& boundary) {
  return Folder(region, boundary).Run();
}

}  // namespace shapevm
