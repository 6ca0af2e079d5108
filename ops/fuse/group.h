// Groups: one family's operation, with expressions for what it loads and what it stores.
#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include "ops/expr/expr.h"
#include "ops/ir/region.h"

namespace shapevm {

// Memory that a schedule's expressions load and store, by position in Schedule::slots.
struct Slot {
  enum class Kind : uint8_t { kInput, kOutput, kLiteral, kTemporary };

  Kind kind;
  int number;  // Of the input, the output or the Literal node.
  DType type;
  Size count;
  int alignment = kMaxAlignment;  // Of element 0, in bytes.
  bool constant =
      false;  // No launch writes it, so a kernel may read it before its predecessor ends.

  // The widest access that a kernel makes.
  static constexpr int kMaxAlignment = 16;

  // The least that the GPU moves to or from its memory.
  static constexpr int kSectorBytes = 32;
};

struct Store {
  int slot;
  ExprId index;
  ExprId value;
};

// Each struct names the Variables that its expressions and the group's stores may use. A group's
// results have its operand's ComputeType, and positions are indices.
namespace family {

// Stores `value` at (column), where it is Result(0).
struct Map {
  Shape shape;  // What the columns run over, in row-major order.
  ExprId value;
};

// A row program. Reduction i joins its `value` at (row, column) over the columns, and later ones
// and the stores see the total as Result(i). Stores that use no column happen once a row.
struct Reduce {
  struct Reduction {
    Combiner combiner;
    ExprId value;
  };
  Size rows;
  Size columns;
  std::vector<Reduction> reductions;

  // Whether the columns are the parts of a split, whose number differs among ranges of sizes.
  bool joins_parts = false;
};

// Result(0) at (row, column) joins `value` over the columns up to there.
struct Scan {
  Size rows;
  Size columns;
  Combiner combiner;
  bool exclusive;
  ExprId value;
};

// Result(0) at (row, column), for a column below k, is where the row has its next best `value`.
struct Sort {
  Size rows;
  Size columns;
  Size k;
  bool largest;
  ExprId value;
};

// Joins an update's `value` at each (column) into element `index` of its slot, or skips it if
// `index` is -1. The group has no other store.
struct Scatter {
  Size columns;
  Combiner combiner;
  bool unique;
  std::vector<Store> updates;  // Two only if it is unique, and then they are independent.
};

// Result(0) at (batch, row, column) sums a at (batch, row, inner) times b at (batch, inner,
// column).
struct Matmul {
  Size batches;
  Size rows;
  Size columns;
  Size inner;
  ExprId a;  // In the operands' own type, as is b.
  ExprId b;

  // If it is 2 or 4, the stores see so many columns as one, whose sums are Result(1) and onward.
  int sums_per_column = 1;
  bool is_convolution = false;

  // If it is positive, a batch reads what was stored by the one so many before it.
  int chain_stride = 0;

  // A single row may come with its norm. Each of these f32 values at (inner) is summed, and later
  // ones and `a` see the total as Result(i).
  std::vector<ExprId> norm_sums;
};

// A convolution as a sum of one-dimensional ones, each along a *line* of x. Result(0) at (batch,
// row, column) sums over the lines (inner) and the taps (depth): x at (batch, inner, stride * row +
// depth, column) times the filter at (inner, depth, column). The columns are the channels.
struct Stencil {
  Size batches;
  Size rows;
  Size columns;
  int lines;
  int taps;
  int stride;
  ExprId x;  // In the operands' own type, as is the filter. Its place on the line is kDepth.
  ExprId filter;

  Size line_length() const { return (rows - 1) * stride + taps; }
};

// Result(0) at (batch, row, inner) sums q at (batch, row, depth) times k at (batch, depth, inner),
// and gives `score`. Result(1) at (batch, row, column) sums the scores' softmax times v at (batch,
// inner, column).
struct Attention {
  Size batches;
  Size rows;
  Size keys;
  Size depth;
  Size columns;
  primitive::Attend::Guard guard;
  ExprId q;  // In the operands' own type, as are k and v.
  ExprId k;
  ExprId score;
  ExprId v;
  ExprId sink;  // One more f32 score at (batch, row), with no value. It is -inf for none.
};

}  // namespace family

struct Group {
  ExprPool exprs;
  std::variant<family::Map, family::Reduce, family::Scan, family::Sort, family::Scatter,
               family::Matmul, family::Stencil, family::Attention>
      operation;
  std::vector<Store> stores;

  // The sizes that the operation runs over.
  Shape Extents() const;

  // The expressions that the operation itself reads.
  std::vector<ExprId> Operands() const;

  void SubstituteInStores(const absl::flat_hash_map<Variable, ExprId>& replacements);

  // Every load among the operands and the stores.
  std::vector<ExprId> Loads() const;
  bool Reads(int slot) const;
};

// A region as groups that run one after another.
struct Schedule {
  std::vector<Slot> slots;
  std::vector<Group> groups;
};

// The type in which a slot holds elements of `type`. A stored bool may be any byte.
constexpr DType StoredType(DType type) { return type == DType::kBool ? DType::kU8 : type; }

// The group that copies `count` elements of a StoredType from one slot to another.
Group CopyGroup(int from, int to, DType type, Size count);

}  // namespace shapevm
