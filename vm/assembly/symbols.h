// Keeps the assembler's names, and suggests the right one for a misspelling.
#pragma once

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "vm/assembly/lexer.h"

namespace shapevm::vm {

// `unknown op "topK"; did you mean "topk"?`, with the suggestion only if one of `known` is close.
absl::Status UnknownName(absl::string_view kind, const Token& name,
                         absl::Span<const absl::string_view> known);

// Names of one kind, which may be used before they are defined. They are numbered from 0 in the
// order of their first mention.
class Symbols {
 public:
  explicit Symbols(absl::string_view kind) : kind_(kind) {}

  int Use(const Token& name);

  // For a register, which may be written any number of times.
  int Assign(const Token& name);

  // For the others, which get one value.
  absl::Status Define(const Token& name, int value);

  // A number that no name has.
  int AddUnnamed(int value = 0);

  // The first mention of each name that was used and never defined.
  std::vector<Token> Undefined() const;

  // Fails for the first name that was used and never defined.
  absl::Status CheckDefined() const;

  // Requires CheckDefined to have passed.
  int ValueOf(int number) const { return symbols_[number].value; }
  int size() const { return static_cast<int>(symbols_.size()); }

 private:
  struct Symbol {
    Token first_mention;
    bool defined = false;
    int value = 0;
  };

  absl::string_view kind_;
  absl::flat_hash_map<std::string, int> numbers_;
  std::vector<Symbol> symbols_;
};

}  // namespace shapevm::vm
