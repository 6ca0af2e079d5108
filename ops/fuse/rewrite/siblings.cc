// Joins projections of one operand, such as Q, K and V, into one launch.
#include <algorithm>
#include <map>
#include <vector>

#include "ops/fuse/rewrite/rewrite.h"

namespace shapevm {
namespace {

// A constant as it was stored, short of views and casts.
bool IsWeight(const Editor& editor, const Boundary& boundary, NodeId id) {
  if (editor[id].IsOpen()) return false;
  id = editor.Base(id);
  if (editor.Is(id, ScalarOp::kCast)) id = editor.Base(editor.Operand(id));
  const auto* input = editor[id].As<primitive::Input>();
  return input != nullptr ? boundary.inputs[input->index].constant
                          : editor[id].Is<primitive::Literal>();
}

class SiblingMerger {
 public:
  SiblingMerger(Editor& editor, const Boundary& boundary) : editor_(editor), boundary_(boundary) {}

  template <typename Product>
  void Run() {
    std::map<std::vector<int64_t>, std::vector<NodeId>> by_kind;
    for (NodeId id = 0; id < editor_.original_count(); ++id) {
      if (editor_[id].Is<Product>() && IsProjection(editor_, boundary_, id))
        by_kind[KindOf(editor_[id])].push_back(id);
    }
    for (const auto& [kind, siblings] : by_kind) {
      if (siblings.size() < 2 || siblings.size() > primitive::Concat::kMaxParts) continue;
      const Shape& first = editor_[siblings[0]].shape;
      const auto like_first = [&](NodeId id) { return editor_[id].shape == first; };
      const bool alike = std::ranges::all_of(siblings, like_first);
      if (alike && siblings.size() == 2) {
        Interleave(siblings);
      } else if (std::ranges::none_of(siblings, [&](NodeId id) { return WouldLoseBias(id); })) {
        Concatenate(siblings);
      }
    }
  }

 private:
  // What products must share to be joined.
  std::vector<int64_t> KindOf(const Node& product) const {
    std::vector<int64_t> kind = {product.operands[0], static_cast<int>(product.dtype)};
    if (const auto* matmul = product.As<primitive::Matmul>())
      kind.push_back(matmul->is_convolution);
    if (const auto* linear = product.As<primitive::Linear>()) {
      kind.insert(kind.end(), {linear->bits, linear->block});
      for (const NodeId table : product.operands)
        kind.push_back(static_cast<int>(editor_[table].dtype));
    }
    return kind;
  }

  // One product with the columns of all: in turns, or one sibling's after another's.
  NodeId Join(const std::vector<NodeId>& siblings, bool in_turns) {
    Node product = editor_[siblings[0]];
    const int axis = product.Is<primitive::Matmul>() ? 1 : 0;
    product.shape[1] = 0;
    for (const NodeId id : siblings) product.shape[1] += editor_[id].shape[1];
    for (int operand = 1; operand < product.operands.size(); ++operand) {
      const Node& first = editor_[product.operands[operand]];
      Shape whole = first.shape;
      whole[axis] = product.shape[1];
      Node joined{primitive::Concat{in_turns ? axis + 1 : axis}, first.dtype,
                  in_turns ? first.shape : whole};
      for (const NodeId id : siblings) joined.operands.push_back(editor_.Operand(id, operand));
      if (in_turns) {
        joined.shape.insert(joined.shape.begin() + axis + 1, 1);
        for (NodeId& part : joined.operands) part = editor_.Reshape(part, joined.shape);
        joined.shape[axis + 1] = std::ssize(siblings);
      }
      product.operands[operand] = editor_.Reshape(editor_.Add(std::move(joined)), whole);
    }
    return editor_.Add(std::move(product));
  }

  // With their columns interleaved, one thread holds both results, as gate times up needs.
  void Interleave(const std::vector<NodeId>& pair) {
    const NodeId both = Join(pair, /*in_turns=*/true);
    for (int i = 0; i < 2; ++i) {
      const Node& own = editor_[pair[i]];
      editor_.Replace(pair[i],
                      editor_.Add({primitive::Deinterleave{i}, own.dtype, own.shape, {both}}));
    }
  }

  // A slice of a joint result has no epilogue, so a bias that cannot be joined would cost a launch.
  bool WouldLoseBias(NodeId matmul) const {
    NodeId id = matmul;
    do {
      id = editor_.Users(id).front();
    } while (id != Editor::kOutput && IsView(editor_[id]));
    const auto is_weight = [&](NodeId operand) {
      return IsWeight(editor_, boundary_, editor_.Base(operand));
    };
    return id != Editor::kOutput && editor_.Is(id, ScalarOp::kAdd) &&
           std::ranges::any_of(editor_[id].operands, is_weight) && !FindBias(matmul);
  }

  struct Bias {
    NodeId sum;
    NodeId vector;
  };

  // The addition of a constant row that is the matmul's only use, perhaps after a reshape.
  std::optional<Bias> FindBias(NodeId matmul) const {
    NodeId id = matmul;
    for (int step = 0; step < 2; ++step) {
      const absl::Span<const NodeId> users = editor_.Users(id);
      if (users.size() != 1 || users[0] == Editor::kOutput) break;
      const Node& user = editor_[users[0]];
      if (user.shape.empty() || !Same(user.shape.back(), editor_[matmul].shape[1]) ||
          !Same(user.count(), editor_[matmul].count()))
        break;
      if (editor_.Is(users[0], ScalarOp::kAdd))
        return AsBias(users[0], user.operands[user.operands[0] == id ? 1 : 0]);
      const auto* restride = user.As<primitive::Restride>();
      const bool keeps_order =
          restride != nullptr
              ? restride->Apply(Layout::Contiguous(editor_[id].shape), user.shape).IsContiguous()
              : user.Is<primitive::Reshape>();
      if (!keeps_order) break;
      id = users[0];
    }
    return std::nullopt;
  }

  std::optional<Bias> AsBias(NodeId sum, NodeId addend) const {
    const Shape& shape = editor_[sum].shape;
    const auto* restride = editor_[addend].As<primitive::Restride>();
    const NodeId vector = restride != nullptr ? editor_.Operand(addend) : addend;
    if (!IsWeight(editor_, boundary_, vector) || editor_[vector].count() != shape.back())
      return std::nullopt;
    if (restride != nullptr) {
      Shape along_last(shape.size(), 0);
      along_last.back() = 1;
      if (restride->Apply(Layout::Contiguous(editor_[vector].shape), shape).strides != along_last)
        return std::nullopt;
    }
    return Bias{sum, vector};
  }

  void Concatenate(const std::vector<NodeId>& siblings) {
    NodeId merged = Join(siblings, /*in_turns=*/false);
    const Node& product = editor_[merged];
    Node biases{primitive::Concat{0}, product.dtype, {product.shape[1]}};
    std::vector<NodeId> results;
    for (const NodeId id : siblings) {
      if (const std::optional<Bias> bias = FindBias(id)) {
        biases.operands.push_back(editor_.Reshape(bias->vector, {editor_[id].shape[1]}));
        results.push_back(bias->sum);
      }
    }
    if (results.size() == siblings.size()) {
      merged =
          editor_.Apply(ScalarOp::kAdd, merged,
                        editor_.Spread(editor_.Add(std::move(biases)), product.shape, {-1, 0}));
    } else {
      results = siblings;
    }

    int64_t start = 0;
    for (size_t i = 0; i < siblings.size(); ++i) {
      const int64_t columns = editor_[siblings[i]].shape[1];
      editor_.Replace(results[i], editor_.Reshape(editor_.Slice(merged, 1, start, columns),
                                                  editor_[results[i]].shape));
      start += columns;
    }
  }

  Editor& editor_;
  const Boundary& boundary_;
};

}  // namespace

bool IsProjection(const Editor& editor, const Boundary& boundary, NodeId product) {
  const Node& node = editor[product];
  const auto* linear = node.As<primitive::Linear>();
  const auto is_weight = [&](NodeId operand) { return IsWeight(editor, boundary, operand); };
  return (linear == nullptr || !linear->has_experts) && node.shape.size() == 2 &&
         !editor.IsReplaced(product) &&
         std::all_of(node.operands.begin() + 1, node.operands.end(), is_weight);
}

void MergeSiblings(Editor& editor, const Boundary& boundary) {
  SiblingMerger(editor, boundary).Run<primitive::Matmul>();
}

void MergePackedSiblings(Editor& editor, const Boundary& boundary) {
  SiblingMerger(editor, boundary).Run<primitive::Linear>();
}

}  // namespace shapevm
