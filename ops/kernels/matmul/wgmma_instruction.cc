#include "ops/kernels/matmul/wgmma_instruction.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"

namespace shapevm {

std::string WgmmaInstruction::ToString() const {
  const int count = columns / 2;
  std::string slots;
  std::string sums;
  for (int i = 0; i < count; ++i) {
    absl::StrAppend(&slots, i > 0 ? ", %" : "%", i);
    absl::StrAppend(&sums, i > 0 ? ", " : "", "\"+f\"(sums[", i / 4, "][", i % 4, "])");
  }

  // The inputs are `accumulate`, b and a, in that order.
  const bool in_registers = a == Source::kRegisters;
  const int first = count + 2;
  std::string operands = in_registers ? absl::Substitute("{%$0, %$1, %$2, %$3}", first, first + 1,
                                                         first + 2, first + 3)
                                      : absl::StrCat("%", first);
  absl::StrAppend(&operands, ", %", count + 1, ", accumulate, 1, 1");
  if (IsHalf(type) && !in_registers) operands += a == Source::kMnMajor ? ", 1" : ", 0";
  if (IsHalf(type)) operands += b == Source::kMnMajor ? ", 1" : ", 0";
  const std::string shape = absl::Substitute("m64n$0k$1.f32.$2.$2", columns, 32 / SizeOf(type),
                                             IsHalf(type) ? Name(type) : "tf32");

  constexpr absl::string_view kMethod =
      R"(static DEVICE void $0(f32 (&sums)[$1][4], $2, u64 b, bool accumulate) {
    asm volatile("{ .reg .pred accumulate; setp.ne.b32 accumulate, %$3, 0;\n"
                 "wgmma.mma_async.sync.aligned.$4 {$5}, $6; }"
                 : $7
                 : "r"(int(accumulate)), "l"(b), $8);
  })";
  return absl::Substitute(
      kMethod, name, count / 4, in_registers ? "const u32 (&a)[4]" : "u64 a", count, shape, slots,
      operands, sums, in_registers ? R"("r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))" : R"("l"(a))");
}

}  // namespace shapevm
