// Keeps the gates of a recurrent cell in the epilogue of the matmul that computes them.
#include <algorithm>

#include "ops/fuse/rewrite/rewrite.h"

namespace shapevm {
namespace {

constexpr int kGates = 4;

}  // namespace

void DeinterleaveGates(Editor& editor) {
  for (NodeId id = 0; id < editor.original_count(); ++id) {
    const Node& matmul = editor[id];
    if (!matmul.Is<primitive::Matmul>() || editor.IsReplaced(id)) continue;
    const Size columns = matmul.shape.back();
    absl::Span<const NodeId> users = editor.Users(id);
    if (users.size() == 1 && users[0] != Editor::kOutput) {
      const Node& user = editor[users[0]];
      if (user.Is<primitive::Reshape>() && !user.shape.empty() && Same(user.shape.back(), columns))
        users = editor.Users(users[0]);
    }
    if (users.size() != kGates || columns.is_open() || columns % kGates != 0) continue;
    const auto as_gate = [&](NodeId user) {
      return editor.AsColumns(user, columns / kGates, kGates);
    };
    if (!std::ranges::all_of(users, [&](NodeId user) { return as_gate(user).has_value(); }))
      continue;

    Shape shape = matmul.shape;
    shape.back() = columns / kGates;
    for (const NodeId user : users) {
      const primitive::Deinterleave gate{static_cast<int>(as_gate(user).value_or(0))};
      editor.Replace(
          user, editor.Reshape(editor.Add({gate, matmul.dtype, shape, {id}}), editor[user].shape));
    }
  }
}

}  // namespace shapevm
