// Keeps gates whose columns take turns in the epilogue of the matmul that computes them.
#include <algorithm>

#include "ops/fuse/rewrite/column_path.h"
#include "ops/fuse/rewrite/rewrite.h"

namespace shapevm {

void DeinterleaveGates(Editor& editor) {
  for (NodeId id = 0; id < editor.original_count(); ++id) {
    const Node& matmul = editor[id];
    if (!matmul.Is<primitive::Matmul>() || editor.IsReplaced(id)) continue;
    const ColumnPath path(editor, id);
    const int64_t gates = std::ssize(path.branches());
    const Size columns = matmul.shape.back();
    if ((gates != 2 && gates != 4) || columns.is_open() || columns % gates != 0) continue;
    const auto as_gate = [&](NodeId branch) {
      return editor.AsColumns(branch, columns / gates, gates);
    };
    if (!std::ranges::all_of(path.branches(), [&](NodeId x) { return as_gate(x).has_value(); }))
      continue;

    Shape shape = matmul.shape;
    shape.back() = columns / gates;
    for (const NodeId branch : path.branches()) {
      const int first = static_cast<int>(as_gate(branch).value_or(0));
      const NodeId gate = editor.Add({primitive::Deinterleave{first}, matmul.dtype, shape, {id}});
      path.Reroute(branch, gate, first, gates);
    }
  }
}

}  // namespace shapevm
