#include "ops/ir/executable_cache.h"

#include <utility>

#include "base/status.h"

namespace shapevm {

// An executable holds its literals and its folded weights. Only the latest may be running.
ExecutableCache::ExecutableCache(Device& device) : device_(device) {
  device_.OnOutOfMemory([this] { entries_.Truncate(preparing_ ? 0 : 1); });
}

absl::Status ExecutableCache::Run(const std::shared_ptr<const Region>& region, Tensors inputs,
                                  Tensors outputs, const RunOptions& options) {
  Entry* found = entries_.Use(region->hash(), [&](const Entry& entry) {
    return entry.executable->Bind(inputs, outputs) &&
           (entry.region == region || *entry.region == *region);
  });
  preparing_ = found == nullptr;
  if (found != nullptr) {
    found->region = region;  // So that its next run need not compare the nodes.
    return found->executable->Run(inputs, outputs, options.interrupt);
  }

  const Shapes shapes = options.shapes != nullptr ? *options.shapes : Shapes::kVarying;
  ASSIGN_OR_RETURN(auto prepared, device_.Prepare(region, inputs, outputs, shapes));
  preparing_ = false;
  if (options.shapes != nullptr) *options.shapes = Shapes::kVarying;
  if (prepared == nullptr) return absl::OkStatus();
  Executable& executable = *prepared;
  entries_.Insert(region->hash(), {region, std::move(prepared)}, executable.step_count());
  return executable.Run(inputs, outputs, options.interrupt);
}

}  // namespace shapevm
