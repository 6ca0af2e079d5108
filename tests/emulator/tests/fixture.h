// Compiles and launches small kernels through the driver's bare entry points.
#pragma once

#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "jit/driver/driver.h"

namespace shapevm::emulator {

struct Geometry {
  unsigned blocks = 1;
  unsigned threads = 32;
  unsigned shared_bytes = 0;
  CUstream stream = nullptr;
};

// Gives each test a fresh context, on a GPU or on the emulator. Skips where there is neither.
class DeviceTest : public testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;

  // Starts over with a new context, as after a sticky error.
  void Restart();

  // Compiles source that may use the intrinsics, and returns its function "kernel".
  CUfunction Compile(const std::string& source);

  // Compiles the body of a kernel of up to 256 threads that takes `u32* words`.
  CUfunction CompileBody(const std::string& body);

  CUdeviceptr Allocate(size_t bytes);

  template <typename T>
  CUdeviceptr Upload(const std::vector<T>& values) {
    const CUdeviceptr address = Allocate(values.size() * sizeof(T));
    EXPECT_TRUE(
        cuda_->MemcpyHtoDAsync(address, values.data(), values.size() * sizeof(T), nullptr).ok());
    return address;
  }

  template <typename T = uint32_t>
  std::vector<T> Download(CUdeviceptr address, size_t count) {
    std::vector<T> values(count);
    EXPECT_TRUE(cuda_->MemcpyDtoHAsync(values.data(), address, count * sizeof(T), nullptr).ok());
    return values;
  }

  template <typename... Arguments>
  CUresult Launch(CUfunction function, const Geometry& geometry, Arguments... arguments) {
    void* parameters[] = {&arguments...};
    const CUlaunchConfig config = {
        geometry.blocks, 1, 1, geometry.threads, 1, 1, geometry.shared_bytes, geometry.stream};
    return cuda_->LaunchKernelEx.raw()(&config, function, parameters, nullptr);
  }

  // Runs a body over `count` words that start as zeros, and returns them.
  std::vector<uint32_t> RunBody(const std::string& body, const Geometry& geometry, size_t count);

  const jit::Driver* cuda_ = nullptr;

 private:
  void Open();
  void Close();
};

}  // namespace shapevm::emulator
