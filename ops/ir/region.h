// Regions: pure graphs of primitives with known shapes, which are all that a device runs.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "ops/ir/dtype.h"
#include "ops/ir/scalar_op.h"
#include "ops/ir/view.h"

namespace shapevm {

class Symbols;

// Nothing here is implicit: axes are not negative, and shapes and types already agree. Open sizes
// are equal only if they are the Same.
namespace primitive {

// (): the region's input number `index`.
struct Input {
  int index;
  bool operator==(const Input&) const = default;
};

// (): elements that the host knew while recording, in row-major order.
struct Literal {
  std::string bytes;
  bool operator==(const Literal&) const = default;
};

// (): an open size, as an i64 of rank 0.
struct Number {
  Size size;
  bool operator==(const Number& other) const { return Same(size, other.size); }
};

// (): 0, 1, 2, ... as an i64 vector.
struct Iota {
  bool operator==(const Iota&) const = default;
};

// (operands of the node's shape...)
struct Elementwise {
  ScalarOp op;
  bool operator==(const Elementwise&) const = default;
};

// (x): reads x from the coordinates `starts`; a step along result axis i moves steps[i] along x's
// axis axes[i]. A step of 0 stays in place, and its entry in `axes` is -1. Several result axes may
// move along one of x's. That covers transposes, slices, flips, broadcasts and sliding windows.
// Every read is in bounds.
struct Restride {
  Shape starts;
  Dims axes;
  Dims steps;
  bool operator==(const Restride& other) const {
    return axes == other.axes && steps == other.steps && Same(starts, other.starts);
  }

  // Reads x's first element for every one of `shape`, until an axis is given a step.
  static Restride Still(size_t source_rank, const Shape& shape) {
    return {Shape(source_rank), Dims(shape.size(), -1), Dims(shape.size())};
  }

  // The view of the result, given the view of x.
  template <typename Numbers>
  Strided<Numbers> Apply(const Strided<Numbers>& source, const Numbers& shape) const;
};

// (x): the same elements in row-major order.
struct Reshape {
  bool operator==(const Reshape&) const = default;
};

// (x, fill of rank 0): x at the coordinates `before`, wholly inside the result; fill elsewhere.
struct Pad {
  Shape before;
  bool operator==(const Pad& other) const { return Same(before, other.before); }
};

// (parts...): from 2 to kMaxParts of them.
struct Concat {
  static constexpr int kMaxParts = 32;
  int axis;
  bool operator==(const Concat&) const = default;
};

// (x, one i64 index of the node's shape per axis of x...): result[c] = x[index0[c], index1[c],
// ...]. An index out of range fails the run, and gathers NaN where the run goes on. An axis that
// merely passes through takes a Restride of an Iota.
struct Gather {
  bool from_end = true;     // Whether a negative index counts from the end.
  bool of_weights = false;  // It chooses a product's weights, which are too large to store again.
  bool operator==(const Gather&) const = default;
};

// (x): joins the elements along `axes`, which ascend and stay in the result with size 1. The arg
// forms give the i64 row-major position within those axes.
struct Reduce {
  Combiner combiner;
  Dims axes;
  bool operator==(const Reduce&) const = default;
};

// (x): running sums or products.
struct Scan {
  Combiner combiner;
  int axis;
  bool exclusive;
  bool reverse;
  bool operator==(const Scan&) const = default;
};

// (x): the i64 positions along `axis` of the k best elements, best first, where k is the result's
// size there. NaN ranks above every number, -0 equals 0, and ties go to the lower position.
// The elements themselves are a Gather.
struct TopK {
  int axis;
  bool largest;
  bool operator==(const TopK&) const = default;
};

// (x, updates, one i64 index of the updates' shape per axis of x...): x, with each update joined
// into the element that its indices name, in row-major order. Indices may count from the end. One
// out of range fails the run, and its update is skipped where the run goes on.
struct Scatter {
  Combiner combiner;
  bool unique;  // The recorder knows that no two updates meet.
  bool operator==(const Scatter&) const = default;
};

// (a [batch..., m, k], b [batch..., k, n]) gives [batch..., m, n]. Halves are summed in f32, and
// added_products.h says where the sums stay so.
struct Matmul {
  bool is_convolution = false;  // Users can choose the precision of those apart.
  bool operator==(const Matmul&) const = default;
};

// The next five are composite. rules/composite.h gives their meaning in the primitives above, and
// a device expands them before it runs a region.

// (query [batch, heads, queries, depth], key [batch, key heads, keys, depth], value [batch, key
// heads, keys, columns], mask?, sinks?, lengths?) gives [batch, heads, queries, columns]. The mask
// is [batch, heads, queries, keys]: a bool hides what is false, and anything else is added to the
// scores. The sinks [heads] are one more score in each row's softmax, whose value is zero. The i64
// lengths [batch, 1, 1, 1] count the filled keys, of which the queries are the last.
struct Attention {
  DType score_type;
  double scale;
  double softcap = 0;  // 0 for none.
  bool causal = false;
  int64_t left_window = -1;  // Negative for no limit, as is the next.
  int64_t right_window = -1;
  Size past = 0;  // The first query's position among the keys, unless there are lengths.
  bool has_mask = false;
  bool has_sinks = false;
  bool has_lengths = false;
  bool operator==(const Attention& other) const;

  bool HasMasking() const {
    return has_mask || has_lengths || causal || left_window >= 0 || right_window >= 0;
  }
};

// (levels, scales, zero points?): (level - zero point) * scale. The levels are in the result's
// row-major order; narrow ones are unsigned and packed into u8, lowest bits first. The other two
// have the result's shape, but with one entry for each block along `axis`.
struct Dequantize {
  int bits;
  int axis;
  int64_t block;
  bool operator==(const Dequantize&) const = default;
};

// (x [rows, inner], weights [columns, inner], scales?, zero points?) gives [rows, columns], as a
// Matmul by the transposed weights does. With `bits`, the weights are levels as in Dequantize, in
// whole blocks, and the other two have an entry for each block of each column. Zero points of u8
// are packed like levels, and the default is the middle level.
//
// With experts, those three have one more axis in front, and a last operand gives each row's i64
// position along it. Halves then give f32.
struct Linear {
  int bits = 0;
  int64_t block = 0;
  bool has_zero_points = false;
  bool has_experts = false;
  bool operator==(const Linear&) const = default;
};

// (x [n, channels, space...], weights [filters, channels / groups, window...]) gives [n, filters,
// places...]. x has `before` zeros in front, and as many behind as the windows reach. With one
// channel a group, halves give f32.
struct Convolution {
  int64_t groups;
  Dims strides;
  Dims dilations;
  Shape before;
  bool operator==(const Convolution& other) const {
    return groups == other.groups && strides == other.strides && dilations == other.dilations &&
           Same(before, other.before);
  }
};

// (inputs [steps, layers, batch, gates * hidden], weights [layers, gates * hidden, hidden], initial
// [states, layers, batch, hidden], bias?, active?) gives [states, steps, layers, batch, hidden]:
// the states of independent recurrent layers after each step. All but the weights are in their
// ComputeType. A GRU resets its recurrent product, whose bias is [layers, 1, gates * hidden].
// States rest where the bool `active` [steps, layers, batch, 1] is false.
struct Recurrence {
  enum class Cell : uint8_t { kRnn, kGru, kLstm };
  Cell cell;
  bool has_active = false;
  bool operator==(const Recurrence&) const = default;

  int gates() const { return cell == Cell::kRnn ? 1 : cell == Cell::kGru ? 3 : 4; }
};

// The rest are never recorded. The GPU's own rewrites make them, and may give a Matmul operands
// that are narrower than its result.

// (x): x, stored in row-major order.
struct Copy {
  bool operator==(const Copy&) const = default;
};

// (a Matmul that nothing but its two or four Deinterleaves reads): every second or fourth column.
struct Deinterleave {
  int first;
  bool operator==(const Deinterleave&) const = default;
};

// (x, weights): a Convolution of an x that has its padding already, summed without tensor cores.
struct Stencil {
  int64_t groups;
  Dims strides;
  Dims dilations;
  bool operator==(const Stencil&) const = default;
};

// A Recurrence whose steps are one kernel. Its hidden size is a multiple of 8.
struct Chain {
  Recurrence recurrence;
  int64_t units;  // The rest of the hidden size is padding, and stays zero.
  bool operator==(const Chain&) const = default;
};

// (q, k): their matrix product in f32, which only elementwise work on the way to an Attend reads.
struct Scores {
  int attention;  // Keeps apart those of several Attends that share q and k.
  bool operator==(const Scores&) const = default;
};

// (scores, v, sinks?): the softmax of the scores over their last axis, times v. The sinks have one
// more score for each row, as in Attention.
struct Attend {
  // Which rows give zeros instead of NaN.
  enum class Guard : uint8_t { kNone, kMaskedRows, kNanRows };
  Guard guard;
  bool operator==(const Attend&) const = default;
};

}  // namespace primitive

using Primitive =
    std::variant<primitive::Input, primitive::Literal, primitive::Number, primitive::Iota,
                 primitive::Elementwise, primitive::Restride, primitive::Reshape, primitive::Pad,
                 primitive::Concat, primitive::Gather, primitive::Reduce, primitive::Scan,
                 primitive::TopK, primitive::Scatter, primitive::Matmul, primitive::Attention,
                 primitive::Dequantize, primitive::Linear, primitive::Convolution,
                 primitive::Recurrence, primitive::Copy, primitive::Deinterleave,
                 primitive::Stencil, primitive::Chain, primitive::Scores, primitive::Attend>;

// A position in Region::nodes().
using NodeId = int;

struct Node {
  Primitive primitive;
  DType dtype;
  Shape shape;
  absl::InlinedVector<NodeId, 4> operands;

  template <typename P>
  const P* As() const {
    return std::get_if<P>(&primitive);
  }
  template <typename... P>
  bool Is() const {
    return (std::holds_alternative<P>(primitive) || ...);
  }
  Size count() const { return ElementCount(shape); }
  bool IsComposite() const {
    return Is<primitive::Attention, primitive::Dequantize, primitive::Linear,
              primitive::Convolution, primitive::Recurrence>();
  }

  // Whether its shape or its primitive has an open size.
  bool IsOpen() const;
  void ReplaceSizes(absl::FunctionRef<Size(Size)> replace);

  size_t Hash() const;
  bool operator==(const Node& other) const {
    return dtype == other.dtype && operands == other.operands && Same(shape, other.shape) &&
           primitive == other.primitive;
  }
};

// Whether the node only renames its operand's elements.
inline bool IsView(const Node& node) { return node.Is<primitive::Restride, primitive::Reshape>(); }

// Immutable. Operands come before their users, every node leads to an output, no node is empty, and
// the inputs are numbered from 0 in the order of their nodes. Any node can be an output, an Input
// too, and one node can be several outputs.
class Region {
 public:
  // A recorded region with open sizes has symbols of its own, which have no guards. Whoever runs it
  // gives them values, and answers for the nodes' suiting each other at those.
  Region(std::vector<Node> nodes, std::vector<NodeId> outputs,
         std::shared_ptr<const Symbols> symbols = nullptr);

  const std::vector<Node>& nodes() const { return nodes_; }
  const Node& node(NodeId id) const { return nodes_[id]; }
  const std::vector<NodeId>& outputs() const { return outputs_; }
  const Symbols* symbols() const { return symbols_.get(); }

  // The region with one of `sizes` in the place of each symbol.
  Region At(absl::Span<const Size> sizes) const;

  // Computed once, at construction.
  size_t hash() const { return hash_; }

  bool operator==(const Region& other) const;

 private:
  size_t hash_;
  std::vector<Node> nodes_;
  std::vector<NodeId> outputs_;
  std::shared_ptr<const Symbols> symbols_;
};

}  // namespace shapevm
