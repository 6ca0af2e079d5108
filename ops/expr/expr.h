// Scalar expressions, for indices and values alike, which are simplified as they are built. Their
// numbers may be open sizes, and a simplification then needs a proof.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "ops/ir/dtype.h"
#include "ops/ir/scalar_op.h"
#include "ops/ir/view.h"

namespace shapevm {

// A position in an ExprPool. Equal expressions have equal ids, and operands have lower ones.
using ExprId = int;
using ExprIds = absl::InlinedVector<ExprId, 6>;

// What a skeleton hands to a hook: logical coordinates, then the results of its own operation.
enum class Variable : uint8_t { kBatch, kRow, kColumn, kInner, kDepth, kLane, kFirstResult };

constexpr Variable Result(int number) {
  return static_cast<Variable>(static_cast<int>(Variable::kFirstResult) + number);
}

// "row", "result0".
std::string Name(Variable variable);

// Both ends are included.
struct Range {
  Size low;
  Size high;

  bool operator==(const Range& other) const {
    return Same(low, other.low) && Same(high, other.high);
  }
  bool IsWithin(Size first, Size end) const { return IsAtMost(first, low) && IsBelow(high, end); }
  Size Magnitude() const { return Greater(-low, high); }
};

struct Expr {
  enum class Kind : uint8_t {
    kConstant,  // `number` holds the bits.
    kVariable,  // `number` is the Variable.
    kSum,       // number + the sum of factors[i] * operands[i].
    kQuotient,  // operands[0] / number, where the dividend is never negative.
    kModulo,    // operands[0] % number, likewise.
    kScalar,    // op(operands...).
    kLoad,      // Element operands[0] of buffer `number` if operands[1] holds, else zero.
    kCheck,     // operands[0] as an index into `number` elements. A fault if operands[1] holds.
                // The constant operands[2] says whether a negative one counts from the end.
    kAfter,     // operands[0], once operands[1] has been checked.
  };

  Kind kind;
  DType type;
  Size number = 0;
  absl::InlinedVector<ExprId, 3> operands;
  absl::InlinedVector<Size, 3> factors;
  ScalarOp op = ScalarOp::kCast;

  // An i64 whose range is known is an *index*: algebra applies to it, and it may run in 32 bits.
  std::optional<Range> range;

  uint32_t variables = 0;     // A bit for each Variable that it depends on.
  bool reads_memory = false;  // Whether it is or depends on a load.

  Variable variable() const { return static_cast<Variable>(number.value()); }  // Of a kVariable.
  bool Uses(Variable variable) const { return (variables >> static_cast<int>(variable) & 1) != 0; }
  bool UsesResults() const { return variables >> static_cast<int>(Result(0)) != 0; }
  bool Is(ScalarOp scalar_op) const { return kind == Kind::kScalar && op == scalar_op; }
};

// An index as offset + the sum of factor * atom, where no atom is itself a sum or a constant.
struct LinearForm {
  struct Term {
    ExprId atom;
    Size factor;
  };
  absl::InlinedVector<Term, 6> terms;
  Size offset = 0;
};

// The value of a float type's bits.
double FloatFromBits(DType type, int64_t bits);

class ExprPool {
 public:
  // References last until the next expression is built.
  const Expr& operator[](ExprId id) const { return exprs_[id]; }

  int size() const { return static_cast<int>(exprs_.size()); }

  bool is_open() const { return is_open_; }  // Whether any expression has an open size.

  ExprId Constant(DType type, Size bits);
  ExprId Index(Size value);
  ExprId Bool(bool value) { return Constant(DType::kBool, value ? 1 : 0); }
  std::optional<int64_t> AsConstant(ExprId id) const;  // Unless it is open.
  std::optional<double> AsFloat(ExprId id) const;  // A float constant, perhaps cast without loss.

  // An index in [0, size).
  ExprId Coordinate(Variable variable, Size size);
  ExprId Value(Variable variable, DType type);

  // Index algebra. Division rounds down, and divisors are positive.
  ExprId MultiplyAdd(ExprId a, Size factor, ExprId b);
  ExprId Quotient(ExprId dividend, Size divisor);
  ExprId Modulo(ExprId dividend, Size divisor);
  ExprId Dot(absl::Span<const ExprId> indices, absl::Span<const Size> factors);
  LinearForm Linear(ExprId index) const;
  ExprId Sum(LinearForm form);

  // Row-major positions and their coordinates.
  ExprId Flatten(absl::Span<const ExprId> coordinates, const Shape& shape);
  ExprIds Unflatten(ExprId position, const Shape& shape);

  // `type` is the result's. Halves are only loaded, selected and cast, to and from f32.
  ExprId Apply(ScalarOp op, DType type, absl::Span<const ExprId> operands);
  ExprId Cast(ExprId value, DType type) { return Apply(ScalarOp::kCast, type, {value}); }
  ExprId Less(ExprId a, ExprId b) { return Apply(ScalarOp::kLess, DType::kBool, {a, b}); }
  ExprId And(ExprId a, ExprId b) { return Apply(ScalarOp::kAnd, DType::kBool, {a, b}); }
  ExprId Not(ExprId a) { return Apply(ScalarOp::kNot, DType::kBool, {a}); }
  ExprId Select(ExprId condition, ExprId a, ExprId b);

  ExprId Load(int buffer, DType type, ExprId index, ExprId guard);
  ExprId Check(ExprId index, Size size, ExprId guard, bool from_end = true);

  // `value`, made to depend on `check` if it does not already.
  ExprId After(ExprId value, ExprId check);

  // `root` with each key replaced, simplified anew.
  ExprId Replace(ExprId root, absl::flat_hash_map<ExprId, ExprId> replacements);
  ExprId Substitute(ExprId root, const absl::flat_hash_map<Variable, ExprId>& replacements);

  // The same expression as `root` is in another pool.
  ExprId Import(const ExprPool& other, ExprId root);

  // `root` with each open size at its value, simplified anew. That records no guard.
  ExprId Specialize(ExprId root);

  // Everything that `roots` depend on, operands first, short of what `skip` accepts.
  std::vector<ExprId> Reach(
      absl::Span<const ExprId> roots,
      absl::FunctionRef<bool(ExprId)> skip = [](ExprId) { return false; }) const;

  // How far an index moves when `variable` goes from 0 to `distance`, with all else at 0. Open
  // sizes are nominal, so this is for cost models.
  int64_t Step(ExprId index, Variable variable, int64_t distance = 1) const;

 private:
  ExprId Intern(Expr&& expr);
  ExprId& Bucket(const Expr& expr);
  void Grow();
  ExprId Rebuild(const Expr& expr);

  // algebra.cc
  struct Coarse {
    ExprId quotient;
    Size unit;
  };
  Range RangeOf(const LinearForm& form) const;
  bool JoinDigits(LinearForm& form);
  std::optional<ExprId> QuotientWithoutDividing(const LinearForm& form, Size divisor);
  std::optional<Coarse> Coarsen(LinearForm form, Size multiple);
  ExprId IsNegative(ExprId index);
  std::optional<ExprId> ApplyToIndices(ScalarOp op, ExprId a, ExprId b);

  std::vector<Expr> exprs_;

  // A hash table of ids, chained through `next_`. Planning spends much of its time here, and this
  // one stores no second copy of an expression.
  static constexpr ExprId kNone = -1;
  std::vector<ExprId> buckets_;
  std::vector<ExprId> next_;
  ExprId zero_ = kNone;
  bool is_open_ = false;
};

}  // namespace shapevm
