#include "ops/fuse/ties.h"

#include <algorithm>

namespace shapevm {
namespace {

bool Writes(const Group& group, int slot) {
  return std::ranges::count(group.stores, slot, &Store::slot) > 0;
}

// Whether the group does nothing but copy each element of one slot to its place in the other.
bool OnlyCopies(const Group& group, int from) {
  const auto* map = std::get_if<family::Map>(&group.operation);
  if (map == nullptr) return false;
  const Expr& value = group.exprs[map->value];
  return value.kind == Expr::Kind::kLoad && value.number == from &&
         value.operands[0] == group.stores[0].index && group.exprs.AsConstant(value.operands[1]);
}

}  // namespace

void ResolveTies(const Boundary& boundary, Schedule& schedule) {
  std::vector<Group>& groups = schedule.groups;
  std::vector<Group> final_copies;
  for (size_t i = 0; i < boundary.outputs.size(); ++i) {
    const int input = boundary.outputs[i].tied_input;
    if (input < 0) continue;
    const int output = static_cast<int>(boundary.inputs.size() + i);
    const auto writer = std::ranges::find_if(groups, [&](auto& g) { return Writes(g, output); });
    const auto reads_input = [&](const Group& group) { return group.Reads(input); };
    const bool is_copy = OnlyCopies(*writer, input);
    if (std::none_of(is_copy ? writer + 1 : writer, groups.end(), reads_input)) {
      if (is_copy) groups.erase(writer);
      continue;
    }
    const Slot destination = schedule.slots[output];
    schedule.slots[output].kind = Slot::Kind::kTemporary;
    final_copies.push_back(CopyGroup(output, static_cast<int>(schedule.slots.size()),
                                     destination.type, destination.count));
    schedule.slots.push_back(destination);
  }
  std::ranges::move(final_copies, std::back_inserter(groups));
}

}  // namespace shapevm
