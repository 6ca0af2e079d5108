#include "vm/assembly/lexer.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "vm/format/program.h"

namespace shapevm::vm {
namespace {

constexpr absl::string_view kByteOrderMark = "\xef\xbb\xbf";
constexpr absl::string_view kSymbols = "()[]{},:=?$@";
constexpr absl::string_view kNumberWords[] = {"true", "false", "inf", "nan"};
constexpr absl::string_view kKeywords[] = {"_", "call", "jump", "branch", "return"};

bool StartsWord(char c) { return absl::ascii_isalpha(c) || c == '_'; }
bool ContinuesWord(char c) { return absl::ascii_isalnum(c) || c == '_' || c == '.'; }
bool IsSign(char c) { return c == '-' || c == '+'; }

bool IsOneOf(absl::string_view word, absl::Span<const absl::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

// Generous, so that a malformed number is reported whole.
size_t NumberLength(absl::string_view text) {
  size_t length = 1;
  while (length < text.size() &&
         (ContinuesWord(text[length]) ||
          (IsSign(text[length]) && absl::ascii_tolower(text[length - 1]) == 'e'))) {
    ++length;
  }
  return length;
}

}  // namespace

std::string Position::ToString() const { return absl::StrCat("line ", line, ", column ", column); }

Lexer::Lexer(absl::string_view text)
    : rest_(absl::StripPrefix(text, kByteOrderMark)), current_(Scan()), next_(Scan()) {}

Token Lexer::Take() { return std::exchange(current_, std::exchange(next_, Scan())); }

bool Lexer::Accept(absl::string_view spelling) {
  if (!current_.Is(spelling)) return false;
  Take();
  return true;
}

absl::Status Lexer::Expect(absl::string_view spelling) {
  return Accept(spelling) ? absl::OkStatus() : Expected(absl::StrCat("'", spelling, "'"));
}

absl::Status Lexer::Expected(absl::string_view what) const {
  constexpr size_t kMaxShown = 40;
  if (current_.kind == Token::kError) return ErrorAt(current_.position, current_.text);
  const std::string shown = current_.text.substr(0, kMaxShown);
  const std::string found = current_.kind == Token::kEnd      ? "the end of the text"
                            : current_.kind == Token::kString ? Quote(shown)
                                                              : absl::StrCat("'", shown, "'");
  return ErrorAt(current_.position, "expected ", what, ", got ", found);
}

absl::string_view Lexer::Advance(size_t bytes) {
  const absl::string_view passed = rest_.substr(0, bytes);
  for (size_t at = 0; at < passed.size(); ++at) {
    const char c = passed[at];
    if (c == '\n' || (c == '\r' && rest_.substr(at + 1, 1) != "\n")) {
      position_ = {position_.line + 1, 1};
    } else if ((c & 0xc0) != 0x80) {  // UTF-8 continuation bytes take no column.
      ++position_.column;
    }
  }
  rest_.remove_prefix(passed.size());
  return passed;
}

Token Lexer::Scan() {
  while (!rest_.empty() && (absl::ascii_isspace(rest_[0]) || rest_[0] == '#')) {
    Advance(rest_[0] == '#' ? rest_.find_first_of("\r\n") : 1);
  }
  Token token{.position = position_,
              .starts_line = std::exchange(previous_line_, position_.line) != position_.line};
  if (rest_.empty()) return token;

  const auto take = [&](Token::Kind kind, size_t length) {
    token.kind = kind;
    token.text = std::string(Advance(length));
  };
  const char first = rest_[0];
  if (first == '"') {
    ScanString(token);
  } else if (absl::StartsWith(rest_, "->")) {
    take(Token::kSymbol, 2);
  } else if (absl::StrContains(kSymbols, first)) {
    take(Token::kSymbol, 1);
  } else if (StartsWord(first)) {
    take(Token::kWord, std::ranges::find_if_not(rest_, ContinuesWord) - rest_.begin());
    if (IsOneOf(token.text, kNumberWords)) token.kind = Token::kNumber;
  } else if (absl::ascii_isdigit(first) || IsSign(first) || first == '.') {
    take(Token::kNumber, NumberLength(rest_));
  } else {
    token.kind = Token::kError;
    token.text = absl::StrCat("unexpected character ", Quote(Advance(1)),
                              "; comments start with '#', and unusual names go in quotes");
  }
  return token;
}

void Lexer::ScanString(Token& token) {
  size_t end = 1;
  for (bool escaped = false; end < rest_.size() && rest_[end] != '\n' && rest_[end] != '\r';
       ++end) {
    if (rest_[end] == '"' && !escaped) break;
    escaped = !escaped && rest_[end] == '\\';
  }
  const bool closed = end < rest_.size() && rest_[end] == '"';
  absl::string_view body = Advance(end + 1).substr(1, end - 1);
  const auto fail = [&](absl::string_view message) {
    token.kind = Token::kError;
    token.text = std::string(message);
  };
  if (!closed) return fail("this quote is not closed on its line");

  token.kind = Token::kString;
  while (!body.empty()) {
    const absl::string_view plain = body.substr(0, body.find('\\'));
    absl::StrAppend(&token.text, plain);
    body.remove_prefix(plain.size());
    if (body.empty()) break;

    if (body[1] == '"' || body[1] == '\\') {
      token.text += body[1];
      body.remove_prefix(2);
    } else if (body.size() >= 4 && body[1] == 'x' && absl::ascii_isxdigit(body[2]) &&
               absl::ascii_isxdigit(body[3])) {
      token.text += absl::HexStringToBytes(body.substr(2, 2));
      body.remove_prefix(4);
    } else {
      return fail(R"(unknown escape in quotes; there are \", \\ and \xHH)");
    }
  }
}

bool IsPlainName(absl::string_view name) {
  return !name.empty() && StartsWord(name[0]) && std::ranges::all_of(name, ContinuesWord) &&
         !IsOneOf(name, kNumberWords) && !IsOneOf(name, kKeywords) && !ParseDType(name);
}

}  // namespace shapevm::vm
