#include "bindings/python/core/dlpack.h"

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <vector>

namespace shapevm::python {
namespace {

using Code = nb::dlpack::dtype_code;

constexpr nb::dlpack::dtype Scalar(Code code, uint8_t bits) {
  return {static_cast<uint8_t>(code), bits, 1};
}

// Indexed by svm_dtype.
constexpr nb::dlpack::dtype kDtypes[] = {
    Scalar(Code::Bool, 8),   Scalar(Code::Int, 8),     Scalar(Code::Int, 16),
    Scalar(Code::Int, 32),   Scalar(Code::Int, 64),    Scalar(Code::UInt, 8),
    Scalar(Code::UInt, 16),  Scalar(Code::UInt, 32),   Scalar(Code::UInt, 64),
    Scalar(Code::Float, 16), Scalar(Code::Bfloat, 16), Scalar(Code::Float, 32),
    Scalar(Code::Float, 64)};

svm_dtype ToDtype(nb::dlpack::dtype dtype) {
  const auto* found = std::ranges::find(kDtypes, dtype);
  if (found != std::end(kDtypes)) return found - kDtypes;
  nb::raise_type_error(
      "expected booleans, integers or floats of 16 bits or more, got DLPack's type %d of %d bits",
      dtype.code, dtype.bits);
}

svm_memory ToMemory(int32_t device_type) {
  switch (device_type) {
    case nb::device::cpu::value:
    case nb::device::cuda_host::value:
      return SVM_MEMORY_HOST;
    case nb::device::cuda::value:
    case nb::device::cuda_managed::value:
      return SVM_MEMORY_CUDA;
    default:
      nb::raise_type_error("expected host or CUDA memory, got DLPack's device type %d",
                           device_type);
  }
}

}  // namespace

const ExchangeApi* ToExchangeApi(nb::handle capsule) {
  constexpr char kName[] = "dlpack_exchange_api";
  if (PyCapsule_IsValid(capsule.ptr(), kName) == 0) return nullptr;
  const auto* api = static_cast<const ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), kName));
  while (api != nullptr && api->major_version != 1) api = api->older;
  return api != nullptr && api->view != nullptr ? api : nullptr;
}

svm_view ToView(const nb::dlpack::dltensor& tensor) {
  const svm_memory memory = ToMemory(tensor.device.device_type);
  return {.struct_size = sizeof(svm_view),
          .data = static_cast<std::byte*>(tensor.data) + tensor.byte_offset,
          .dtype = ToDtype(tensor.dtype),
          .rank = tensor.ndim,
          .shape = tensor.shape,
          .strides = tensor.strides,
          .memory = memory,
          .ordinal = memory == SVM_MEMORY_CUDA ? tensor.device.device_id : 0};
}

svm_view ToView(const nb::ndarray<nb::ro>& array) {
  return ToView(nb::dlpack::dltensor{.data = const_cast<void*>(array.data()),
                                     .device = {array.device_type(), array.device_id()},
                                     .ndim = static_cast<int32_t>(array.ndim()),
                                     .dtype = array.dtype(),
                                     .shape = const_cast<int64_t*>(array.shape_ptr()),
                                     .strides = const_cast<int64_t*>(array.stride_ptr())});
}

nb::dlpack::dtype ToDlpack(svm_dtype dtype) { return kDtypes[dtype]; }

nb::object ToDlpack(const svm_view& view, nb::handle owner) {
  const std::vector<size_t> shape(view.shape, view.shape + view.rank);
  const bool on_gpu = view.memory == SVM_MEMORY_CUDA;
  return nb::cast(
      nb::ndarray<nb::array_api>(
          view.data, shape.size(), shape.data(), owner, view.strides, kDtypes[view.dtype],
          on_gpu ? nb::device::cuda::value : nb::device::cpu::value, on_gpu ? view.ordinal : 0),
      nb::rv_policy::reference);
}

}  // namespace shapevm::python
