// Splits the projection of a gated MLP whose two halves are stored as one matrix of weights.
#include <algorithm>

#include "ops/fuse/rewrite/column_path.h"
#include "ops/fuse/rewrite/rewrite.h"

namespace shapevm {
namespace {

// The product for `count` of its columns, from `start` on.
NodeId PartOf(Editor& editor, Node product, int64_t start, int64_t count) {
  const int axis = product.Is<primitive::Linear>() ? 0 : 1;
  for (NodeId& table : absl::MakeSpan(product.operands).subspan(1))
    table = editor.Slice(table, axis, start, count);
  product.shape[1] = count;
  return editor.Add(std::move(product));
}

void SplitHalves(Editor& editor, NodeId product) {
  const ColumnPath path(editor, product);
  const absl::Span<const NodeId> halves = path.branches();
  if (halves.size() != 2) return;
  const int64_t half = editor[product].shape[1] / 2;
  const std::optional<int64_t> first = editor.AsColumns(halves[0], half, 1);
  const std::optional<int64_t> second = editor.AsColumns(halves[1], half, 1);
  if (!first || !second || std::min(*first, *second) != 0 || *first + *second != half) return;
  for (const auto& [slice, start] : {std::pair(halves[0], *first), std::pair(halves[1], *second)})
    path.Reroute(slice, PartOf(editor, editor[product], start, half), start, 1);
}

}  // namespace

void SplitGatedProjections(Editor& editor, const Boundary& boundary) {
  for (NodeId id = 0; id < editor.original_count(); ++id) {
    const Node& node = editor[id];
    if ((node.Is<primitive::Matmul, primitive::Linear>()) && IsProjection(editor, boundary, id) &&
        IsMultiple(node.shape[1], 2)) {
      SplitHalves(editor, id);
    }
  }
}

}  // namespace shapevm
