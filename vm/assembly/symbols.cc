#include "vm/assembly/symbols.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/strings/ascii.h"
#include "vm/format/program.h"

namespace shapevm::vm {
namespace {

// Levenshtein's, ignoring case.
size_t EditDistance(absl::string_view from, absl::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t at = 0; at < to.size(); ++at) {
      const bool same = absl::ascii_tolower(letter) == absl::ascii_tolower(to[at]);
      const size_t best = std::min({diagonal + (same ? 0 : 1), row[at] + 1, row[at + 1] + 1});
      diagonal = std::exchange(row[at + 1], best);
    }
  }
  return row.back();
}

}  // namespace

absl::Status UnknownName(absl::string_view kind, const Token& name,
                         absl::Span<const absl::string_view> known) {
  constexpr size_t kMaxCompared = 64;  // Keeps the search linear.
  const absl::string_view text = absl::string_view(name.text).substr(0, kMaxCompared);
  size_t best_distance = (text.size() + 2) / 3 + (text.size() > 1 ? 1 : 0);
  std::string suggestion;
  for (const absl::string_view candidate : known) {
    const size_t distance = EditDistance(text, candidate.substr(0, kMaxCompared));
    if (distance >= best_distance) continue;
    best_distance = distance;
    suggestion = absl::StrCat("; did you mean ", Quote(candidate), "?");
  }
  return ErrorAt(name.position, "unknown ", kind, " ", Quote(name.text), suggestion);
}

int Symbols::Use(const Token& name) {
  const auto [entry, added] = numbers_.try_emplace(name.text, size());
  if (added) symbols_.push_back({name});
  return entry->second;
}

int Symbols::Assign(const Token& name) {
  const int number = Use(name);
  symbols_[number].defined = true;
  return number;
}

absl::Status Symbols::Define(const Token& name, int value) {
  Symbol& symbol = symbols_[Use(name)];
  if (symbol.defined)
    return ErrorAt(name.position, kind_, " ", Quote(name.text), " is defined twice");
  symbol.defined = true;
  symbol.value = value;
  return absl::OkStatus();
}

int Symbols::AddUnnamed(int value) {
  symbols_.push_back({.defined = true, .value = value});
  return size() - 1;
}

std::vector<Token> Symbols::Undefined() const {
  std::vector<Token> names;
  for (const Symbol& symbol : symbols_) {
    if (!symbol.defined) names.push_back(symbol.first_mention);
  }
  return names;
}

absl::Status Symbols::CheckDefined() const {
  const auto missing = std::ranges::find(symbols_, false, &Symbol::defined);
  if (missing == symbols_.end()) return absl::OkStatus();
  std::vector<absl::string_view> known;
  for (const Symbol& symbol : symbols_) {
    const std::string& name = symbol.first_mention.text;
    if (symbol.defined && !name.empty()) known.emplace_back(name);
  }
  return UnknownName(kind_, missing->first_mention, known);
}

}  // namespace shapevm::vm
