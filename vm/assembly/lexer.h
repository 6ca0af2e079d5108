// Splits assembly into tokens.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "base/status.h"

namespace shapevm::vm {

// Both count from 1. A column is a character, and so is a tab.
struct Position {
  int64_t line = 1;
  int64_t column = 1;

  // "line 3, column 7".
  std::string ToString() const;
};

template <typename... Pieces>
absl::Status ErrorAt(Position position, const Pieces&... pieces) {
  return Invalid(position.ToString(), ": ", pieces...);
}

struct Token {
  // Numbers include true, false, inf and nan. The text of an error is its message.
  enum Kind : uint8_t { kWord, kString, kNumber, kSymbol, kEnd, kError };

  Kind kind = kEnd;
  std::string text;  // Of a string, without its quotes and escapes.
  Position position;
  bool starts_line = false;

  // Whether it is this word or symbol.
  bool Is(absl::string_view spelling) const {
    return (kind == kWord || kind == kSymbol) && text == spelling;
  }
};

// A cursor over the tokens, with one of look-ahead.
class Lexer {
 public:
  explicit Lexer(absl::string_view text);

  const Token& current() const { return current_; }
  const Token& next() const { return next_; }
  Token Take();

  // Takes the current token if it is this word or symbol.
  bool Accept(absl::string_view spelling);
  absl::Status Expect(absl::string_view spelling);

  // "line 1, column 2: expected <what>, got <the current token>".
  absl::Status Expected(absl::string_view what) const;

  // Comma-separated items up to and including `close`. There may be none, or a trailing comma.
  template <typename ParseItem>
  absl::Status List(absl::string_view close, ParseItem parse_item) {
    while (!Accept(close)) {
      RETURN_IF_ERROR(parse_item());
      if (!Accept(",") && !current_.Is(close))
        return Expected(absl::StrCat("',' or '", close, "'"));
    }
    return absl::OkStatus();
  }

 private:
  Token Scan();
  void ScanString(Token& token);
  absl::string_view Advance(size_t bytes);

  absl::string_view rest_;
  Position position_;
  int64_t previous_line_ = 0;
  Token current_;
  Token next_;
};

// Whether the name can be written without quotes: it is one word, and means nothing else.
bool IsPlainName(absl::string_view name);

}  // namespace shapevm::vm
