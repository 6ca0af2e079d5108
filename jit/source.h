// Everything of ours that goes into compiling one kernel.
#pragma once

#include <string>
#include <vector>

namespace shapevm::jit {

// Both strings are static.
struct Header {
  const char* name;  // As a source includes it: "ops/kernels/types.cuh".
  const char* text;
};

// The headers that sources may include, hashed once.
class HeaderSet {
 public:
  explicit HeaderSet(std::vector<Header> headers);

  const std::vector<Header>& headers() const { return headers_; }
  const std::string& digest() const { return digest_; }

 private:
  std::vector<Header> headers_;
  std::string digest_;
};

struct KernelSource {
  std::string entry;  // The name of an extern "C" __global__ function.
  std::string text;
  const HeaderSet* headers = nullptr;

  // For NVRTC. The defaults keep a kernel's exact and general forms equal to the bit.
  std::vector<std::string> options = {"-std=c++17", "--fmad=false"};

  // Equal for two sources only if they are the same in every field.
  std::string Key() const;
};

}  // namespace shapevm::jit
