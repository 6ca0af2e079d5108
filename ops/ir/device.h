// What an executor needs from the place where its regions run.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "base/interrupt.h"
#include "ops/ir/region.h"
#include "ops/ir/tensor.h"

namespace shapevm {

inline constexpr int64_t kCustomAlignment = 256;  // Bytes, as a new tensor has it.

struct DeviceStats {
  int64_t kernels_compiled = 0;  // By the runtime that the device belongs to, as are the next two.
  int64_t cache_hits = 0;
  double compile_ms = 0;
  int64_t launches = 0;  // In the latest call, as is the next.
  int64_t launches_retiled = 0;
  int64_t peak_bytes = 0;
  int64_t kernels_compiled_in_background = 0;  // By the runtime, and not among kernels_compiled.
};

// One executor's share of a CPU or a GPU, for one thread at a time. Its tensors may outlive it.
// Allocate, Import, Read and the two Runs are only called between BeginCall and EndCall.
class Device {
 public:
  virtual ~Device() = default;

  // "cpu", or "cuda:0 (NVIDIA H100 80GB HBM3)".
  virtual std::string Describe() const = 0;

  // Orders the call's work after the previous call's. `stream` is a CUstream, where null is CUDA's
  // default stream; without one the device uses its own. EndCall follows every BeginCall that
  // succeeded, and does not wait. It fails, once, if earlier work has by now found an index out of
  // range.
  virtual absl::Status BeginCall(std::optional<void*> stream) = 0;
  virtual absl::Status EndCall() = 0;

  // Whether the call's stream is capturing a CUDA graph. Its work is then recorded rather than run,
  // and whatever cannot be recorded fails with CannotCapture.
  virtual bool IsCapturing() const { return false; }

  // Until EndCall, a device that works on the caller's thread checks this between its steps. An
  // output that is tied to an input is then still unwritten.
  virtual void SetInterrupt(const Interrupt& /*interrupt*/) {}

  // Says which function the next regions come from, so that a device can tell when its shapes vary.
  virtual void EnterFunction(int /*function*/) {}

  // Says that the host has read data, which the next regions' shapes may follow.
  virtual void ExpectChange() {}

  // Waits for all work so far, and reports an index that it found out of range.
  virtual absl::Status Wait() = 0;

  // A contiguous tensor with undefined contents.
  virtual absl::StatusOr<Tensor> Allocate(DType dtype, const Shape& shape) = 0;

  // `tensor` where this device can read it: itself, or a copy. The source may change on return.
  virtual absl::StatusOr<Tensor> Import(const Tensor& tensor) = 0;

  // Waits for a contiguous tensor of this device, and copies it to host memory.
  virtual absl::Status Read(const Tensor& tensor, void* destination) = 0;

  // Starts the region. All tensors are this device's. Inputs may have any view; outputs are
  // contiguous, and do not overlap each other. An output may be exactly the memory of one
  // contiguous input of its type and shape, and the device then orders the write after every read
  // of the old elements, by any node and for any output. Outputs overlap inputs in no other way.
  virtual absl::Status Run(const std::shared_ptr<const Region>& region,
                           absl::Span<const Tensor> inputs, absl::Span<const Tensor> outputs) = 0;

  // Starts the host program's own kernel of that name, and returns its new results. Each operand is
  // in the device's memory, contiguous and aligned to kCustomAlignment. Only a GPU has such
  // kernels.
  virtual absl::StatusOr<std::vector<Tensor>> RunCustom(const std::string& name,
                                                        absl::Span<const Tensor> operands,
                                                        int result_count);

  virtual DeviceStats Stats() const = 0;
};

// The error for an index outside [-size, size).
absl::Status IndexOutOfRange(int64_t index, int64_t size);

// The refusal of a call on a stream that is capturing. The capture stays valid.
absl::Status CannotCapture(absl::string_view reason, absl::string_view remedy);

}  // namespace shapevm
