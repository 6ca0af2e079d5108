#include "bindings/python/core/executor.h"

#include <chrono>
#include <unordered_set>

#include "bindings/python/core/interrupt.h"
#include "bindings/python/core/library.h"

namespace shapevm::python {
namespace {

// Guarded by the GIL, and never destroyed.
std::unordered_set<svm_executor*>& LiveExecutors() {
  static auto* const executors = new std::unordered_set<svm_executor*>;
  return *executors;
}

}  // namespace

// Holds the executor. It waits without the GIL, which the thread before it needs to finish.
class Executor::Turn {
 public:
  explicit Turn(Executor& executor)
      : executor_(executor), lock_(executor.mutex_, std::try_to_lock) {
    if (!lock_ && executor.holder_ == std::this_thread::get_id()) {
      Raise(SVM_ERROR_INVALID, "the model was used in the middle of its own call, on that thread");
    }
    while (!lock_) {
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      const WithoutGil released;
      static_cast<void>(lock_.try_lock_for(std::chrono::milliseconds(50)));
    }
    executor.holder_ = std::this_thread::get_id();
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() { executor_.holder_ = std::thread::id(); }

 private:
  const CallingPython calling_;
  Executor& executor_;
  std::unique_lock<std::timed_mutex> lock_;
};

Executor::Executor(svm_runtime* runtime, std::shared_ptr<const svm_module> module,
                   int64_t memory_limit)
    : device_{.memory = svm_runtime_device(runtime)->memory,
              .ordinal = svm_runtime_device(runtime)->ordinal},
      module_(std::move(module)) {
  Logger();  // For the destructor, which may run while Python exits.
  const svm_executor_options options = {sizeof options, memory_limit};
  handle_ = Create<svm_executor>(svm_executor_create, runtime, module_.get(), &options);
  LiveExecutors().insert(handle_.get());
}

Executor::~Executor() {
  LiveExecutors().erase(handle_.get());
  {
    const WithoutGil released;  // It waits for the GPU.
    handle_.reset();
  }
  // It may have found an error that no call had reported.
  const nb::error_scope pending_exception;
  try {
    LogMessages();
  } catch (nb::python_error& error) {
    error.discard_as_unraisable("closing a ShapeVM model");
  }
}

void Executor::StopAll() {
  for (svm_executor* executor : LiveExecutors()) svm_executor_cancel(executor);
  WithoutGil::WaitForAll();
}

nb::tuple Executor::Run(nb::handle self, size_t function, const nb::tuple& inputs,
                        const nb::tuple& outputs, double timeout_seconds) {
  const Turn turn(*this);
  return Call(Function(function), device_, inputs, outputs, arguments_)
      .Run(handle_.get(), self, timeout_seconds);
}

void Executor::WarmUp(size_t function, const std::vector<std::optional<Type>>& inputs,
                      const std::vector<int32_t>& ties) {
  const svm_function* chosen = Function(function);
  if (ties.size() != svm_function_output_count(chosen)) {
    throw nb::value_error("expected a tie, or -1, for each output");
  }
  std::vector<svm_view> views(inputs.size());
  std::vector<const svm_view*> given(inputs.size());
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (!inputs[index]) continue;
    const auto& [dtype, shape] = *inputs[index];
    views[index] = {.struct_size = sizeof(svm_view),
                    .dtype = DtypeNamed(dtype),
                    .rank = static_cast<int32_t>(shape.size()),
                    .shape = shape.data()};
    given[index] = &views[index];
  }
  const Turn turn(*this);
  const auto warm_up = [&](WithoutGil& /*released*/) {
    return svm_executor_warm_up(handle_.get(), chosen, given.data(), given.size(), ties.data(),
                                nullptr);
  };
  WrapInterruptHandler();
  Check(RunInterruptibly(handle_.get(), warm_up).release());
}

void Executor::Wait() {
  const Turn turn(*this);
  Invoke(svm_executor_wait, handle_.get());
}

svm_stats Executor::Stats() {
  const Turn turn(*this);
  svm_stats stats = {.struct_size = sizeof stats};
  Check(svm_executor_stats(handle_.get(), &stats));
  return stats;
}

Tensor Executor::Upload(nb::handle self, nb::handle array) {
  const CallingPython calling;
  const Borrowed memory = Library::Of(array).Borrow(array, {});
  const auto source = Create<svm_tensor>(svm_tensor_wrap, &memory.view, nullptr, nullptr);
  const Turn turn(*this);
  return {Create<svm_tensor>(svm_executor_upload, handle_.get(), source.get()), nb::borrow(self)};
}

void Executor::Download(const Tensor& tensor, void* destination, size_t size) {
  const Turn turn(*this);
  Invoke(svm_executor_download, handle_.get(), tensor.handle.get(), destination, size);
}

const svm_function* Executor::Function(size_t index) const {
  const svm_function* function = svm_module_function(module_.get(), index);
  if (function == nullptr) throw nb::index_error("the module has no such function");
  return function;
}

}  // namespace shapevm::python
