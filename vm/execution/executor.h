// Runs a module's functions on a device.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ops/ir/device.h"
#include "ops/ir/draws.h"
#include "vm/execution/call.h"
#include "vm/format/module.h"

namespace shapevm::vm {

struct ExecutorStats {
  int64_t calls = 0;
  int64_t replays = 0;  // Calls that ran a remembered region, with no interpreting.
};

// Hears the outputs' types before a call looks at its destinations, which it may still change.
using OutputObserver = std::function<absl::Status(absl::Span<const TensorType> types)>;

// For one thread at a time. It stays usable after any error, and its results may outlive it.
class Executor {
 public:
  // `seed` is as in Draws.
  Executor(std::shared_ptr<const Module> module, std::unique_ptr<Device> device, uint64_t seed = 0);
  ~Executor();

  // Runs Module::functions()[function], and returns one contiguous tensor per output.
  //
  // `inputs` are in the function's order, on the host or the device, with any view. One with a null
  // buffer, or missing from the end, takes its default. `destinations` has one entry per output, or
  // none for new host memory throughout. The error for a buffer that is too small (kOutOfRange)
  // states the output's type and shape, and comes before any output is written.
  absl::StatusOr<std::vector<Tensor>> Call(int function, absl::Span<const Tensor> inputs,
                                           absl::Span<const Destination> destinations = {},
                                           const CallOptions& options = {},
                                           const OutputObserver& observe = nullptr);

  // Whether the latest request was a Call that can be repeated: a replay that succeeded, and that
  // read and wrote only the caller's memory, where it lay.
  bool can_repeat() const;

  // That call again, with none of its checks and look-ups. The executor has not kept its Buffers
  // alive: the caller must have.
  absl::Status Repeat(const CallOptions& options = {});

  // What Call would return for these inputs, for sizing buffers. It runs only the work that a shape
  // or a branch depends on, which for most programs is none.
  absl::StatusOr<std::vector<TensorType>> InferOutputs(int function,
                                                       absl::Span<const Tensor> inputs,
                                                       const CallOptions& options = {});

  // Waits for calls that did not, and reports what went wrong in them.
  absl::Status Wait();

  // Where the random ops are in their sequence.
  Draws& draws();

  const Module& module() const;
  const Device& device() const;
  ExecutorStats stats() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace shapevm::vm
