#include "ops/kernels/kernel.h"

#include <bit>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "base/math.h"
#include "ops/kernels/headers.h"

namespace shapevm {
namespace {

__extension__ using Wide = unsigned __int128;

int WordBytes(const Size& size, bool wide_index) {
  if (size.kind == Size::Kind::kBits32) return 4;
  return size.kind == Size::Kind::kBits64 || wide_index ? 8 : 4;
}

// A divisor's multiplier is exact for every dividend that leaves the word's top bit clear.
std::vector<uint64_t> Words(const Size& size, int word_bytes) {
  const auto value = static_cast<uint64_t>(size.value);
  if (size.kind != Size::Kind::kDivisor) return {value};
  const uint64_t shift = std::bit_width(value - 1) - 1;
  const Wide scaled = Wide{1} << (8 * static_cast<uint64_t>(word_bytes) + shift);
  return {value, static_cast<uint64_t>((scaled + value - 1) / value), shift};
}

std::string Declaration(const Size& size) {
  const bool is_bits = size.kind == Size::Kind::kBits32 || size.kind == Size::Kind::kBits64;
  std::string type = "Index";
  if (is_bits) type = size.kind == Size::Kind::kBits32 ? "u32" : "u64";
  if (size.is_argument) {
    return absl::StrCat(size.kind == Size::Kind::kDivisor ? "Divisor" : type, " ", size.name);
  }
  return absl::StrCat(
      "static constexpr ", type, " ", size.name, " = ",
      is_bits ? absl::StrCat("0x", absl::Hex(size.value)) : absl::StrCat(size.value));
}

}  // namespace

void Kernel::Generalize(int64_t max_argument_bytes) {
  constexpr int64_t kMaxPadding = 4;
  int64_t room = max_argument_bytes - static_cast<int64_t>(Arguments().size());
  if (!tensor_maps.empty()) room -= jit::TensorMapRecipe::kAlignment;
  for (Size& size : sizes) {
    const int word_bytes = WordBytes(size, wide_index);
    room -= word_bytes * static_cast<int64_t>(Words(size, word_bytes).size()) + kMaxPadding;
    if (room < 0) return;
    size.is_argument = true;
  }
}

jit::KernelSource Kernel::Source() const {
  std::string fields;
  for (const Pointer& pointer : pointers) {
    absl::StrAppend(&fields, pointer.writes ? "  " : "  const ", pointer.type, "* ", pointer.name,
                    ";\n");
  }
  for (const Size& size : sizes) absl::StrAppend(&fields, "  ", Declaration(size), ";\n");
  for (const TensorMap& map : tensor_maps)
    absl::StrAppend(&fields, "  TensorMap ", map.name, ";\n");
  std::string bounds = absl::StrCat(geometry.block[0]);
  if (blocks_per_sm > 0) absl::StrAppend(&bounds, ", ", blocks_per_sm);

  constexpr absl::string_view kPreamble = R"(#include "ops/kernels/types.cuh"
using Index = $0;
#include "ops/kernels/$1"
)";
  constexpr absl::string_view kBody = R"(
struct Kernel {
$0
$1};

extern "C" __global__ void __launch_bounds__($2)
$3(const __grid_constant__ Kernel kernel, Window window) {
  $5const u64 block = window.Block();
  if (block < window.end) $4(kernel, Index(block));
}
)";
  jit::KernelSource source = {geometry.kernel,
                              absl::Substitute(kPreamble, wide_index ? "i64" : "i32", header),
                              &KernelHeaders()};
  // A matrix product takes so long to compile that a batch would save nothing.
  if (!unit) source.preamble_size = source.text.size();
  absl::SubstituteAndAppend(&source.text, kBody, fields, members, bounds, geometry.kernel, function,
                            allows_pdl ? "" : "PdlWaitAndLaunchDependents();\n  ");
  return source;
}

std::vector<std::byte> Kernel::Arguments() const {
  std::vector<std::byte> bytes(pointers.size() * sizeof(void*));
  for (const Size& size : sizes) {
    if (!size.is_argument) continue;
    const int word_bytes = WordBytes(size, wide_index);
    for (const uint64_t word : Words(size, word_bytes)) {
      bytes.resize(RoundUp(std::ssize(bytes), word_bytes) + word_bytes);
      std::memcpy(&bytes[bytes.size() - word_bytes], &word, word_bytes);
    }
  }
  const int alignment = tensor_maps.empty() ? sizeof(void*) : jit::TensorMapRecipe::kAlignment;
  bytes.resize(RoundUp(std::ssize(bytes), alignment) +
               tensor_maps.size() * jit::TensorMapRecipe::kBytes);
  return bytes;
}

}  // namespace shapevm
