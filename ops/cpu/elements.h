// Converts runs of stored elements to and from the four types that the CPU computes in.
#pragma once

#include <array>
#include <cstdint>

#include "ops/cpu/walk.h"
#include "ops/ir/tensor.h"

namespace shapevm::cpu {

template <typename T>
using Chunk = std::array<T, kMaxRun>;

// T is int64_t, uint64_t, float or double. Both convert as ScalarOp::kCast does.
template <typename T>
void Load(const Tensor& tensor, Run run, int64_t count, T* values);
template <typename T>
void Store(const Tensor& tensor, Run run, int64_t count, const T* values);

// Calls visit(T()) with the 64-bit type that holds every value of `dtype`.
template <typename Visitor>
auto WithWideType(DType dtype, Visitor visit) {
  if (IsFloat(dtype)) return visit(double{});
  return IsSigned(dtype) ? visit(int64_t{}) : visit(uint64_t{});
}

// The same type, as a DType.
constexpr DType WideType(DType dtype) {
  if (IsFloat(dtype)) return DType::kF64;
  return IsSigned(dtype) ? DType::kI64 : DType::kU64;
}

// Like WithWideType, but with float for f32 and halves.
template <typename Visitor>
auto WithComputeType(DType dtype, Visitor visit) {
  return ComputeType(dtype) == DType::kF32 ? visit(float{}) : WithWideType(dtype, visit);
}

// A stored bool: any byte when read, and 0 or 1 once it has been assigned.
struct Bool {
  Bool() = default;
  explicit Bool(bool value) : byte(value ? 1 : 0) {}
  Bool(const Bool&) = default;
  Bool& operator=(const Bool& other) {
    byte = other.byte != 0 ? 1 : 0;
    return *this;
  }

  uint8_t byte;
};

// Calls visit(T()) with a type whose assignment moves an element of `dtype`.
template <typename Visitor>
void WithBitsType(DType dtype, Visitor visit) {
  if (dtype == DType::kBool) return visit(Bool{});
  if (SizeOf(dtype) == 1) return visit(uint8_t{});
  if (SizeOf(dtype) == 2) return visit(uint16_t{});
  return SizeOf(dtype) == 4 ? visit(uint32_t{}) : visit(uint64_t{});
}

// The start of a tensor's buffer, which is what offsets count from.
template <typename T>
T* Base(const Tensor& tensor) {
  return reinterpret_cast<T*>(tensor.buffer->data);
}

}  // namespace shapevm::cpu
