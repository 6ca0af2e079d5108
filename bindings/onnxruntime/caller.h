// Calls a module's function on the tensors of ONNX Runtime's runs.
#pragma once

#include <cstdint>
#include <exception>
#include <optional>
#include <vector>

#include "bindings/onnxruntime/api.h"

namespace shapevm::ort {

// Serves one run at a time. It keeps its handles while ONNX Runtime's tensors stay where they are,
// since the executor checks only new ones, and a decoder has over a hundred.
class Caller {
 public:
  Caller(const svm::Runtime& runtime, const svm::Module& module);

  // False if an input has another shape than the function declares.
  bool BindInputs(OrtKernelContext* context);

  // Follows BindInputs. ONNX Runtime allocates each output, so results are written where they stay.
  // One that is bound to an input's memory, as a KV cache is, replaces that input in place.
  void Run(std::optional<void*> stream);

 private:
  struct Output {
    svm_dtype dtype;  // ONNX Runtime sizes its buffer by this.
    std::vector<int64_t> shape;
    svm::Tensor tensor;  // Null if it is an input's.
  };

  svm_view Allocate(size_t index) const;
  void BindOutputs();
  void RunAndPlaceOutputs(svm_run_options options);
  static bool Place(void* self, size_t index, svm_view* view) noexcept;

  svm::Executor executor_;
  const svm_function* const function_;
  OrtKernelContext* context_ = nullptr;

  std::vector<svm::Tensor> inputs_;
  std::vector<Output> outputs_;
  std::vector<const svm_tensor*> input_handles_;
  std::vector<svm_tensor*> output_handles_;  // Null where BindOutputs has yet to make one.
  bool knows_output_shapes_ = false;         // They follow from the shapes of `inputs_`.
  std::exception_ptr failure_;               // Of Place.
};

}  // namespace shapevm::ort
