#include "ops/fuse/placement.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "ops/fuse/coordinates.h"

namespace shapevm {
namespace {

// These bound the size of a kernel, and so its compile time.
constexpr int kMaxOperandsAtHome = 128;
constexpr int kMaxReductions = 8;
constexpr int kMaxTaps = 32;

// How many floating nodes may lie between a node and those at home that it reads.
constexpr int kMaxDetour = 16;

class Placer {
 public:
  Placer(const Region& region, const std::vector<Layout>& layouts)
      : region_(region), layouts_(layouts), places_(region.nodes().size()) {}

  Placement Run() && {
    for (NodeId id = 0; id < places_.size(); ++id) {
      const Node& node = region_.node(id);
      Place& place = places_[id];
      for (const NodeId operand : node.operands) {
        place.site = std::max(place.site, places_[operand].site);
      }
      if (node.Is<primitive::Deinterleave>()) {
        place.home = JoinDeinterleave(id, sites_[place.site]);
      } else if (node.Is<primitive::Attend>()) {
        place.home = CloseAttention(id, sites_[place.site]);
      } else if (IsAnchor(node)) {
        if (!JoinRowProgram(id)) OpenSite(id);
      } else if (place.site >= 0 && sites_[place.site].operand_count < kMaxOperandsAtHome &&
                 !ComparesPositions(region_, node)) {
        place.home = FindHome(node, place.site);
      }
      if (place.home) sites_[place.site].operand_count += static_cast<int>(node.operands.size());
    }
    return {std::move(sites_), std::move(places_)};
  }

 private:
  void OpenSite(NodeId id) {
    const Node& node = region_.node(id);
    Site& site = sites_.emplace_back();
    site.anchors = {{id}};
    places_[id].site = static_cast<int>(sites_.size()) - 1;
    if (node.Is<primitive::Scatter>()) {
      OpenScatter(node, site);
    } else if (node.Is<primitive::Matmul>()) {
      places_[id].home = OpenMatmul(node, site);
    } else if (node.Is<primitive::Stencil>()) {
      places_[id].home = OpenStencil(node, site);
    } else if (node.Is<primitive::Chain>()) {
      site.group.operation = family::Matmul{};  // It stores its own states, so nothing is at home.
    } else if (node.Is<primitive::Scores>()) {
      places_[id].home = OpenAttention(node, site);
    } else {
      places_[id].home = OpenRows(node, site);
    }
  }

  void OpenScatter(const Node& node, Site& site) {
    const auto& scatter = *node.As<primitive::Scatter>();
    const Layout& updates = layouts_[node.operands[1]];
    const Dims order = scatter.unique ? updates.AxisOrder() : AllAxes(updates.shape.size());
    ExprIds& at = site.anchors[0].reads.emplace_back();
    const Size columns = Spread(site.group.exprs, Variable::kColumn, updates.shape, order, at);
    site.group.operation = family::Scatter{columns, scatter.combiner, scatter.unique};
  }

  // The coordinates of a stack of matrices.
  static ExprIds Matrices(ExprPool& exprs, const Shape& shape, Variable row, Variable column) {
    const size_t rank = shape.size();
    ExprIds at;
    Spread(exprs, Variable::kBatch, shape, AllAxes(rank - 2), at);
    at[rank - 2] = exprs.Coordinate(row, shape[rank - 2]);
    at[rank - 1] = exprs.Coordinate(column, shape[rank - 1]);
    return at;
  }

  // Reads both operands of a product, and returns its sizes: batches, rows, columns and inner.
  Shape ReadProduct(const Node& node, Site& site, Variable column, Variable inner) const {
    const Shape& a = region_.node(node.operands[0]).shape;
    const Shape& b = region_.node(node.operands[1]).shape;
    site.anchors.back().reads = {Matrices(site.group.exprs, a, Variable::kRow, inner),
                                 Matrices(site.group.exprs, b, inner, column)};
    const Size rows = a[a.size() - 2];
    return {node.count() / (rows * b.back()), rows, b.back(), a.back()};
  }

  ExprIds OpenMatmul(const Node& node, Site& site) const {
    const Shape sizes = ReadProduct(node, site, Variable::kColumn, Variable::kInner);
    site.group.operation =
        family::Matmul{.batches = sizes[0],
                       .rows = sizes[1],
                       .columns = sizes[2],
                       .inner = sizes[3],
                       .is_convolution = node.As<primitive::Matmul>()->is_convolution};
    return Matrices(site.group.exprs, node.shape, Variable::kRow, Variable::kColumn);
  }

  ExprIds JoinDeinterleave(NodeId id, Site& site) const {
    site.anchors.push_back({id});
    auto& matmul = std::get<family::Matmul>(site.group.operation);
    matmul.sums_per_column = static_cast<int>(matmul.columns / region_.node(id).shape.back());
    return Matrices(site.group.exprs, region_.node(id).shape, Variable::kRow, Variable::kColumn);
  }

  // Where neighboring windows share nothing along the last axis, each of its taps is a line too.
  ExprIds OpenStencil(const Node& node, Site& site) const {
    ExprPool& exprs = site.group.exprs;
    const auto& [groups, strides, dilations] = *node.As<primitive::Stencil>();
    const Dims window = Pinned(region_.node(node.operands[1]).shape);
    const size_t last = window.size() - 1;
    const bool slides =
        dilations.back() == 1 && strides.back() < window[last] && window[last] <= kMaxTaps;
    family::Stencil stencil{.rows = node.shape[last],
                            .columns = window[0],
                            .taps = slides ? static_cast<int>(window[last]) : 1,
                            .stride = slides ? static_cast<int>(strides.back()) : 1};

    ExprIds at;
    Dims axes = AllAxes(last);
    axes.erase(axes.begin() + 1);
    stencil.batches = Spread(exprs, Variable::kBatch, node.shape, axes, at);
    at[1] = exprs.Coordinate(Variable::kColumn, stencil.columns);
    at[last] = exprs.Coordinate(Variable::kRow, stencil.rows);

    ExprIds filter;
    axes.erase(axes.begin());
    if (!slides) axes.push_back(static_cast<int64_t>(last));
    axes.push_back(1);
    stencil.lines = static_cast<int>(Spread(exprs, Variable::kInner, window, axes, filter));
    filter[0] = at[1];

    ExprIds x = at;
    x[1] = exprs.MultiplyAdd(exprs.Quotient(at[1], window[0] / groups), window[1], filter[1]);
    x[last] = exprs.Coordinate(Variable::kDepth, stencil.line_length());
    for (size_t axis = 2; axis < (slides ? last : last + 1); ++axis)
      x[axis] = exprs.Dot({x[axis], filter[axis]}, {strides[axis - 2], dilations[axis - 2]});
    if (slides) filter[last] = exprs.Coordinate(Variable::kDepth, stencil.taps);

    site.anchors[0].reads = {x, filter};
    site.group.operation = stencil;
    return at;
  }

  ExprIds OpenAttention(const Node& node, Site& site) const {
    const Shape sizes = ReadProduct(node, site, Variable::kInner, Variable::kDepth);
    site.group.operation = family::Attention{sizes[0], sizes[1], sizes[2], sizes[3]};
    return Matrices(site.group.exprs, node.shape, Variable::kRow, Variable::kInner);
  }

  ExprIds CloseAttention(NodeId id, Site& site) const {
    const Node& node = region_.node(id);
    site.anchors.push_back({id});
    auto& attention = std::get<family::Attention>(site.group.operation);
    attention.columns = ReadProduct(node, site, Variable::kColumn, Variable::kInner)[2];
    attention.guard = node.As<primitive::Attend>()->guard;
    return Matrices(site.group.exprs, node.shape, Variable::kRow, Variable::kColumn);
  }

  // Reductions, scans and sorts see their operand as rows, counted in the order of its memory.
  ExprIds OpenRows(const Node& node, Site& site) {
    ExprPool& exprs = site.group.exprs;
    const Layout& source = layouts_[node.operands[0]];
    const auto* reduce = node.As<primitive::Reduce>();
    const auto* scan = node.As<primitive::Scan>();
    const auto* top_k = node.As<primitive::TopK>();
    Dims along =
        reduce != nullptr ? reduce->axes : Dims{scan != nullptr ? scan->axis : top_k->axis};
    Dims across;
    Dims along_in_memory;
    for (const int64_t axis : source.AxisOrder()) {
      (absl::c_linear_search(along, axis) ? along_in_memory : across).push_back(axis);
    }
    if (reduce != nullptr && !IsArg(reduce->combiner)) along = along_in_memory;

    ExprIds& read = site.anchors[0].reads.emplace_back();
    const Size rows = Spread(exprs, Variable::kRow, source.shape, across, read);
    ExprIds at = read;
    const Size columns = Spread(exprs, Variable::kColumn, source.shape, along, read);
    if (reduce != nullptr) {
      site.group.operation = family::Reduce{rows, columns};
    } else if (scan != nullptr) {
      site.group.operation = family::Scan{rows, columns, scan->combiner, scan->exclusive};
      ExprId& column = read[scan->axis];
      if (scan->reverse) column = exprs.MultiplyAdd(column, -1, exprs.Index(columns - 1));
      at = read;
    } else {
      const Size k = Spread(exprs, Variable::kColumn, node.shape, along, at);
      site.group.operation = family::Sort{rows, columns, k, top_k->largest};
    }
    return at;
  }

  // Adds a reduction to the row program that it depends on, or else to the latest one.
  bool JoinRowProgram(NodeId id) {
    const Node& node = region_.node(id);
    const auto* reduce = node.As<primitive::Reduce>();
    if (reduce == nullptr || sites_.empty()) return false;
    const NodeId source = node.operands[0];
    const Shape& shape = region_.node(source).shape;
    const auto fits = [&](int number) -> std::optional<ExprIds> {
      Site& site = sites_[number];
      const auto* program = std::get_if<family::Reduce>(&site.group.operation);
      if (program == nullptr || site.anchors.size() == kMaxReductions) return std::nullopt;
      std::optional<ExprIds> read =
          places_[source].site == number ? places_[source].home : std::nullopt;
      if (!read) read = ElementCoordinates(site, shape);
      if (!read || !IsComputable(source, *read, number) ||
          !ReducesColumns(site.group.exprs, *program, *reduce, shape, *read)) {
        return std::nullopt;
      }
      return read;
    };
    for (const int number : {places_[source].site, static_cast<int>(sites_.size()) - 1}) {
      std::optional<ExprIds> at = number < 0 ? std::nullopt : fits(number);
      if (!at) continue;
      sites_[number].anchors.push_back({id, {*at}});
      for (const int64_t axis : reduce->axes) (*at)[axis] = sites_[number].group.exprs.Index(0);
      places_[id] = {number, std::move(at)};
      return true;
    }
    return false;
  }

  static bool ReducesColumns(ExprPool& exprs, const family::Reduce& program,
                             const primitive::Reduce& reduce, const Shape& shape,
                             const ExprIds& at) {
    ExprIds along;
    Shape sizes;
    for (size_t axis = 0; axis < at.size(); ++axis) {
      const bool reduced = absl::c_linear_search(reduce.axes, static_cast<int64_t>(axis));
      if (exprs[at[axis]].Uses(reduced ? Variable::kRow : Variable::kColumn)) return false;
      if (!reduced) continue;
      along.push_back(at[axis]);
      sizes.push_back(shape[axis]);
    }
    if (!Same(ElementCount(sizes), program.columns)) return false;
    return !IsArg(reduce.combiner) ||
           exprs.Flatten(along, sizes) == exprs.Coordinate(Variable::kColumn, program.columns);
  }

  // The coordinates of a tensor with one element for each (row, column) of a row program.
  std::optional<ExprIds> ElementCoordinates(Site& site, const Shape& shape) {
    const Node& anchor = region_.node(site.anchors[0].node);
    const Node& source = region_.node(anchor.operands[0]);
    if (!anchor.Is<primitive::Reduce>() || !Same(source.count(), ElementCount(shape))) {
      return std::nullopt;
    }
    const ExprIds& read = site.anchors[0].reads[0];
    if (Same(source.shape, shape)) return read;
    return site.group.exprs.Unflatten(site.group.exprs.Flatten(read, source.shape), shape);
  }

  std::optional<ExprIds> FindHome(const Node& node, int site) {
    if (node.Is<primitive::Copy>()) return places_[node.operands[0]].home;
    if (IsView(node)) {
      const std::optional<ExprIds>& from = places_[node.operands[0]].home;
      if (!from) return std::nullopt;
      return ResultCoordinates(sites_[site].group.exprs, region_, node, *from);
    }
    const bool gathers_earlier_data =
        node.Is<primitive::Gather>() && places_[node.operands[0]].site < site;
    if (!node.Is<primitive::Elementwise>() && !gathers_earlier_data) return std::nullopt;

    std::optional<ExprIds> at;
    for (const NodeId operand : node.operands) {
      if (!at && places_[operand].site == site) at = places_[operand].home;
    }
    if (!at) at = ElementCoordinates(sites_[site], node.shape);
    const auto is_computable = [&](NodeId operand) { return IsComputable(operand, *at, site); };
    return at && std::ranges::all_of(node.operands, is_computable) ? at : std::nullopt;
  }

  bool IsComputable(NodeId id, const ExprIds& at, int site) {
    int steps = kMaxDetour;
    return IsComputable(id, at, site, steps);
  }

  // Whether the thread at the site's own variables can compute the node at `at`.
  bool IsComputable(NodeId id, const ExprIds& at, int site, int& steps) {
    const Node& node = region_.node(id);
    if (places_[id].site < site) return true;
    if (places_[id].home) return *places_[id].home == at;
    if (--steps < 0) return false;
    if (IsView(node)) {
      const ExprIds from = OperandCoordinates(sites_[site].group.exprs, node,
                                              region_.node(node.operands[0]).shape, at);
      return IsComputable(node.operands[0], from, site, steps);
    }
    const auto is_computable = [&](NodeId operand) {
      return IsComputable(operand, at, site, steps);
    };
    return node.Is<primitive::Elementwise>() && std::ranges::all_of(node.operands, is_computable);
  }

  const Region& region_;
  const std::vector<Layout>& layouts_;
  std::vector<Site> sites_;
  std::vector<Place> places_;
};

}  // namespace

bool IsAnchor(const Node& node) {
  return node.Is<primitive::Reduce, primitive::Scan, primitive::TopK, primitive::Scatter,
                 primitive::Matmul, primitive::Deinterleave, primitive::Stencil, primitive::Chain,
                 primitive::Scores, primitive::Attend>();
}

bool ComparesPositions(const Region& region, const Node& node) {
  const auto* elementwise = node.As<primitive::Elementwise>();
  if (elementwise == nullptr ||
      (elementwise->op != ScalarOp::kLess && elementwise->op != ScalarOp::kLessEqual)) {
    return false;
  }
  return std::ranges::any_of(node.operands, [&](NodeId id) {
    while (IsView(region.node(id))) id = region.node(id).operands[0];
    return region.node(id).Is<primitive::Iota>();
  });
}

Placement PlaceNodes(const Region& region, const std::vector<Layout>& layouts) {
  return Placer(region, layouts).Run();
}

}  // namespace shapevm
