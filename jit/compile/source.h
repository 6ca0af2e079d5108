// Everything of ours that goes into compiling one kernel.
#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "cache/digest.h"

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

  // Lets kernels whose texts start with the same `preamble_size` bytes compile as one batch. The
  // rest of the text must be fit for a namespace, and name the entry at the start of a line.
  size_t preamble_size = 0;

  // Equal for two sources only if they compile to the same kernel.
  std::string Key() const;
  cache::Fingerprint Fingerprint() const;  // Stands for the key, and copies no text.
};

// "map-3f09c2d47a10": tells apart the kernels that share an entry, in logs and dumps alike.
std::string KernelName(const KernelSource& source);

// Writes the text to a file of that name, in a folder that need not exist yet.
absl::Status DumpSource(const KernelSource& source, const std::string& directory);

}  // namespace shapevm::jit
