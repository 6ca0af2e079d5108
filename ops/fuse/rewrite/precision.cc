// Lets f32 programs use the tensor cores' f16 rate.
#include "ops/fuse/rewrite/rewrite.h"

namespace shapevm {

NodeId RoundToHalf(Editor& editor, NodeId x) {
  const NodeId base = editor.Base(x);
  Node rounded = editor[base];
  if (!rounded.Is<primitive::Pad>()) return editor.Rebase(x, editor.Cast(base, DType::kF16));
  rounded.dtype = DType::kF16;
  for (NodeId& operand : rounded.operands) {
    operand = editor.Rebase(operand, editor.Cast(editor.Base(operand), DType::kF16));
  }
  return editor.Rebase(x, editor.Add(std::move(rounded)));
}

void RoundMatmulsToHalf(Editor& editor) {
  for (NodeId id = 0; id < editor.original_count(); ++id) {
    if (!editor[id].Is<primitive::Matmul>() || editor[id].dtype != DType::kF32 ||
        editor.IsReplaced(id))
      continue;
    Node node = editor[id];
    for (NodeId& operand : node.operands) operand = RoundToHalf(editor, operand);
    editor.Replace(id, editor.Add(std::move(node)));
  }
}

}  // namespace shapevm
