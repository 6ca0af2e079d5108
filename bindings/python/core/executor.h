// An svm_executor for Python's threads, which take turns at it.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "bindings/python/core/api.h"
#include "bindings/python/core/call.h"
#include "bindings/python/core/tensor.h"

namespace shapevm::python {

// Functions go by their index in the module. `self` is this object as Python knows it.
class Executor {
 public:
  using Type = std::pair<std::string, std::vector<int64_t>>;  // A dtype's name, and a shape.

  Executor(svm_runtime* runtime, std::shared_ptr<const svm_module> module, int64_t memory_limit);
  ~Executor();

  // For the moment between Python's end and the process's: a daemon thread that ran on would meet
  // libraries that are being torn down.
  static void StopAll();

  nb::tuple Run(nb::handle self, size_t function, const nb::tuple& inputs, const nb::tuple& outputs,
                double timeout_seconds);
  void WarmUp(size_t function, const std::vector<std::optional<Type>>& inputs,
              const std::vector<int32_t>& ties);
  void RuleOutLazyArrays() { arguments_.may_be_lazy = false; }
  void Wait();
  svm_stats Stats();
  Tensor Upload(nb::handle self, nb::handle array);
  void Download(const Tensor& tensor, void* destination, size_t size);

 private:
  class Turn;

  const svm_function* Function(size_t index) const;

  svm_device_info device_;
  std::shared_ptr<const svm_module> module_;
  Owned<svm_executor> handle_;

  std::timed_mutex mutex_;
  std::atomic<std::thread::id> holder_;
  Arguments arguments_;
};

}  // namespace shapevm::python
