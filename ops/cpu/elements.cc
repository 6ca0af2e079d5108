#include "ops/cpu/elements.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>

#include "Eigen/Core"

namespace shapevm::cpu {
namespace {

template <typename T>
constexpr bool kIsHalf = std::is_same_v<T, Eigen::half> || std::is_same_v<T, Eigen::bfloat16>;

template <typename To, typename From>
To Saturate(From value) {
  using Limits = std::numeric_limits<To>;
  // The maximum may round up to a power of two, which is then the first value out of range.
  if (value >= static_cast<From>(Limits::max())) return Limits::max();
  if (value <= static_cast<From>(Limits::min())) return Limits::min();
  return std::isnan(value) ? 0 : static_cast<To>(value);
}

template <typename To, typename From>
To Cast(From value) {
  if constexpr (std::is_same_v<From, Bool>) {
    return static_cast<To>(value.byte != 0);
  } else if constexpr (kIsHalf<From>) {
    return Cast<To>(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, Bool>) {
    return Bool(value != 0);
  } else if constexpr (kIsHalf<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    return Saturate<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

template <typename Visitor>
void WithStoredType(DType dtype, Visitor visit) {
  // clang-format off
  switch (dtype) {
    case DType::kBool: return visit(Bool{});
    case DType::kI8: return visit(int8_t{});
    case DType::kI16: return visit(int16_t{});
    case DType::kI32: return visit(int32_t{});
    case DType::kI64: return visit(int64_t{});
    case DType::kU8: return visit(uint8_t{});
    case DType::kU16: return visit(uint16_t{});
    case DType::kU32: return visit(uint32_t{});
    case DType::kU64: return visit(uint64_t{});
    case DType::kF16: return visit(Eigen::half{});
    case DType::kBF16: return visit(Eigen::bfloat16{});
    case DType::kF32: return visit(float{});
    case DType::kF64: return visit(double{});
  }
  // clang-format on
}

}  // namespace

template <typename T>
void Load(const Tensor& tensor, Run run, int64_t count, T* values) {
  WithStoredType(tensor.dtype, [&]<typename Stored>(Stored) {
    const Stored* from = Base<Stored>(tensor) + run.offset;
    if constexpr (std::is_same_v<Stored, T>) {
      if (run.stride == 1) return void(std::copy_n(from, count, values));
      if (run.stride == 0) return void(std::fill_n(values, count, *from));
    }
    for (int64_t i = 0; i < count; ++i) values[i] = Cast<T>(from[i * run.stride]);
  });
}

template <typename T>
void Store(const Tensor& tensor, Run run, int64_t count, const T* values) {
  WithStoredType(tensor.dtype, [&]<typename Stored>(Stored) {
    Stored* to = Base<Stored>(tensor) + run.offset;
    if constexpr (std::is_same_v<Stored, T>) {
      if (run.stride == 1) return void(std::copy_n(values, count, to));
    }
    for (int64_t i = 0; i < count; ++i) to[i * run.stride] = Cast<Stored>(values[i]);
  });
}

template void Load(const Tensor&, Run, int64_t, int64_t*);
template void Load(const Tensor&, Run, int64_t, uint64_t*);
template void Load(const Tensor&, Run, int64_t, float*);
template void Load(const Tensor&, Run, int64_t, double*);
template void Store(const Tensor&, Run, int64_t, const int64_t*);
template void Store(const Tensor&, Run, int64_t, const uint64_t*);
template void Store(const Tensor&, Run, int64_t, const float*);
template void Store(const Tensor&, Run, int64_t, const double*);

}  // namespace shapevm::cpu
