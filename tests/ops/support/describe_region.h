// Prints a region, for a test to compare or to show when it fails.
#pragma once

#include <string>
#include <variant>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "ops/ir/region.h"

namespace shapevm::test {
namespace spelling {

using absl::StrCat;
using shapevm::Name;
using shapevm::ToString;

// What a node's line says before its operands, and after them.
struct Spelling {
  std::string name;
  std::string parameters;
};

inline std::string Abbreviate(absl::string_view bytes) {
  constexpr size_t kShown = 32;
  return StrCat(absl::BytesToHexString(bytes.substr(0, kShown)),
                bytes.size() > kShown ? "..." : "");
}

struct Speller {
  Spelling operator()(const primitive::Input& p) { return {"input", StrCat(" ", p.index)}; }
  Spelling operator()(const primitive::Literal& p) {
    return {"literal", StrCat(" bytes=", Abbreviate(p.bytes))};
  }
  Spelling operator()(const primitive::Number& p) {
    return {"number", StrCat(" ", p.size.value())};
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
                   " window=", ToString(Dims{p.left_window, p.right_window}),
                   " past=", p.past.value())};
  }
  Spelling operator()(const primitive::Dequantize& p) {
    return {"dequantize", StrCat(" bits=", p.bits, " axis=", p.axis, " block=", p.block)};
  }
  Spelling operator()(const primitive::Linear& p) {
    return {"linear", StrCat(" bits=", p.bits, " block=", p.block)};
  }
  Spelling operator()(const primitive::Convolution& p) {
    return {"convolution",
            StrCat(" groups=", p.groups, " strides=", ToString(p.strides),
                   " dilations=", ToString(p.dilations), " before=", ToString(p.before))};
  }
  Spelling operator()(const primitive::Copy& /*p*/) { return {"copy"}; }
  Spelling operator()(const primitive::Deinterleave& p) {
    return {"deinterleave", StrCat(" first=", p.first)};
  }
  Spelling operator()(const primitive::Recurrence& p) {
    return {"recurrence", absl::StrCat(" gates=", p.gates())};
  }
  Spelling operator()(const primitive::Chain& p) {
    return {"chain", absl::StrCat(" gates=", p.recurrence.gates())};
  }
  Spelling operator()(const primitive::Stencil& p) {
    return {"stencil", StrCat(" groups=", p.groups, " strides=", ToString(p.strides),
                              " dilations=", ToString(p.dilations))};
  }
  Spelling operator()(const primitive::Scores& p) {
    return {"scores", StrCat(" attention=", p.attention)};
  }
  Spelling operator()(const primitive::Attend& p) {
    return {"attend", StrCat(" guard=", static_cast<int>(p.guard))};
  }
};

// " %1, %2", or nothing.
inline std::string Listed(absl::Span<const NodeId> ids) {
  return ids.empty() ? "" : StrCat(" %", absl::StrJoin(ids, ", %"));
}

}  // namespace spelling

// One line a node: "%3 = reduce.sum %2 axes=[1] : f32[4,1]".
inline std::string DescribeRegion(const Region& region) {
  std::string text;
  for (size_t id = 0; id < region.nodes().size(); ++id) {
    const Node& node = region.nodes()[id];
    const auto [name, parameters] = std::visit(spelling::Speller(), node.primitive);
    absl::StrAppend(&text, "%", id, " = ", name, spelling::Listed(node.operands), parameters, " : ",
                    shapevm::Name(node.dtype), shapevm::ToString(node.shape), "\n");
  }
  return absl::StrCat(text, "return", spelling::Listed(region.outputs()), "\n");
}

}  // namespace shapevm::test
