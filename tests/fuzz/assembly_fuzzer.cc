// Assembles text and runs it. Most mutations keep the syntax, and so reach the ops' rules.
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "tests/fuzz/bounded_run.h"
#include "tests/fuzz/fuzzer.h"
#include "vm/assembly/assembly.h"

namespace shapevm::fuzz {
namespace {

// Numbers and names, which point into the text.
std::vector<absl::string_view> WordsOf(absl::string_view text) {
  std::vector<absl::string_view> words;
  for (size_t start = 0, end = 0; start < text.size(); start = ++end) {
    const auto belongs = [](char c) { return absl::ascii_isalnum(c) || c == '_' || c == '.'; };
    while (end < text.size() && (belongs(text[end]) || text[end] == '-')) ++end;
    if (end > start) words.push_back(text.substr(start, end - start));
  }
  return words;
}

absl::string_view AnyType(Random& random) {
  return Name(static_cast<DType>(random() % kDTypeCount));
}

std::string AnyFloat(Random& random) {
  constexpr absl::string_view kFloats[] = {"0.0", "-1.0", "1e-30", "1e30", "inf", "-inf", "nan"};
  return std::string(Pick(kFloats, random));
}

std::string AnyList(Random& random) {
  std::vector<int64_t> numbers(random() % 5);
  for (int64_t& number : numbers) number = EdgeNumber(random);
  return absl::StrCat("[", absl::StrJoin(numbers, ", "), "]");
}

std::string AnyValue(const AttributeSpec& attribute, Random& random) {
  switch (attribute.kind) {
    case AttributeKind::kInt:
      return absl::StrCat(EdgeNumber(random));
    case AttributeKind::kFloat:
      return AnyFloat(random);
    case AttributeKind::kString:
      return attribute.choices.empty() ? "i" : std::string(Pick(attribute.choices, random));
    case AttributeKind::kInts:
      return AnyList(random);
    case AttributeKind::kType:
      break;
  }
  return std::string(AnyType(random));
}

// Gives the call that starts at `at` one more attribute or operand.
void ExtendCall(std::string& text, size_t at, const Op& op, Random& random) {
  const size_t end = text.find(')', at);
  if (end == std::string::npos) return;
  if (op.attributes.empty() || OneIn(5, random)) {
    text.insert(end, ", " + AnyList(random));
    return;
  }
  const AttributeSpec& attribute = Pick(op.attributes, random);
  text.insert(end, absl::StrCat(", ", attribute.name, "=", AnyValue(attribute, random)));
}

// Another word of the same kind.
std::string Variant(absl::string_view word, const std::vector<absl::string_view>& words,
                    Random& random) {
  if (absl::ascii_isdigit(word[0]) || word[0] == '-') {
    if (OneIn(8, random)) return absl::StrCat(word, ", ", EdgeNumber(random));
    const bool is_float = word.find('.') != absl::string_view::npos;
    return is_float ? AnyFloat(random) : absl::StrCat(EdgeNumber(random));
  }
  if (ParseDType(word)) return std::string(AnyType(random));
  if (FindOp(word) != nullptr) return std::string(AllOps()[random() % AllOps().size()].name);
  if (OneIn(2, random)) return std::string(Pick(words, random));
  return OneIn(4, random) ? "_" : AnyList(random);
}

std::string MutateWord(const std::string& text, Random& random) {
  const std::vector<absl::string_view> words = WordsOf(text);
  if (words.empty()) return text;
  const absl::string_view word = Pick(words, random);
  const size_t at = word.data() - text.data();
  std::string result = text;
  if (const Op* op = FindOp(word); op != nullptr && !OneIn(4, random)) {
    ExtendCall(result, at, *op, random);
    return result;
  }
  // Types and sizes often have to agree across a program.
  const std::string variant = Variant(word, words, random);
  if (OneIn(4, random)) return absl::StrReplaceAll(text, {{word, variant}});
  return result.replace(at, word.size(), variant);
}

}  // namespace

void Test(const SharedBytes& input) {
  vm::IsAssembly(input.view);
  if (const auto module = vm::Assemble(input.view); module.ok()) Exercise(*module);
}

std::string Mutate(std::string input, Random& random) {
  if (OneIn(6, random)) return MutateBytes(std::move(input));
  // libFuzzer stacks mutations, so a broken program would waste the next few too.
  for (int attempt = 0; attempt < 3; ++attempt) {
    std::string text = MutateWord(input, random);
    if (vm::Assemble(text).ok()) return text;
  }
  return MutateWord(input, random);
}

}  // namespace shapevm::fuzz
