#include "ops/ir/region.h"

#include <type_traits>
#include <utility>

#include "absl/hash/hash.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/hash.h"
#include "base/overloaded.h"

namespace shapevm {
namespace {

using absl::StrCat;

size_t HashParameters(const Primitive& primitive) {
  using namespace primitive;  // NOLINT(google-build-using-namespace)
  return std::visit(
      Overloaded{
          [](const Input& p) { return HashWords(p.index); },
          [](const Literal& p) { return absl::HashOf(p.bytes); },
          [](const Elementwise& p) { return HashWords(p.op); },
          [](const Restride& p) { return HashWords(p.starts, p.axes, p.steps); },
          [](const Pad& p) { return HashWords(p.before); },
          [](const Concat& p) { return HashWords(p.axis); },
          [](const Gather& p) { return HashWords(p.from_end); },
          [](const Reduce& p) { return HashWords(p.combiner, p.axes); },
          [](const Scan& p) { return HashWords(p.combiner, p.axis, p.exclusive, p.reverse); },
          [](const TopK& p) { return HashWords(p.axis, p.largest); },
          [](const Scatter& p) { return HashWords(p.combiner, p.unique); },
          [](const Attention& p) {
            return absl::HashOf(p.score_type, p.scale, p.softcap, p.causal, p.left_window,
                                p.right_window, p.past);
          },
          [](const Dequantize& p) { return HashWords(p.bits, p.axis, p.block); },
          [](const Convolution& p) { return HashWords(p.strides, p.dilations, p.before); },
          [](const Deinterleave& p) { return HashWords(p.parity); },
          [](const Scores& p) { return HashWords(p.attention); },
          [](const Attend& p) { return HashWords(p.guard); },
          []<typename P>(const P&) {
            static_assert(std::is_empty_v<P>);
            return size_t{0};
          }},
      primitive);
}

// What a node's line says before its operands, and after them.
struct Spelling {
  std::string name;
  std::string parameters;
};

std::string Abbreviate(absl::string_view bytes) {
  constexpr size_t kShown = 32;
  return StrCat(absl::BytesToHexString(bytes.substr(0, kShown)),
                bytes.size() > kShown ? "..." : "");
}

struct Speller {
  Spelling operator()(const primitive::Input& p) { return {"input", StrCat(" ", p.index)}; }
  Spelling operator()(const primitive::Literal& p) {
    return {"literal", StrCat(" bytes=", Abbreviate(p.bytes))};
  }
  Spelling operator()(const primitive::Iota& /*p*/) { return {"iota"}; }
  Spelling operator()(const primitive::Elementwise& p) { return {std::string(Name(p.op))}; }
  Spelling operator()(const primitive::Restride& p) {
    return {"restride", StrCat(" starts=", ToString(p.starts), " axes=", ToString(p.axes),
                               " steps=", ToString(p.steps))};
  }
  Spelling operator()(const primitive::Reshape& /*p*/) { return {"reshape"}; }
  Spelling operator()(const primitive::Pad& p) {
    return {"pad", StrCat(" before=", ToString(p.before))};
  }
  Spelling operator()(const primitive::Concat& p) { return {"concat", StrCat(" axis=", p.axis)}; }
  Spelling operator()(const primitive::Gather& p) {
    return {"gather", p.from_end ? "" : " from_end=0"};
  }
  Spelling operator()(const primitive::Reduce& p) {
    return {StrCat("reduce.", Name(p.combiner)), StrCat(" axes=", ToString(p.axes))};
  }
  Spelling operator()(const primitive::Scan& p) {
    return {StrCat("scan.", Name(p.combiner)),
            StrCat(" axis=", p.axis, p.exclusive ? " exclusive" : "", p.reverse ? " reverse" : "")};
  }
  Spelling operator()(const primitive::TopK& p) {
    return {"top_k", StrCat(" axis=", p.axis, p.largest ? " largest" : " smallest")};
  }
  Spelling operator()(const primitive::Scatter& p) {
    return {StrCat("scatter.", Name(p.combiner)), p.unique ? " unique" : ""};
  }
  Spelling operator()(const primitive::Matmul& /*p*/) { return {"matmul"}; }
  Spelling operator()(const primitive::Attention& p) {
    return {StrCat("attention.", Name(p.score_type)),
            StrCat(" scale=", p.scale, " softcap=", p.softcap, p.causal ? " causal" : "",
                   " window=", ToString({p.left_window, p.right_window}), " past=", p.past)};
  }
  Spelling operator()(const primitive::Dequantize& p) {
    return {"dequantize", StrCat(" bits=", p.bits, " axis=", p.axis, " block=", p.block)};
  }
  Spelling operator()(const primitive::Convolution& p) {
    return {"convolution",
            StrCat(" groups=", p.groups, " strides=", ToString(p.strides),
                   " dilations=", ToString(p.dilations), " before=", ToString(p.before))};
  }
  Spelling operator()(const primitive::Copy& /*p*/) { return {"copy"}; }
  Spelling operator()(const primitive::Deinterleave& p) {
    return {"twin", StrCat(" parity=", p.parity)};
  }
  Spelling operator()(const primitive::Scores& p) {
    return {"scores", StrCat(" attention=", p.attention)};
  }
  Spelling operator()(const primitive::Attend& p) {
    return {"attend", StrCat(" guard=", static_cast<int>(p.guard))};
  }
};

// " %1, %2", or nothing.
std::string Listed(absl::Span<const NodeId> ids) {
  return ids.empty() ? "" : StrCat(" %", absl::StrJoin(ids, ", %"));
}

}  // namespace

View primitive::Restride::Apply(const View& source, const Shape& shape) const {
  View view{shape, Dims(shape.size()), source.offset};
  for (size_t axis = 0; axis < starts.size(); ++axis) {
    view.offset += starts[axis] * source.strides[axis];
  }
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    // An axis of size 1 never takes its step, which may be too large to multiply.
    if (axes[axis] >= 0 && shape[axis] > 1) {
      view.strides[axis] = steps[axis] * source.strides[axes[axis]];
    }
  }
  return view;
}

size_t Node::Hash() const {
  return HashWords(primitive.index(), HashParameters(primitive), dtype, shape, operands);
}

Region::Region(std::vector<Node> nodes, std::vector<NodeId> outputs)
    : hash_(HashWords(outputs)), nodes_(std::move(nodes)), outputs_(std::move(outputs)) {
  for (const Node& node : nodes_) hash_ = HashWords(hash_, node.Hash());
}

std::string Region::ToString() const {
  std::string text;
  for (size_t id = 0; id < nodes_.size(); ++id) {
    const Node& node = nodes_[id];
    const auto [name, parameters] = std::visit(Speller(), node.primitive);
    absl::StrAppend(&text, "%", id, " = ", name, Listed(node.operands), parameters, " : ",
                    Name(node.dtype), shapevm::ToString(node.shape), "\n");
  }
  return StrCat(text, "return", Listed(outputs_), "\n");
}

}  // namespace shapevm
