#include "ops/fuse/fuse.h"

#include <bit>
#include <cmath>

#include "base/overloaded.h"
#include "ops/fuse/chain.h"
#include "ops/fuse/concats.h"
#include "ops/fuse/coordinates.h"
#include "ops/fuse/layout.h"
#include "ops/fuse/lowering.h"
#include "ops/fuse/merges.h"
#include "ops/fuse/placement.h"
#include "ops/fuse/storage.h"
#include "ops/fuse/ties.h"

namespace shapevm {
namespace {

// Writes out the groups that placement and storage have settled on.
class Scheduler {
 public:
  Scheduler(const Region& region, const Boundary& boundary)
      : region_(region),
        layouts_(ChooseLayouts(region, boundary)),
        placement_(PlaceNodes(region, layouts_)),
        storage_(ChooseStorage(region, boundary, layouts_, placement_)),
        concats_(FindInPlaceConcats(region, layouts_, storage_.stored)),
        locations_(region.nodes().size()),
        stored_at_site_(placement_.sites.size()) {
    AssignSlots(boundary);
  }

  Schedule Run() && {
    schedule_.groups.reserve(placement_.sites.size() + storage_.maps.size());
    auto map = storage_.maps.begin();
    for (int site = 0; site <= placement_.sites.size(); ++site) {
      for (; map != storage_.maps.end() && map->before == site; ++map) StoreFloating(map->node);
      if (site < placement_.sites.size()) AddSite(site);
    }
    for (const auto& [id, location] : copied_outputs_) AddMap(id, location);
    return std::move(schedule_);
  }

 private:
  int AddSlot(Slot::Kind kind, int number, const Node& node, int alignment = Slot::kMaxAlignment) {
    schedule_.slots.push_back({kind, number, StoredType(node.dtype), node.count(), alignment});
    return static_cast<int>(schedule_.slots.size()) - 1;
  }

  void AssignSlots(const Boundary& boundary) {
    for (NodeId id = 0; id < locations_.size(); ++id) {
      const auto* input = region_.node(id).As<primitive::Input>();
      if (input == nullptr) continue;
      const Boundary::Input& given = boundary.inputs[input->index];
      locations_[id] = {
          AddSlot(Slot::Kind::kInput, input->index, region_.node(id), given.alignment),
          given.strides};
      schedule_.slots.back().constant = given.constant;
    }
    for (int i = 0; i < boundary.outputs.size(); ++i) {
      const NodeId id = region_.outputs()[i];
      const Node& node = region_.node(id);
      Location location{AddSlot(Slot::Kind::kOutput, i, node, boundary.outputs[i].alignment),
                        Layout::Contiguous(node.shape).strides};
      if (storage_.stored[id] && !locations_[id]) {
        locations_[id] = std::move(location);
      } else {
        copied_outputs_.emplace_back(id, std::move(location));
      }
    }
    for (NodeId id = 0; id < locations_.size(); ++id) {
      const Node& node = region_.node(id);
      if (node.Is<primitive::Literal>() && !IsUniform(node)) {
        locations_[id] = {AddSlot(Slot::Kind::kLiteral, id, node),
                          Layout::Contiguous(node.shape).strides};
      }
      if (!storage_.stored[id]) continue;
      if (!locations_[id] && !concats_.ranges.contains(id)) {
        locations_[id] = {AddSlot(Slot::Kind::kTemporary, id, node),
                          Layout::Dense(node.shape, layouts_[id].AxisOrder()).strides};
      }
      const Place& place = placement_.places[id];
      if (place.home) stored_at_site_[place.site].push_back(id);
    }
    for (auto id = static_cast<NodeId>(locations_.size()); id-- > 0;) {
      const auto range = concats_.ranges.find(id);
      if (range != concats_.ranges.end()) locations_[id] = Locate(range->second);
    }
  }

  Location Locate(const ConcatRange& range) const {
    Location location = *locations_[range.concat];
    const int axis = region_.node(range.concat).As<primitive::Concat>()->axis;
    location.offset += range.start * location.strides[axis];
    return location;
  }

  void StoreFloating(NodeId id) {
    const auto in_place = concats_.rests.find(id);
    if (in_place == concats_.rests.end()) return AddMap(id, *locations_[id]);
    if (const auto& rest = in_place->second) AddMap(rest->part, Locate({id, rest->start}));
  }

  // An element as its slot holds it.
  ExprId Stored(ExprPool& exprs, Lowering& lowering, NodeId id, const ExprIds& at) const {
    return exprs.Cast(lowering.Element(id, at), StoredType(region_.node(id).dtype));
  }

  // It computes the node if `destination` is the node's own entry in locations_, and else copies.
  void AddMap(NodeId id, const Location& destination) {
    const Node& node = region_.node(id);
    Group& group = schedule_.groups.emplace_back();
    Lowering lowering(region_, group.exprs, [&](NodeId other) {
      const std::optional<Location>& location = locations_[other];
      return location && &*location != &destination ? &*location : nullptr;
    });
    const Dims order = Layout{node.shape, destination.strides}.AxisOrder();
    ExprIds at;
    const Size count = Spread(group.exprs, Variable::kColumn, node.shape, order, at);
    family::Map map{.value = Stored(group.exprs, lowering, id, at)};
    for (const int64_t axis : order) map.shape.push_back(node.shape[axis]);
    group.operation = std::move(map);
    const bool fills_slot = Same(count, schedule_.slots[destination.slot].count);
    const ExprId index = fills_slot ? group.exprs.Coordinate(Variable::kColumn, count)
                                    : destination.IndexOf(group.exprs, at);
    group.stores = {
        {destination.slot, index, group.exprs.Value(Result(0), StoredType(node.dtype))}};
  }

  void AddSite(int number) {
    Site& site = placement_.sites[number];
    ExprPool& exprs = site.group.exprs;
    Lowering lowering(region_, exprs, [&](NodeId id) {
      return locations_[id] && placement_.places[id].site != number ? &*locations_[id] : nullptr;
    });
    for (int i = 0; i < site.anchors.size(); ++i) {
      lowering.Provide(site.anchors[i].node, ResultOf(exprs, site.anchors[i].node, Result(i)));
    }
    LowerOperands(site, lowering);
    for (const NodeId id : stored_at_site_[number]) {
      const ExprIds& at = *placement_.places[id].home;
      site.group.stores.push_back({locations_[id]->slot, locations_[id]->IndexOf(exprs, at),
                                   Stored(exprs, lowering, id, at)});
    }
    schedule_.groups.push_back(std::move(site.group));
  }

  ExprId ResultOf(ExprPool& exprs, NodeId id, Variable variable) const {
    const Node& node = region_.node(id);
    const Node& source = region_.node(node.operands[0]);
    if (const auto* top_k = node.As<primitive::TopK>()) {
      return exprs.Coordinate(variable, source.shape[top_k->axis]);
    }
    if (const auto* deinterleave = node.As<primitive::Deinterleave>()) {
      variable = Result(1 + deinterleave->first);
    }
    const auto* reduce = node.As<primitive::Reduce>();
    if (reduce != nullptr && IsArg(reduce->combiner)) {
      return exprs.Coordinate(variable, source.count() / node.count());
    }
    return exprs.Value(variable, ComputeType(node.dtype));
  }

  void LowerOperands(Site& site, Lowering& lowering) {
    ExprPool& exprs = site.group.exprs;
    const Site::Anchor& first = site.anchors[0];
    const Node& node = region_.node(first.node);
    std::visit(
        Overloaded{
            [](family::Map&) {},
            [&](family::Reduce& program) {
              for (const Site::Anchor& anchor : site.anchors) {
                const Node& reduce = region_.node(anchor.node);
                program.reductions.push_back(
                    {reduce.As<primitive::Reduce>()->combiner,
                     lowering.Element(reduce.operands[0], anchor.reads[0])});
              }
            },
            [&](family::Matmul& matmul) {
              if (node.Is<primitive::Chain>()) {
                return LowerChain(node, *locations_[first.node],
                                  region_.node(node.operands[1]).dtype, lowering, site.group);
              }
              matmul.a = Stored(exprs, lowering, node.operands[0], first.reads[0]);
              matmul.b = Stored(exprs, lowering, node.operands[1], first.reads[1]);
            },
            [&](family::Stencil& stencil) {
              stencil.x = Stored(exprs, lowering, node.operands[0], first.reads[0]);
              stencil.filter = Stored(exprs, lowering, node.operands[1], first.reads[1]);
            },
            [&](family::Attention& attention) {
              const Site::Anchor& second = site.anchors[1];
              const auto& mixed = region_.node(second.node).operands;
              attention.q = Stored(exprs, lowering, node.operands[0], first.reads[0]);
              attention.k = Stored(exprs, lowering, node.operands[1], first.reads[1]);
              attention.score = lowering.Element(mixed[0], second.reads[0]);
              attention.v = Stored(exprs, lowering, mixed[1], second.reads[1]);
              ExprIds row = second.reads[0];
              row.back() = exprs.Index(0);
              attention.sink =
                  mixed.size() > 2
                      ? lowering.Element(mixed[2], row)
                      : exprs.Constant(DType::kF32, std::bit_cast<uint32_t>(-INFINITY));
            },
            [&](family::Scatter& scatter) {
              const Location& location = *locations_[first.node];
              AddMap(node.operands[0], location);
              const auto indices = absl::MakeSpan(node.operands).subspan(2);
              const ExprId always = exprs.Bool(true);
              const ExprIds to = lowering.Indices(indices, node.shape, first.reads[0], always);
              const ExprId valid = lowering.AreValid(indices, node.shape, first.reads[0], always);
              const ExprId index =
                  exprs.Select(valid, exprs.Dot(to, location.strides), exprs.Index(-1));
              ExprId value = Stored(exprs, lowering, node.operands[1], first.reads[0]);
              for (const ExprId each : to) value = exprs.After(value, each);
              scatter.updates = {{location.slot, index, value}};
            },
            [&](auto& rows) { rows.value = lowering.Element(node.operands[0], first.reads[0]); },
        },
        site.group.operation);
  }

  const Region& region_;
  const std::vector<Layout> layouts_;
  Placement placement_;
  const Storage storage_;
  const InPlaceConcats concats_;
  std::vector<std::optional<Location>> locations_;  // One a node.
  std::vector<std::vector<NodeId>> stored_at_site_;
  std::vector<std::pair<NodeId, Location>> copied_outputs_;  // Leaves, and repeats.
  Schedule schedule_;
};

}  // namespace

Schedule Fuse(const Region& region, const Boundary& boundary) {
  Schedule schedule = Scheduler(region, boundary).Run();
  AbsorbNorms(schedule);
  ResolveTies(boundary, schedule);
  PairScatters(boundary, schedule);
  return schedule;
}

}  // namespace shapevm
