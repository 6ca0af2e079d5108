// Reads a bundle, looks its kernels up, and plans for its target, as an executor would. Most
// mutations mend the checksums.
#include <cstddef>
#include <cstring>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "jit/compile/bundle.h"
#include "jit/compile/bundle_format.h"
#include "ops/cpu/host_tensor.h"
#include "ops/plan/dry_run.h"
#include "tests/fuzz/fuzzer.h"
#include "vm/assembly/assembly.h"
#include "vm/execution/executor.h"

namespace shapevm::fuzz {
namespace {

namespace format = jit::bundle_format;

// One kernel of each family.
constexpr absl::string_view kPrograms[] = {
    "y = transpose(x)",
    "y = softmax(x)",
    "y = cumsum(x, 0)",
    "y, _ = topk(x, 5)",
    "y = matmul(x, x)",
    "y = scatter_nd(x, [[0, 0]], f16 [1])",
    "x = reshape(x, [1, 1, 64, 64])\n y = attention(x, x, x)"};

template <typename Record>
Record Load(absl::string_view file, size_t at) {
  Record record{};
  absl::ClippedSubstr(file, at).copy(reinterpret_cast<char*>(&record), sizeof record);
  return record;
}

template <typename Record>
void Store(std::string& file, size_t at, const Record& record) {
  std::memcpy(&file[at], &record, sizeof record);
}

void MendChecksums(std::string& file) {
  const auto end = Load<format::End>(file, file.size() - sizeof(format::End));
  if (end.cubins.offset > file.size() - sizeof end) return;
  auto cubin = Load<format::CubinRecord>(file, end.cubins.offset);
  cubin.checksum =
      cache::FingerprintOf(absl::ClippedSubstr(file, cubin.bytes.offset, cubin.bytes.size));
  Store(file, end.cubins.offset, cubin);
  const size_t checked = file.size() - sizeof end.checksum;
  const absl::string_view index = absl::string_view(file).substr(0, checked);
  Store(file, checked, cache::FingerprintOf(index.substr(end.cubins.offset)));
}

}  // namespace

void Test(const SharedBytes& input) {
  const auto bundle = jit::Bundle::Read(input, "input");
  if (!bundle.ok()) return;
  const auto end = Load<format::End>(input.view, input.view.size() - sizeof(format::End));
  for (size_t at = 0; at < end.kernels.size; at += sizeof(format::KernelRecord)) {
    const auto kernel = Load<format::KernelRecord>(input.view, end.kernels.offset + at);
    if (const auto binary = (*bundle)->Find(kernel.source)) {
      Require(cache::FingerprintOf(binary->cubin.bytes.view) == binary->cubin.id,
              "a cubin has its checksum");
    }
  }
  const jit::Target& target = (*bundle)->target();
  (*bundle)->CheckRunsOn(jit::TargetByName("sm_86").value()).IgnoreError();
  const std::string text =
      absl::StrCat("func main(x: f16[64, 64]) -> (y) {\n",
                   kPrograms[end.headers.low % std::size(kPrograms)], "\nreturn y }");
  vm::Executor(vm::Assemble(text).value(), MakeDryRunDevice(target, {}, [](auto&) {}).value())
      .Call(0, {cpu::Allocate(DType::kF16, {64, 64}).value()}, {{.on_device = true}})
      .IgnoreError();
}

std::string Mutate(std::string input, Random& random) {
  constexpr size_t kWords = sizeof(format::End) / sizeof(int64_t);
  if (input.size() < sizeof(format::End) || OneIn(50, random)) return MutateBytes(std::move(input));
  if (OneIn(4, random)) {
    std::string bytes = MutateBytes(input);
    if (bytes.size() == input.size()) input = std::move(bytes);
  } else {
    // The tables lie at the end, and are all of words.
    const size_t back = (1 + random() % (2 * kWords)) * sizeof(int64_t);
    if (back <= input.size()) Store(input, input.size() - back, EdgeNumber(random));
  }
  MendChecksums(input);
  return input;
}

}  // namespace shapevm::fuzz
