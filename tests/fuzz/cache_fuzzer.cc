// Takes its input as each thing that the kernel cache reads: an entry's file, the contents behind
// its checksum, a stored value, the ledger, and the NVRTC library whose build ID goes into keys.
#include <elf.h>

#include <fstream>
#include <string>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "cache/cache.h"
#include "cache/digest.h"
#include "cache/entry.h"
#include "jit/compile/cubin_store.h"
#include "jit/compile/elf.h"
#include "tests/fuzz/fuzzer.h"

namespace shapevm::fuzz {
namespace {

void TestEntry(absl::string_view input) {
  cache::DecodeEntry(input).IgnoreError();
  const std::string sealed = absl::StrCat("shapevm entry 1\n", cache::Digest(input), input);
  if (const auto entry = cache::DecodeEntry(sealed); entry.ok()) {
    Require(absl::EndsWith(input, absl::StrCat(entry->key, entry->value)), "an entry is whole");
  }
}

void TestStore(absl::string_view input) {
  std::ofstream(PrivateFolder() + "/shapevm-ledger") << input;
  jit::CubinStore store({.directory = PrivateFolder(), .max_entries = 4}, {});
  const jit::KernelSource source = {"kernel", "text"};
  store.Put("compiler", source, jit::Cubin::Own(std::string(input)));
  const auto binary = store.Get("compiler", source);
  if (absl::StartsWith(input, "batch ")) return;  // It names a cubin that is not there.
  Require(binary.ok() && binary->cubin.bytes.view == input, "what was stored is a hit");
}

void TestLibrary(absl::string_view input) {
  const Elf64_Ehdr start = {.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64}};
  const std::string file = absl::StrCat(
      absl::string_view(reinterpret_cast<const char*>(&start), sizeof start.e_ident), input);
  Require(absl::StrContains(file, jit::ElfBuildId(file)), "a build ID lies in its file");
}

}  // namespace

void Test(const SharedBytes& input) {
  TestEntry(input.view);
  TestStore(input.view);
  TestLibrary(input.view);
}

std::string Mutate(std::string input, Random& random) {
  if (!OneIn(20, random)) return MutateBytes(std::move(input));
  return input.replace(0, 16, absl::StrCat(absl::Hex(EdgeNumber(random), absl::kZeroPad16)));
}

}  // namespace shapevm::fuzz
