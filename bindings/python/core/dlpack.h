// Translates between DLPack's tensors and the C API's views.
#pragma once

#include <nanobind/ndarray.h>

#include <cstdint>

#include "bindings/python/core/api.h"

namespace shapevm::python {

// What `__dlpack_c_exchange_api__` points to, as DLPack 1.3 lays it out. Each function returns 0,
// or sets a Python exception.
struct ExchangeApi {
  uint32_t major_version;
  uint32_t minor_version;
  const ExchangeApi* older;
  void* owning_functions[3];
  int (*view)(PyObject* array, nb::dlpack::dltensor* tensor);
  int (*current_stream)(int32_t device_type, int32_t ordinal, void** stream);
};

// Null unless this is the capsule of a table that has all the above.
const ExchangeApi* ToExchangeApi(nb::handle capsule);

// These borrow the shape and the strides. They raise for a type or a device that ShapeVM lacks.
svm_view ToView(const nb::dlpack::dltensor& tensor);
svm_view ToView(const nb::ndarray<nb::ro>& array);

nb::dlpack::dtype ToDlpack(svm_dtype dtype);

// An object with `__dlpack__` and `__dlpack_device__`, whose capsules keep `owner` alive.
nb::object ToDlpack(const svm_view& view, nb::handle owner);

}  // namespace shapevm::python
