// Steps through a function's instructions, and hands its op calls to a Recorder.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "ops/ir/recorder.h"
#include "vm/call.h"
#include "vm/module.h"

namespace shapevm::vm {

// A region ends once it has this many nodes, which bounds the time and memory that planning takes.
inline constexpr int kMaxRegionNodes = 20000;

// In a loop it ends sooner, on the back edge, so that successive regions are alike and share plans.
inline constexpr int kMaxLoopRegionNodes = 512;

// Takes one object per input, where nothing selects the default, and checks them against the
// signature. The results may still be pending, and are all that it leaves held.
absl::StatusOr<std::vector<Object>> Interpret(const Module& module, int function,
                                              std::vector<Object> arguments, Recorder& recorder,
                                              const CallOptions& options);

// Fails if the caller has cancelled, or its deadline has passed.
absl::Status CheckInterrupt(const CallOptions& options);

}  // namespace shapevm::vm
