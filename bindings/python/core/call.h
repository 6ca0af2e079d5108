// One call from Python: binds its arrays, runs it on their stream, and gathers its results.
#pragma once

#include <cstdint>
#include <exception>
#include <optional>
#include <vector>

#include "bindings/python/core/api.h"
#include "bindings/python/core/library.h"

namespace shapevm::python {

// What an executor keeps from call to call. A loop over the same memory thus passes the C API the
// same tensors, whose checks it then skips. They own no memory, and no array.
struct Arguments {
  bool may_be_lazy = true;  // Asking takes a third of the time of binding a tensor.
  std::vector<Owned<svm_tensor>> wrapped_inputs;
  std::vector<Owned<svm_tensor>> wrapped_outputs;
  std::vector<svm_tensor*> inputs;
  std::vector<svm_tensor*> outputs;

  // A call that the executor replayed has read no input's contents. So the next with its signature
  // has results of the same types, and cannot loop for ever.
  struct Type {
    svm_dtype dtype;
    std::vector<int64_t> shape;
  };
  std::vector<int64_t> signature;
  std::vector<int64_t> replayed_signature;
  std::vector<Type> result_types;
};

class Call {
 public:
  // `inputs` and `outputs` are in the function's order, and may hold None or end early.
  Call(const svm_function* function, const svm_device_info& device, const nb::tuple& inputs,
       const nb::tuple& outputs, Arguments& arguments);

  // `owner` is the Python object of the executor, which the caller has to itself.
  nb::tuple Run(svm_executor* executor, nb::handle owner, double timeout_seconds);

 private:
  void ChooseLibrary();
  const svm_parameter* ParameterAt(size_t index, Access access) const;
  void BindInputs();
  void BindOutputs();
  svm_tensor* Bind(nb::handle array, const svm_parameter* parameter, Access access,
                   Owned<svm_tensor>& wrapped);
  bool IsLikeLatestReplay();
  void AllocateResults();
  static bool OnOutput(void* context, size_t index, svm_view* view);
  void Place(size_t index, svm_view& view);
  std::optional<svm_view> Allocate(size_t index, const svm_view& wanted);
  nb::tuple Gather(nb::handle owner);

  const svm_function* function_;
  const svm_device_info& device_;
  const nb::tuple& inputs_;
  const nb::tuple& outputs_;
  Arguments& arguments_;

  Library* library_ = nullptr;  // Of the results.
  svm_run_options options_ = {.struct_size = sizeof options_};
  std::vector<nb::ndarray<nb::ro>> leases_;
  std::vector<nb::object> results_;

  // While the C API runs.
  WithoutGil* released_ = nullptr;
  std::exception_ptr failure_;
};

}  // namespace shapevm::python
