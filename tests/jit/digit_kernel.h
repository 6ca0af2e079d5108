// A kernel whose result shows which blocks ran, how often, and in what order of launches.
#pragma once

#include <cstdint>
#include <string>

#include "jit/compile/source.h"
#include "jit/launch/kernel.h"

namespace shapevm::jit {

struct DigitArguments {
  void* cells;  // One int64_t for each block.
  int64_t digit;

  Arguments bytes() const { return {reinterpret_cast<const std::byte*>(this), sizeof *this}; }
};

// Each block appends a digit to its cell. `remark` makes a distinct source.
inline KernelSource DigitKernel(const std::string& remark = "") {
  return {"append_digit", "// " + remark + R"(
struct Arguments { long long* cells; long long digit; };
struct Window { unsigned long long first, end; };

extern "C" __global__ void __launch_bounds__(64) append_digit(Arguments arguments, Window window) {
  const unsigned long long row = blockIdx.y + 1ULL * gridDim.y * blockIdx.z;
  const unsigned long long block = window.first + blockIdx.x + gridDim.x * row;
  if (block >= window.end) return;
  long long digit = arguments.digit;
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
  asm volatile("griddepcontrol.wait;" ::: "memory");
  unsigned cluster_size;  // Scales the digit, so that a lost cluster attribute shows.
  asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(cluster_size));
  digit *= cluster_size;
#endif
  if (threadIdx.x == 0) arguments.cells[block] = 10 * arguments.cells[block] + digit;
}
)"};
}

}  // namespace shapevm::jit
