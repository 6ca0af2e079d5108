#include "ops/cpu/expand.h"

#include <algorithm>
#include <vector>

#include "ops/cpu/device.h"
#include "ops/cpu/evaluate.h"
#include "ops/ir/rules/composite.h"

namespace shapevm::cpu {

absl::StatusOr<std::shared_ptr<const Region>> ExpandComposites(const Region& region) {
  return ExpandComposites(region, [&](NodeId id, absl::Span<const Array> operands) {
    return rules::Decompose(region.node(id), operands);
  });
}

absl::StatusOr<std::shared_ptr<const Region>> ExpandComposites(
    const Region& region, absl::FunctionRef<Array(NodeId, absl::Span<const Array>)> expand) {
  if (std::ranges::none_of(region.nodes(), &Node::IsComposite)) return nullptr;
  const std::unique_ptr<Device> host = MakeDevice(/*memory_limit=*/0);
  Recorder recorder(*host,
                    [](const Node& node, auto operands) { return Evaluate(node, operands); });
  Builder builder(recorder);
  const auto record = [&](NodeId id, absl::Span<const Value> values) -> absl::StatusOr<Value> {
    std::vector<Array> operands;
    for (const Value& value : values) operands.push_back(builder.Wrap(value));
    const Array result = expand(id, operands);
    RETURN_IF_ERROR(builder.status());
    return Builder::Unwrap(result);
  };
  return recorder.Expand(region, record);
}

}  // namespace shapevm::cpu
