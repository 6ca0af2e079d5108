// The device that runs regions on the calling thread, one node after another.
#pragma once

#include <cstdint>
#include <memory>

#include "ops/ir/device.h"

namespace shapevm::cpu {

// `memory_limit` caps the bytes of the device's live tensors; 0 sets no cap.
std::unique_ptr<Device> MakeDevice(int64_t memory_limit);

}  // namespace shapevm::cpu
