// Matrix-vector products, as row programs.
#include <algorithm>
#include <utility>

#include "ops/fuse/rewrite/rewrite.h"
#include "ops/fuse/unpacking.h"
#include "ops/ir/added_products.h"

namespace shapevm {
namespace {

// Tensor cores waste rows at no cost, since memory sets the pace. The scalar cores do not.
constexpr int64_t kMaxThinHalves = 1;
constexpr int64_t kMaxThinScalars = 4;
constexpr int64_t kMaxTinyResult = 64;

// Small weights stay in the cache. So a few more rows cost next to nothing, and where their number
// is open, they then need no kernel of another kind.
constexpr int64_t kMaxSmallWeights = 1 << 16;
constexpr int64_t kMaxThinOpenRows = 8;

// Fewer weights do better in a row program, which spreads them over more of the GPU.
constexpr int64_t kMinGemvWeights = 1 << 18;

// From this many plain weights on, a row program is faster again, unless a norm comes before it.
constexpr int64_t kMinStreamedWeights = 1 << 25;

// The longest way from a norm's reduction to its result.
constexpr int kMaxNormSteps = 12;

// Restates a vector operand over the product's [1, columns, inner], back to the reductions of a
// norm. Each row of the program then repeats that norm, which costs less than a launch.
class NormLifter {
 public:
  NormLifter(Editor& editor, const Shape& shape) : editor_(editor), shape_(shape) {}

  NodeId Lift(NodeId id, int steps = kMaxNormSteps) {
    Shape shape = shape_;
    shape.back() = editor_[id].count();
    if (!FollowsNorm(id, steps))
      return editor_.Spread(editor_.Reshape(id, {shape.back()}), shape, {-1, -1, 0});
    Node node = editor_[id];
    for (NodeId& operand : node.operands) operand = Lift(operand, steps - 1);
    if (IsView(node)) {
      const bool repeats = !Same(editor_[node.operands[0]].shape, shape);
      return repeats ? editor_.Spread(node.operands[0], shape, {0, 1, -1}) : node.operands[0];
    }
    if (auto* reduce = std::get_if<primitive::Reduce>(&node.primitive)) reduce->axes = {2};
    node.shape = shape;
    return editor_.Add(std::move(node));
  }

  bool FollowsNorm(NodeId id, int steps = kMaxNormSteps) {
    if (const auto found = follows_norm_.find({id, steps}); found != follows_norm_.end())
      return found->second;
    const bool follows = FindNorm(id, steps);
    return follows_norm_[{id, steps}] = follows;
  }

 private:
  // A vector along the inner axis, or a scalar.
  bool Fits(NodeId id) const {
    const Node& node = editor_[id];
    return node.count() == 1 ||
           (Same(node.count(), shape_.back()) && Same(node.shape.back(), node.count()));
  }

  bool FindNorm(NodeId id, int steps) {
    const Node& node = editor_[id];
    const auto fits = [&](NodeId each) { return Fits(each); };
    if (steps == 0 || !Fits(id) || !std::ranges::all_of(node.operands, fits)) return false;
    if (const auto* reduce = node.As<primitive::Reduce>()) {
      return reduce->combiner == Combiner::kSum && node.count() == 1 &&
             editor_[node.operands[0]].count() > 1;
    }
    if (const auto* restride = node.As<primitive::Restride>()) {
      const bool keeps_order = editor_[node.operands[0]].count() == 1 ||
                               (node.count() > 1 && restride->steps.back() == 1);
      if (!keeps_order) return false;
    }
    const auto follows = [&](NodeId each) { return FollowsNorm(each, steps - 1); };
    return (IsView(node) || node.Is<primitive::Elementwise>()) &&
           std::ranges::any_of(node.operands, follows);
  }

  Editor& editor_;
  const Shape& shape_;
  absl::flat_hash_map<std::pair<NodeId, int>, bool> follows_norm_;
};

bool IsThin(const Editor& editor, const Node& matmul) {
  const Shape& shape = matmul.shape;
  const int64_t rows = Typical(shape[shape.size() - 2]);
  const int64_t columns = Typical(shape.back());
  int64_t most = IsHalf(editor[matmul.operands[0]].dtype) ? kMaxThinHalves : kMaxThinScalars;
  if (matmul.IsOpen() && IsAtMost(editor[matmul.operands[1]].count(), kMaxSmallWeights))
    most = kMaxThinOpenRows;
  const bool is_thin = std::min(rows, columns) <= most || rows * columns <= kMaxTinyResult;
  Shape products = shape;
  products.push_back(editor[matmul.operands[0]].shape.back());
  return (is_thin || products.back() == 1) && IsValidShape(products);
}

// The result is in the ComputeType.
NodeId AsRowProgram(Editor& editor, const Node& matmul) {
  const auto rank = std::ssize(matmul.shape);
  const DType type = ComputeType(matmul.dtype);

  // Both operands become [batch..., rows, columns, inner].
  Shape shape = matmul.shape;
  shape.push_back(editor[matmul.operands[0]].shape.back());
  Dims a_axes = AllAxes(rank);
  a_axes.insert(a_axes.end() - 1, -1);
  Dims b_axes = AllAxes(rank);
  b_axes[rank - 2] = -1;
  b_axes.push_back(rank - 2);
  const bool is_vector = rank == 2 && Same(shape[0], 1) && shape[2] > 1;
  const NodeId a = is_vector ? NormLifter(editor, shape).Lift(matmul.operands[0])
                             : editor.Spread(matmul.operands[0], shape, a_axes);
  const NodeId b = editor.Spread(matmul.operands[1], shape, b_axes);

  const NodeId products = editor.Apply(ScalarOp::kMul, editor.Cast(a, type), editor.Cast(b, type));
  const bool is_outer_product = std::exchange(shape.back(), 1) == 1;
  const NodeId sums =
      is_outer_product
          ? products
          : editor.Add({primitive::Reduce{Combiner::kSum, {rank}}, type, shape, {products}});
  return editor.Reshape(sums, matmul.shape);
}

// A Deinterleave as a matmul of its own, by its own columns of the weights.
Node DeinterleaveAsMatmul(Editor& editor, const Node& deinterleave) {
  Node matmul = editor[deinterleave.operands[0]];
  const int64_t columns = deinterleave.shape.back();
  matmul.operands[1] = editor.Slice(matmul.operands[1], static_cast<int>(matmul.shape.size()) - 1,
                                    deinterleave.As<primitive::Deinterleave>()->first, columns,
                                    matmul.shape.back() / columns);
  matmul.shape = deinterleave.shape;
  return matmul;
}

}  // namespace

void LowerThinMatmuls(Editor& editor, RegionFacts& facts) {
  const auto has_own_kernel = [&](const Node& matmul) {
    const NodeId weights = matmul.operands[1];
    const size_t axis = matmul.shape.size() - 2;
    const Node& stored = editor[editor.Base(weights)];
    const auto* input = stored.As<primitive::Input>();
    const bool is_plain = input != nullptr && facts.boundary().inputs[input->index].constant &&
                          IsHalf(stored.dtype) && Same(matmul.shape[axis], 1);
    const bool is_packed = facts.Unpacks(weights) && !stored.Is<primitive::Gather>();
    if ((!is_plain && !is_packed) || editor[weights].count() < kMinGemvWeights ||
        !IsGemv(matmul.shape[axis], editor[weights].shape[axis])) {
      return false;
    }
    const NodeId row = matmul.operands[0];
    if (is_plain && editor[weights].count() >= kMinStreamedWeights &&
        !NormLifter(editor, editor[row].shape).FollowsNorm(row)) {
      return false;
    }
    return facts.LayoutOf(weights).strides[axis] == 1;
  };
  const auto is_lowered = [&](const Node& matmul) {
    return IsThin(editor, matmul) && !has_own_kernel(matmul);
  };
  const std::vector<bool> added = FindAddedProducts(facts.region());
  absl::flat_hash_map<NodeId, NodeId> unrounded;  // The sums of the products that are only added.
  const auto lower = [&](NodeId id, const Node& matmul) {
    const NodeId sums = AsRowProgram(editor, matmul);
    editor.Replace(id, editor.Cast(sums, matmul.dtype));
    if (added[id]) unrounded[id] = sums;
  };
  const auto is_unrounded = [&](NodeId x) {
    return added[x] && unrounded.contains(editor.Base(x));
  };
  const auto widen = [&](NodeId x) {
    return is_unrounded(x) ? editor.Rebase(x, unrounded.at(editor.Base(x)))
                           : editor.Cast(x, DType::kF32);
  };
  for (NodeId id = 0; id < editor.original_count(); ++id) {
    const Node& node = editor[id];
    if (node.Is<primitive::Deinterleave>() && is_lowered(editor[node.operands[0]])) {
      lower(id, DeinterleaveAsMatmul(editor, node));
    } else if (node.Is<primitive::Matmul>() && is_lowered(node)) {
      lower(id, node);
    } else if (editor.Is(id, ScalarOp::kAdd) && std::ranges::any_of(node.operands, is_unrounded)) {
      const NodeId left = widen(node.operands[0]);
      const NodeId sum = editor.Apply(ScalarOp::kAdd, left, widen(node.operands[1]));
      editor.Replace(id, editor.Cast(sum, node.dtype));
    }
  }
}

}  // namespace shapevm
