// Owning handles and statuses over the C API.
#pragma once

#include <memory>

#include "absl/status/status.h"
#include "shapevm/shapevm.h"

namespace shapevm::tools {

template <auto kDestroy>
struct Deleter {
  void operator()(auto* object) const { kDestroy(object); }
};

using ErrorHandle = std::unique_ptr<svm_error, Deleter<svm_error_destroy>>;
using RuntimeHandle = std::unique_ptr<svm_runtime, Deleter<svm_runtime_destroy>>;
using ModuleHandle = std::unique_ptr<svm_module, Deleter<svm_module_destroy>>;
using ExecutorHandle = std::unique_ptr<svm_executor, Deleter<svm_executor_destroy>>;
using TensorHandle = std::unique_ptr<svm_tensor, Deleter<svm_tensor_destroy>>;

// Consumes the error, if there is one.
inline absl::Status ToStatus(svm_error* error) {
  if (error == nullptr) return absl::OkStatus();
  return absl::UnknownError(svm_error_message(ErrorHandle(error).get()));
}

}  // namespace shapevm::tools
