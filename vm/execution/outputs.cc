#include "vm/execution/outputs.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "base/status.h"
#include "ops/cpu/host_tensor.h"
#include "vm/format/verifier.h"

namespace shapevm::vm {
namespace {

std::string Describe(const TensorType& type) {
  return absl::StrCat(LongName(type.dtype), ToString(type.shape));
}

absl::StatusOr<Tensor> InTiedInput(Tensors inputs, int index, const Destination& destination,
                                   const TensorType& type) {
  if (index < 0 || index >= inputs.size() || inputs[index].buffer == nullptr) {
    return Invalid("it is tied to input ", index, ", which was not given");
  }
  const Tensor& input = inputs[index];
  if (input.dtype != type.dtype || input.shape() != type.shape) {
    return Invalid("it is ", Describe(type), ", but the input that it is tied to is ",
                   Describe({input.dtype, input.shape()}));
  }
  if (!input.view.IsContiguous()) return Invalid("the input that it is tied to is not contiguous");
  if (destination.buffer != nullptr && destination.buffer->data != input.data()) {
    return Invalid("its buffer is not the input that it is tied to");
  }
  Tensor result{type.dtype, View::Contiguous(type.shape), input.buffer};
  result.view.offset = input.view.offset;
  return result;
}

absl::StatusOr<Tensor> InBuffer(const Destination& destination, const TensorType& type) {
  Tensor result{type.dtype, View::Contiguous(type.shape), destination.buffer};
  const int64_t needed = result.count() * SizeOf(type.dtype);
  if (needed > result.buffer->size) {
    return absl::OutOfRangeError(absl::StrCat("it is ", Describe(type), " and needs ", needed,
                                              " bytes, but its buffer has ", result.buffer->size));
  }
  RETURN_IF_ERROR(CheckBounds(result));
  return result;
}

// From the lowest byte of a tensor that is not empty to just past its highest.
std::pair<uintptr_t, uintptr_t> AddressRange(const Tensor& tensor) {
  const int64_t element_size = SizeOf(tensor.dtype);
  auto begin = reinterpret_cast<uintptr_t>(tensor.data());
  uintptr_t end = begin + element_size;
  for (size_t axis = 0; axis < tensor.shape().size(); ++axis) {
    const int64_t reach = (tensor.shape()[axis] - 1) * tensor.view.strides[axis] * element_size;
    (reach < 0 ? begin : end) += reach;
  }
  return {begin, end};
}

}  // namespace

absl::Status Outputs::Place(const Function& function, Tensors inputs,
                            absl::Span<const Destination> destinations,
                            absl::Span<const TensorType> types) {
  const Destination on_host;
  targets_.reserve(types.size());
  results_.reserve(types.size());
  in_place_ = true;
  for (size_t index = 0; index < types.size(); ++index) {
    const Destination& destination = destinations.empty() ? on_host : destinations[index];
    if (absl::Status status = PlaceOne(inputs, destination, types[index]); !status.ok()) {
      return Annotate(status, "output " + Quote(function.outputs[index].name));
    }
  }
  return CheckOverlap(function, inputs, destinations);
}

absl::Status Outputs::PlaceOne(Tensors inputs, const Destination& destination,
                               const TensorType& type) {
  if (destination.type && *destination.type != type) {
    return Invalid("the caller expected ", Describe(*destination.type), ", but it is ",
                   Describe(type));
  }
  Tensor& target = targets_.emplace_back();
  Tensor& result = results_.emplace_back();

  if (destination.buffer == nullptr && !destination.tied_input) {
    in_place_ = false;
    ASSIGN_OR_RETURN(target, device_.Allocate(type.dtype, type.shape));
    result = target;
    if (target.buffer->on_device && !destination.on_device) {
      ASSIGN_OR_RETURN(result, cpu::Allocate(type.dtype, type.shape));
    }
    return absl::OkStatus();
  }

  ASSIGN_OR_RETURN(result, destination.tied_input
                               ? InTiedInput(inputs, *destination.tied_input, destination, type)
                               : InBuffer(destination, type));
  if (result.buffer->constant) return Invalid("its buffer is constant");
  ASSIGN_OR_RETURN(const bool has_own_memory, DeviceHasOwnMemory());
  if (result.buffer->on_device == has_own_memory) {
    target = result;
    return absl::OkStatus();
  }
  if (result.buffer->on_device) {
    return Invalid("the CPU cannot write GPU memory: give it host memory, or run on the GPU");
  }
  in_place_ = false;
  ASSIGN_OR_RETURN(target, device_.Allocate(type.dtype, type.shape));
  return absl::OkStatus();
}

// One sweep in order of address, since a decoder has a hundred inputs and as many outputs.
absl::Status Outputs::CheckOverlap(const Function& function, Tensors inputs,
                                   absl::Span<const Destination> destinations) {
  const auto add = [&](const Tensor& tensor, bool is_output, int index) {
    if (tensor.buffer == nullptr || tensor.count() == 0) return;
    const auto [begin, end] = AddressRange(tensor);
    extents_.push_back({begin, end, is_output, index});
  };
  extents_.clear();
  for (int index = 0; index < destinations.size(); ++index) {
    const Destination& destination = destinations[index];
    if (destination.buffer || destination.tied_input) add(results_[index], true, index);
  }
  if (extents_.empty()) return absl::OkStatus();
  const uintptr_t lowest = std::ranges::min(extents_, {}, &Extent::begin).begin;
  const uintptr_t highest = std::ranges::max(extents_, {}, &Extent::end).end;
  for (int index = 0; index < inputs.size(); ++index) add(inputs[index], false, index);
  // Weights that come as inputs mostly lie apart from the outputs, and then need no sorting.
  std::erase_if(extents_,
                [&](const Extent& at) { return at.end <= lowest || at.begin >= highest; });
  std::ranges::sort(extents_, {}, [](const Extent& extent) {
    return std::tuple(extent.begin, extent.is_output, extent.index);
  });

  const auto name = [&](const Extent& extent) {
    return extent.is_output ? "output " + Quote(function.outputs[extent.index].name)
                            : "input " + Quote(function.inputs[extent.index].name);
  };
  const auto overlap = [&](const Extent& output, const Extent& other) {
    return Invalid(name(output), " overlaps ", name(other),
                   "; an output needs memory of its own, or that of the one input it is tied to");
  };

  // Of the extents so far, those that reach furthest. A tied input comes just before its output,
  // and stands aside for it.
  Extent last_input{};
  Extent last_output{};
  for (size_t at = 0; at < extents_.size(); ++at) {
    const Extent& extent = extents_[at];
    const Extent* next = at + 1 < extents_.size() ? &extents_[at + 1] : nullptr;
    if (extent.is_output) {
      if (extent.begin < last_output.end) return overlap(extent, last_output);
      if (extent.begin < last_input.end) return overlap(extent, last_input);
      last_output = extent;
    } else if (next == nullptr || !next->is_output ||
               destinations[next->index].tied_input != extent.index) {
      if (extent.begin < last_output.end) return overlap(last_output, extent);
      if (extent.end > last_input.end) last_input = extent;
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> Outputs::DeviceHasOwnMemory() {
  if (!device_has_own_memory_) {
    ASSIGN_OR_RETURN(const Tensor sample, device_.Allocate(DType::kU8, {}));
    device_has_own_memory_ = sample.buffer->on_device;
  }
  return *device_has_own_memory_;
}

bool Outputs::AreOnDevice() const {
  return std::ranges::all_of(results_,
                             [](const Tensor& result) { return result.buffer->on_device; });
}

absl::StatusOr<std::vector<Tensor>> Outputs::Deliver() {
  for (size_t index = 0; index < results_.size(); ++index) {
    const Tensor& result = results_[index];
    if (result.buffer == targets_[index].buffer || result.count() == 0) continue;
    RETURN_IF_ERROR(device_.Read(targets_[index], result.data()));
  }
  return std::exchange(results_, {});
}

void Outputs::Clear() {
  targets_.clear();
  results_.clear();
}

}  // namespace shapevm::vm
