// The C API in Python's terms: handles that free themselves, exceptions, and logging.
#pragma once

#include <nanobind/nanobind.h>

#include <memory>
#include <string>
#include <string_view>

#include "bindings/python/core/gil.h"
#include "shapevm/shapevm.h"

namespace shapevm::python {

namespace nb = nanobind;

struct Destroy {
  void operator()(svm_error* error) const { svm_error_destroy(error); }
  void operator()(svm_executor* executor) const { svm_executor_destroy(executor); }
  void operator()(svm_generator* generator) const { svm_generator_destroy(generator); }
  void operator()(svm_module* module) const { svm_module_destroy(module); }
  void operator()(svm_runtime* runtime) const { svm_runtime_destroy(runtime); }
  void operator()(svm_tensor* tensor) const { svm_tensor_destroy(tensor); }
};

template <typename T>
using Owned = std::unique_ptr<T, Destroy>;

// Models name things in any bytes, so what is not UTF-8 is replaced.
nb::str Text(std::string_view text);

// Raises the subclass of shapevm.Error that stands for the code.
[[noreturn]] void Raise(svm_code code, const std::string& message);

// An svm_log_callback. It only keeps the message: a compiling thread that waited for the GIL could
// wait for a thread that is waiting for it.
void KeepMessage(void* context, svm_log_level level, const char* message);

// Python's logger for ShapeVM. The first call imports, which a Python that is exiting cannot do.
nb::handle Logger();

// Hands the kept messages to Python's logging.
void LogMessages();

// Does that too, and then raises the error, if there is one. It takes ownership of it.
void Check(svm_error* error);

// The type with NumPy's name for it, or an exception.
svm_dtype DtypeNamed(const std::string& name);

// Calls a function of the C API without the GIL, and raises its error.
template <typename Function, typename... Arguments>
void Invoke(Function function, Arguments... arguments) {
  svm_error* error = nullptr;
  {
    const WithoutGil released;
    error = function(arguments...);
  }
  Check(error);
}

// The same, for one whose last parameter receives a new object.
template <typename T, typename Function, typename... Arguments>
Owned<T> Create(Function function, Arguments... arguments) {
  Owned<T> owned;
  Invoke([&] {
    T* made = nullptr;
    svm_error* error = function(arguments..., &made);
    owned.reset(made);
    return error;
  });
  return owned;
}

}  // namespace shapevm::python
