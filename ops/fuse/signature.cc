#include "ops/fuse/signature.h"

#include <algorithm>

#include "base/overloaded.h"

namespace shapevm {
namespace {

class Signer {
 public:
  Signer(const Group& group, const std::vector<Slot>& slots)
      : group_(group), slots_(slots), numbers_(group.exprs.size(), -1) {}

  GroupSignature Run() && {
    signature_.words.reserve(8 * numbers_.size());
    AddOperation();
    for (const Size extent : group_.Extents()) Add(extent);
    for (const ExprId operand : group_.Operands()) Add(Number(operand));
    for (const Store& store : group_.stores)
      Add(Ordinal(store.slot), Number(store.index), Number(store.value));
    return std::move(signature_);
  }

 private:
  void AddWord(auto word) { signature_.words.push_back(static_cast<int64_t>(word)); }
  void AddWord(Size size) { Add(size.formula_number(), size.offset()); }

  template <typename... Words>
  void Add(Words... words) {
    (AddWord(words), ...);
  }

  // What Extents and Operands leave out.
  void AddOperation() {
    Add(group_.operation.index(), group_.stores.size());
    std::visit(
        Overloaded{
            [&](const family::Map& map) { Add(map.shape.size()); },
            [&](const family::Reduce& program) {
              Add(program.reductions.size());
              for (const auto& reduction : program.reductions) Add(reduction.combiner);
            },
            [&](const family::Scan& scan) { Add(scan.combiner, scan.exclusive); },
            [&](const family::Sort& sort) { Add(sort.k, sort.largest); },
            [&](const family::Scatter& scatter) {
              Add(scatter.combiner, scatter.unique, scatter.updates.size());
              for (const Store& update : scatter.updates) Add(Ordinal(update.slot));
            },
            [&](const family::Matmul& matmul) {
              Add(matmul.sums_per_column, matmul.is_convolution, matmul.chain_stride,
                  matmul.norm_sums.size());
            },
            [&](const family::Stencil& stencil) { Add(stencil.taps, stencil.stride); },
            [&](const family::Attention& attention) { Add(attention.depth, attention.guard); },
        },
        group_.operation);
  }

  // Describes a slot where it first appears.
  int64_t Ordinal(int number) {
    const int64_t ordinal = std::ranges::find(signature_.slots, number) - signature_.slots.begin();
    if (ordinal == std::ssize(signature_.slots)) {
      const Slot& slot = slots_[number];
      signature_.slots.push_back(number);
      Add(kSlotTag, slot.type, slot.count, slot.alignment, slot.constant);
    }
    return ordinal;
  }

  // Likewise an expression. Storage bounds how deep these are.
  int Number(ExprId id) {
    if (numbers_[id] >= 0) return numbers_[id];
    const Expr& expr = group_.exprs[id];
    for (const ExprId operand : expr.operands) Number(operand);
    const Size number =
        expr.kind == Expr::Kind::kLoad ? Size(Ordinal(static_cast<int>(expr.number))) : expr.number;
    Add(kExprTag, expr.kind, expr.type, expr.op, number, expr.range.value_or(Range{0, -1}).high,
        expr.operands.size());
    for (const ExprId operand : expr.operands) Add(numbers_[operand]);
    for (const Size factor : expr.factors) Add(factor);
    return numbers_[id] = count_++;
  }

  static constexpr int kSlotTag = -1;
  static constexpr int kExprTag = -2;

  const Group& group_;
  const std::vector<Slot>& slots_;
  GroupSignature signature_;
  std::vector<int> numbers_;  // One an expression.
  int count_ = 0;
};

}  // namespace

GroupSignature SignatureOf(const Group& group, const std::vector<Slot>& slots) {
  return Signer(group, slots).Run();
}

}  // namespace shapevm
