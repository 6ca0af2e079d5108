// Streams a matmul's weights from memory straight into a warp's registers.
//
// The weights are the left operand of the tensor cores, which take 16 columns of them at a time. In
// a *step*, the four threads of a quad load one long vector each from the same two columns, so a
// vector of packed weights has one scale. Tensor cores do not mind the order of the inner elements
// if both operands share it, so those vectors serve as fragments as they are.
#pragma once

#include "ops/kernels/matmul/epilogue.cuh"

// One step of 16 columns. A thread has the columns Quad() and Quad() + 8.
template <typename Kernel>
class WeightStep {
 public:
  using B = typename Kernel::B;
  static constexpr int kInner = 4 * B::kVector;
  using Values = Vector<typename B::Value, B::kVector>;
  using Words = Vector<u32, sizeof(Values) / 4>;

  // Starts the loads.
  DEVICE void Fetch(const Kernel& kernel, const OperandOrigin& origin) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (!IsInside(kernel, origin)) continue;
      kernel.Fetch(origin.batch, Column(kernel, origin, half), Inner(origin), B{}, fetched_[half]);
    }
  }

  // The weights that were fetched from the same origin. Past the inner end, there are zeros.
  DEVICE Words Take(const Kernel& kernel, const OperandOrigin& origin, int half) const {
    if (!IsInside(kernel, origin)) return {};
    Values values;
    kernel.Load(origin.batch, Column(kernel, origin, half), Inner(origin), B{}, fetched_[half],
                values);
    return Bitcast<Words>(values);
  }

 private:
  static DEVICE Index Inner(const OperandOrigin& origin) {
    return origin.inner + QuadLane() * B::kVector;
  }

  static DEVICE bool IsInside(const Kernel& kernel, const OperandOrigin& origin) {
    return Kernel::kHasWholeSteps || Inner(origin) < kernel.inner;
  }

  // Past the last column, results are dropped, so any weights will do.
  static DEVICE Index Column(const Kernel& kernel, const OperandOrigin& origin, int half) {
    const Index column = origin.outer + Quad() + 8 * half;
    return kernel.columns % Kernel::kTileColumns == 0 ? column
                                                      : Min<Index>(column, kernel.columns - 1);
  }

  typename Kernel::Fetched fetched_[2];
};
