// What the VM's tests share: small tensors, and a device that shows what it was asked to do.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "ops/cpu/device.h"
#include "ops/cpu/host_tensor.h"
#include "vm/assembly/assembly.h"
#include "vm/execution/executor.h"

namespace shapevm::vm {

using Numbers = std::vector<double>;

// Throws on an error, which fails the test with its message.
template <typename T>
T Must(absl::StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().ToString());
  return *std::move(result);
}

// The message of an error, or "ok".
std::string ErrorOf(const absl::Status& status);
template <typename T>
std::string ErrorOf(const absl::StatusOr<T>& result) {
  return ErrorOf(result.status());
}

// A host tensor from an assembly literal: "f32 [1, 2]".
Tensor Literal(absl::string_view text);

// The elements in row-major order, also of a SpyDevice's tensor.
Numbers Elements(const Tensor& tensor);

// The same memory, marked as on or off a SpyDevice.
Tensor Marked(Tensor tensor, bool on_device);

struct DeviceLog {
  std::vector<std::shared_ptr<const Region>> regions;
  int imports = 0;
  int waits = 0;
  int open_calls = 0;
  std::optional<void*> stream;
  absl::Status deferred;  // What the next Wait reports.
};

// The CPU, posing as a device with memory of its own.
std::unique_ptr<Device> MakeSpyDevice(DeviceLog& log);

// An executor of some assembly, on a SpyDevice.
struct Spied {
  explicit Spied(absl::string_view text) : executor(Must(Assemble(text)), MakeSpyDevice(log)) {}

  // The first output of the first function.
  Numbers Run(const std::vector<Tensor>& inputs) {
    return Elements(Must(executor.Call(0, inputs)).at(0));
  }

  DeviceLog log;
  Executor executor;
};

}  // namespace shapevm::vm
