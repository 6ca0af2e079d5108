#include "ops/ir/dtype.h"

#include <array>

namespace shapevm {
namespace {

struct Row {
  absl::string_view name;
  absl::string_view long_name;
  int size;
};

constexpr std::array<Row, kDTypeCount> kRows = {{
    {"bool", "bool", 1},
    {"i8", "int8", 1},
    {"i16", "int16", 2},
    {"i32", "int32", 4},
    {"i64", "int64", 8},
    {"u8", "uint8", 1},
    {"u16", "uint16", 2},
    {"u32", "uint32", 4},
    {"u64", "uint64", 8},
    {"f16", "float16", 2},
    {"bf16", "bfloat16", 2},
    {"f32", "float32", 4},
    {"f64", "float64", 8},
}};

const Row& RowOf(DType type) { return kRows[static_cast<int>(type)]; }

}  // namespace

int SizeOf(DType type) { return RowOf(type).size; }
absl::string_view Name(DType type) { return RowOf(type).name; }
absl::string_view LongName(DType type) { return RowOf(type).long_name; }

std::optional<DType> ParseDType(absl::string_view name) {
  for (int i = 0; i < kDTypeCount; ++i) {
    if (kRows[i].name == name || kRows[i].long_name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

}  // namespace shapevm
