// Finds the memory for a call's outputs, and brings those that belong on the host there.
#pragma once

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ops/ir/device.h"
#include "vm/execution/call.h"
#include "vm/format/program.h"

namespace shapevm::vm {

// Serves one call after another, so that a warm call reuses its vectors.
class Outputs {
 public:
  explicit Outputs(Device& device) : device_(device) {}

  // Checks the destinations against the outputs' types, the inputs and each other, and allocates
  // what is missing. It writes to none of them.
  absl::Status Place(const Function& function, Tensors inputs,
                     absl::Span<const Destination> destinations,
                     absl::Span<const TensorType> types);

  // Where the device is to write each output.
  Tensors targets() const { return targets_; }

  // Whether every target is memory that the caller gave.
  bool in_place() const { return in_place_; }

  // Whether every result stays in a GPU's memory.
  bool AreOnDevice() const;

  // The call's results, once the work that fills the targets has been started.
  absl::StatusOr<std::vector<Tensor>> Deliver();

  // Lets go of every tensor.
  void Clear();

 private:
  // The bytes that an input or an output covers.
  struct Extent {
    uintptr_t begin;
    uintptr_t end;
    bool is_output;
    int index;
  };

  absl::Status PlaceOne(Tensors inputs, const Destination& destination, const TensorType& type);
  absl::Status CheckOverlap(const Function& function, Tensors inputs,
                            absl::Span<const Destination> destinations);
  absl::StatusOr<bool> DeviceHasOwnMemory();

  Device& device_;
  std::optional<bool> device_has_own_memory_;
  std::vector<Tensor> targets_;
  std::vector<Tensor> results_;  // Each is its target, or host memory that the target is read into.
  std::vector<Extent> extents_;
  bool in_place_ = false;
};

}  // namespace shapevm::vm
