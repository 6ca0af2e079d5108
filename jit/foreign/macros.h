// Works out every text that a macro may stand for, without knowing which definitions are in force.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace shapevm::jit {

class Macros {
 public:
  struct Expansions {
    std::set<std::string> texts;
    bool is_complete = true;  // False if there are too many, or the compiler's own macros count.
  };

  // What follows a #define: "NAME body" or "NAME(parameters) body". Earlier definitions stay.
  void Define(absl::string_view definition);

  // The text after any of its macros are replaced, in any order, by any of their definitions. What
  // a preprocessor makes of it is among these, whichever arms of each #if it took.
  Expansions Expand(absl::string_view text) const;

 private:
  using Tokens = std::vector<std::string>;

  // Each way to replace one macro.
  std::vector<Tokens> ReplaceOne(const Tokens& tokens) const;

  std::map<std::string, std::set<std::string>> definitions_;  // What follows each name.
};

}  // namespace shapevm::jit
