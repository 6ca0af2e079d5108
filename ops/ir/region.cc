#include "ops/ir/region.h"

#include <algorithm>
#include <tuple>
#include <type_traits>
#include <utility>

#include "absl/hash/hash.h"
#include "base/hash.h"
#include "base/overloaded.h"
#include "ops/ir/host_tensor.h"
#include "ops/size/substitution.h"

namespace shapevm {
namespace {

size_t HashParameters(const Primitive& primitive) {
  using namespace primitive;  // NOLINT(google-build-using-namespace)
  return std::visit(
      Overloaded{
          [](const Input& p) { return HashWords(p.index); },
          [](const Literal& p) { return absl::HashOf(p.bytes); },
          [](const Number& p) { return HashWords(p.size); },
          [](const Elementwise& p) { return HashWords(p.op); },
          [](const Restride& p) { return HashWords(p.starts, p.axes, p.steps); },
          [](const Pad& p) { return HashWords(p.before); },
          [](const Concat& p) { return HashWords(p.axis); },
          [](const Gather& p) { return HashWords(p.from_end, p.of_weights); },
          [](const Reduce& p) { return HashWords(p.combiner, p.axes); },
          [](const Scan& p) { return HashWords(p.combiner, p.axis, p.exclusive, p.reverse); },
          [](const TopK& p) { return HashWords(p.axis, p.largest); },
          [](const Scatter& p) { return HashWords(p.combiner, p.unique); },
          [](const Matmul& p) { return HashWords(p.is_convolution); },
          [](const Attention& p) {
            return absl::HashOf(p.score_type, p.scale, p.softcap, p.causal, p.left_window,
                                p.right_window, HashWords(p.past));
          },
          [](const Dequantize& p) { return HashWords(p.bits, p.axis, p.block); },
          [](const Linear& p) { return HashWords(p.bits, p.block); },
          [](const Convolution& p) { return HashWords(p.strides, p.dilations, p.before); },
          [](const Recurrence& p) { return HashWords(p.cell); },
          [](const Deinterleave& p) { return HashWords(p.first); },
          [](const Stencil& p) { return HashWords(p.strides, p.dilations); },
          [](const Chain& p) { return HashWords(p.recurrence.cell); },
          [](const Scores& p) { return HashWords(p.attention); },
          [](const Attend& p) { return HashWords(p.guard); },
          []<typename P>(const P&) {
            static_assert(std::is_empty_v<P>);
            return size_t{0};
          }},
      primitive);
}

// The sizes among a primitive's parameters.
template <typename AnyPrimitive>
auto SizesOf(AnyPrimitive& any) {
  using namespace primitive;  // NOLINT(google-build-using-namespace)
  using Sizes = absl::Span<std::conditional_t<std::is_const_v<AnyPrimitive>, const Size, Size>>;
  if (auto* p = std::get_if<Restride>(&any)) return Sizes(p->starts);
  if (auto* p = std::get_if<Pad>(&any)) return Sizes(p->before);
  if (auto* p = std::get_if<Convolution>(&any)) return Sizes(p->before);
  if (auto* p = std::get_if<Number>(&any)) return Sizes(&p->size, 1);
  if (auto* p = std::get_if<Attention>(&any)) return Sizes(&p->past, 1);
  return Sizes();
}

}  // namespace

bool primitive::Attention::operator==(const Attention& other) const {
  const auto fixed = [](const Attention& p) {
    return std::tie(p.score_type, p.scale, p.softcap, p.causal, p.left_window, p.right_window,
                    p.has_mask, p.has_sinks, p.has_lengths);
  };
  return fixed(*this) == fixed(other) && Same(past, other.past);
}

template <typename Numbers>
Strided<Numbers> primitive::Restride::Apply(const Strided<Numbers>& source,
                                            const Numbers& shape) const {
  Strided<Numbers> view{shape, Numbers(shape.size()), source.offset};
  for (size_t axis = 0; axis < starts.size(); ++axis) {
    view.offset += starts[axis] * source.strides[axis];
  }
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    // An axis of size 1 never takes its step, which may be too large to multiply.
    if (axes[axis] >= 0 && !IsAtMost(shape[axis], 1)) {
      view.strides[axis] = steps[axis] * source.strides[axes[axis]];
    }
  }
  return view;
}

template View primitive::Restride::Apply(const View&, const Dims&) const;
template Layout primitive::Restride::Apply(const Layout&, const Shape&) const;

bool Node::IsOpen() const { return shapevm::IsOpen(shape) || shapevm::IsOpen(SizesOf(primitive)); }

void Node::ReplaceSizes(absl::FunctionRef<Size(Size)> replace) {
  for (const absl::Span<Size> sizes : {absl::MakeSpan(shape), SizesOf(primitive)}) {
    for (Size& size : sizes) {
      if (size.is_open()) size = replace(size);
    }
  }
  if (const auto* number = As<primitive::Number>(); number != nullptr && !number->size.is_open())
    primitive = primitive::Literal{std::string(AsBytes<int64_t>({number->size.value()}))};
}

size_t Node::Hash() const {
  return HashWords(primitive.index(), HashParameters(primitive), dtype, shape, operands);
}

Region::Region(std::vector<Node> nodes, std::vector<NodeId> outputs,
               std::shared_ptr<const Symbols> symbols)
    : hash_(HashWords(outputs, symbols ? symbols->Hash() : 0)),
      nodes_(std::move(nodes)),
      outputs_(std::move(outputs)),
      symbols_(std::move(symbols)) {
  for (const Node& node : nodes_) hash_ = HashWords(hash_, node.Hash());
}

Region Region::At(absl::Span<const Size> sizes) const {
  Substitution substitute([&](const Formula& symbol) { return sizes[symbol.symbol]; });
  std::vector<Node> nodes = nodes_;
  for (Node& node : nodes) node.ReplaceSizes(std::ref(substitute));
  return {std::move(nodes), outputs_};
}

bool Region::operator==(const Region& other) const {
  const bool same_symbols = symbols_ && other.symbols_ ? symbols_->HasFormulasOf(*other.symbols_)
                                                       : symbols_ == other.symbols_;
  return hash_ == other.hash_ && same_symbols && outputs_ == other.outputs_ &&
         nodes_ == other.nodes_;
}

}  // namespace shapevm
