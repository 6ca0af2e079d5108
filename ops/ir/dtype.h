// Element types.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/strings/string_view.h"

namespace shapevm {

// Bytecode and the C API hold these numbers: only append.
enum class DType : uint8_t {
  kBool,  // One byte; anything but 0 is true, and results are 0 or 1.
  kI8,
  kI16,
  kI32,
  kI64,
  kU8,
  kU16,
  kU32,
  kU64,
  kF16,
  kBF16,
  kF32,
  kF64,
};
inline constexpr int kDTypeCount = 13;

constexpr bool IsSigned(DType type) { return type >= DType::kI8 && type <= DType::kI64; }
constexpr bool IsUnsigned(DType type) { return type >= DType::kU8 && type <= DType::kU64; }
constexpr bool IsInteger(DType type) { return IsSigned(type) || IsUnsigned(type); }
constexpr bool IsFloat(DType type) { return type >= DType::kF16 && type <= DType::kF64; }
constexpr bool IsHalf(DType type) { return type == DType::kF16 || type == DType::kBF16; }

// The type that arithmetic on `type` runs in.
constexpr DType ComputeType(DType type) { return IsHalf(type) ? DType::kF32 : type; }

// Bytes per element.
int SizeOf(DType type);

// The name in assembly and in kernels: "f32".
absl::string_view Name(DType type);

// The name in messages, as NumPy spells it: "float32".
absl::string_view LongName(DType type);

// Takes either name.
std::optional<DType> ParseDType(absl::string_view name);

}  // namespace shapevm
