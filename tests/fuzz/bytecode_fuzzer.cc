// Reads bytecode and runs it. Most mutations mend the checksums, and so reach the verifier.
#include <string>
#include <utility>
#include <vector>

#include "tests/fuzz/bounded_run.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/vm/sections.h"
#include "vm/format/bytecode.h"

namespace shapevm::fuzz {

void Test(const SharedBytes& input) {
  if (const auto module = vm::ReadBytecode(input); module.ok()) Exercise(*module);
}

std::string Mutate(std::string input, Random& random) {
  if (OneIn(50, random)) return MutateBytes(std::move(input));
  std::vector<vm::Part> parts = vm::Split(input);
  if (OneIn(50, random)) {
    vm::Part& part = parts.emplace_back(Pick(parts, random));
    part.tag[0] = static_cast<char>(random());
    part.flags = random() % 3;
    return vm::Seal(parts);
  }
  std::string& body = OneIn(2, random) ? parts.back().body : Pick(parts, random).body;
  if (body.empty() || OneIn(2, random)) {
    body = MutateBytes(body);
  } else {
    // Counts, registers and targets are small numbers of one byte.
    Pick(body, random) = static_cast<char>(random() % 8);
  }
  return vm::Seal(parts);
}

}  // namespace shapevm::fuzz
