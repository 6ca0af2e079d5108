// Steps through a function's instructions, and hands its op calls to a Recorder.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "base/interrupt.h"
#include "ops/ir/recorder.h"
#include "vm/format/module.h"

namespace shapevm::vm {

// A region ends once it has this many nodes, which bounds the time and memory that planning takes.
inline constexpr int kMaxRegionNodes = 20000;

// Loops are unrolled into a region while they add no more nodes than this to it.
inline constexpr int kMaxUnrolledNodes = 512;

enum class Loops : uint8_t {
  kUnrolled,

  // Each step is a region, so that all steps share a plan, or at least its general kernels.
  kStepwise,
};

// Takes one object per input, where nothing selects the default, and checks them against the
// signature. The results may still be pending, and are all that it leaves held. Gives nothing if a
// loop is too long to unroll: reset the recorder then, and interpret stepwise.
absl::StatusOr<std::optional<std::vector<Object>>> Interpret(const Module& module, int function,
                                                             std::vector<Object> arguments,
                                                             Recorder& recorder, Loops loops,
                                                             const Interrupt& interrupt);

}  // namespace shapevm::vm
