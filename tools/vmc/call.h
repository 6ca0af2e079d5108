// Makes a call whose tensors have no contents.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ops/ir/device.h"
#include "tools/names.h"
#include "tools/shapes.h"
#include "vm/execution/call.h"
#include "vm/format/module.h"

namespace shapevm::tools {

std::vector<std::string> NamesOf(absl::Span<const vm::Parameter> parameters);

// As they are declared: none has its `actual` shape yet.
std::vector<InputShape> DescribeInputs(const vm::Function& function);

// `device` is a dry run's. As in vmrun, an input of an open type is f32.
absl::Status CallDry(const std::shared_ptr<const vm::Module>& module, int function,
                     absl::Span<const InputShape> shapes, const Ties& ties,
                     std::unique_ptr<Device> device, const vm::CallOptions& options = {});

}  // namespace shapevm::tools
