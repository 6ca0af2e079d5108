// What NVRTC gives a kernel without any include: keywords, coordinates and libm.
#pragma once

#include "tests/emulator/device/abi.h"

#define __device__
#define __global__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)

#define EMULATOR_EXPORT extern "C" __attribute__((visibility("protected")))

EMULATOR_EXPORT shapevm::emulator::Machine emulator_machine;
shapevm::emulator::Machine emulator_machine;
EMULATOR_EXPORT const int emulator_architecture = __CUDA_ARCH__ / 10;

static constexpr const shapevm::emulator::Dim3& threadIdx = emulator_machine.thread_index;
static constexpr const shapevm::emulator::Dim3& blockIdx = emulator_machine.block_index;
static constexpr const shapevm::emulator::Dim3& blockDim = emulator_machine.block_size;
static constexpr const shapevm::emulator::Dim3& gridDim = emulator_machine.grid_size;

// libm: `expf`, and `exp` for either precision.

#define EMULATOR_UNARY(name)       \
  extern "C" float name##f(float); \
  extern "C" double name(double);  \
  inline float name(float x) { return name##f(x); }

#define EMULATOR_BINARY(name)             \
  extern "C" float name##f(float, float); \
  extern "C" double name(double, double); \
  inline float name(float x, float y) { return name##f(x, y); }

EMULATOR_UNARY(acos)
EMULATOR_UNARY(acosh)
EMULATOR_UNARY(asin)
EMULATOR_UNARY(asinh)
EMULATOR_UNARY(atan)
EMULATOR_UNARY(atanh)
EMULATOR_UNARY(cbrt)
EMULATOR_UNARY(ceil)
EMULATOR_UNARY(cos)
EMULATOR_UNARY(cosh)
EMULATOR_UNARY(erf)
EMULATOR_UNARY(erfc)
EMULATOR_UNARY(exp)
EMULATOR_UNARY(exp10)
EMULATOR_UNARY(exp2)
EMULATOR_UNARY(expm1)
EMULATOR_UNARY(fabs)
EMULATOR_UNARY(floor)
EMULATOR_UNARY(lgamma)
EMULATOR_UNARY(log)
EMULATOR_UNARY(log10)
EMULATOR_UNARY(log1p)
EMULATOR_UNARY(log2)
EMULATOR_UNARY(nearbyint)
EMULATOR_UNARY(rint)
EMULATOR_UNARY(round)
EMULATOR_UNARY(sin)
EMULATOR_UNARY(sinh)
EMULATOR_UNARY(sqrt)
EMULATOR_UNARY(tan)
EMULATOR_UNARY(tanh)
EMULATOR_UNARY(tgamma)
EMULATOR_UNARY(trunc)
EMULATOR_BINARY(atan2)
EMULATOR_BINARY(copysign)
EMULATOR_BINARY(fdim)
EMULATOR_BINARY(fmax)
EMULATOR_BINARY(fmin)
EMULATOR_BINARY(fmod)
EMULATOR_BINARY(hypot)
EMULATOR_BINARY(nextafter)
EMULATOR_BINARY(pow)
EMULATOR_BINARY(remainder)

extern "C" float fmaf(float, float, float);
extern "C" double fma(double, double, double);
inline float fma(float x, float y, float z) { return fmaf(x, y, z); }

extern "C" float ldexpf(float, int);
extern "C" double ldexp(double, int);
inline float ldexp(float x, int exponent) { return ldexpf(x, exponent); }

namespace shapevm::emulator {

// What -fsanitize=alignment passes to its handler, in GCC and Clang alike.
struct MisalignedAccess {
  const char* file;
  unsigned line;
  unsigned column;
  const void* type;
  unsigned char log2_alignment;
};

template <int... kIndices>
struct Indices {};

template <int kCount, int... kIndices>
struct CountTo : CountTo<kCount - 1, kCount - 1, kIndices...> {};
template <int... kIndices>
struct CountTo<0, kIndices...> : Indices<kIndices...> {};

// Calls a `__global__` function as the driver does: from an array of pointers to its parameters.
template <auto kFunction>
struct Entry;

template <typename... Parameters, void (*kFunction)(Parameters...)>
struct Entry<kFunction> {
  static constexpr int kCount = sizeof...(Parameters);
  static constexpr int kSizes[kCount + 1] = {sizeof(Parameters)...};
  static constexpr int kAlignments[kCount + 1] = {alignof(Parameters)...};

  template <int... kIndices>
  static void Unpack(void* const* parameters, Indices<kIndices...>) {
    kFunction(*static_cast<Parameters*>(parameters[kIndices])...);
  }

  static void Call(void* const* parameters) { Unpack(parameters, CountTo<kCount>()); }

  // Takes the arguments of `__launch_bounds__`.
  static constexpr Kernel Describe(int max_threads = 1024, int min_blocks = 0) {
    return {Call, kCount, kSizes, kAlignments, max_threads};
  }
};

}  // namespace shapevm::emulator

#define EMULATOR_KERNEL(name, ...)                                         \
  EMULATOR_EXPORT const shapevm::emulator::Kernel emulator_kernel_##name = \
      shapevm::emulator::Entry<name>::Describe(__VA_ARGS__);

EMULATOR_EXPORT void __ubsan_handle_type_mismatch_v1_abort(void* data, void* address) {
  const auto* access = static_cast<const shapevm::emulator::MisalignedAccess*>(data);
  emulator_machine.services.misaligned(address, 1 << access->log2_alignment, access->file,
                                       access->line);
  __builtin_trap();
}
