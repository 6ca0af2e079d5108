#include "jit/foreign/macros.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/types/span.h"

namespace shapevm::jit {
namespace {

using Tokens = std::vector<std::string>;
using TokenSpan = absl::Span<const std::string>;

// A macro that names itself has no last expansion, and no header's name is this long.
constexpr size_t kMaxExpansions = 1 << 12;
constexpr size_t kMaxTokens = 96;
constexpr size_t kMaxTextSize = 4096;

// The one token for any run of blanks and comments.
constexpr absl::string_view kBlank = " ";

size_t WordSize(absl::string_view text) {
  const auto is_letter = [](char c) { return absl::ascii_isalnum(c) || c == '_' || c == '$'; };
  return std::ranges::find_if_not(text, is_letter) - text.begin();
}

// Of the first token. What is never closed runs to the end.
size_t TokenSize(absl::string_view text) {
  const auto through = [&](absl::string_view close, size_t from) {
    const size_t at = text.find(close, from);
    return at == absl::string_view::npos ? text.size() : at + close.size();
  };
  if (absl::StartsWith(text, "//")) return text.size();
  if (absl::StartsWith(text, "/*")) return through("*/", 2);
  if (absl::StartsWith(text, "\"")) return through("\"", 1);
  if (absl::StartsWith(text, "##")) return 2;
  if (absl::StartsWith(text, "...")) return 3;
  return std::max<size_t>(WordSize(text), 1);
}

Tokens Tokenize(absl::string_view text) {
  Tokens tokens;
  while (!text.empty()) {
    const absl::string_view token = text.substr(0, TokenSize(text));
    text.remove_prefix(token.size());
    const bool is_blank = absl::ascii_isspace(token[0]) || absl::StartsWith(token, "//") ||
                          absl::StartsWith(token, "/*");
    if (is_blank && !tokens.empty() && tokens.back() == kBlank) continue;
    tokens.emplace_back(is_blank ? kBlank : token);
  }
  return tokens;
}

TokenSpan Trimmed(TokenSpan tokens) {
  while (!tokens.empty() && tokens.front() == kBlank) tokens.remove_prefix(1);
  while (!tokens.empty() && tokens.back() == kBlank) tokens.remove_suffix(1);
  return tokens;
}

// Takes "(a, b)" off the front, and gives its items. The last of `most` keeps its commas.
std::optional<std::vector<TokenSpan>> ConsumeList(TokenSpan& tokens, size_t most = SIZE_MAX) {
  tokens = Trimmed(tokens);
  if (tokens.empty() || tokens[0] != "(") return std::nullopt;
  std::vector<TokenSpan> items;
  int depth = 0;
  for (size_t at = 0, start = 1; at < tokens.size(); ++at) {
    depth += static_cast<int>(tokens[at] == "(") - static_cast<int>(tokens[at] == ")");
    if (depth == 0 || (depth == 1 && tokens[at] == "," && items.size() + 1 < most)) {
      items.push_back(Trimmed(tokens.subspan(start, at - start)));
      start = at + 1;
    }
    if (depth > 0) continue;
    tokens.remove_prefix(start);
    return items;
  }
  return std::nullopt;
}

using Bindings = std::map<std::string, TokenSpan>;

// Takes a call's arguments off `call`, and the parameters that they are for off `definition`.
std::optional<Bindings> ConsumeArguments(TokenSpan& definition, TokenSpan& call) {
  if (definition.empty() || definition[0] != "(") return Bindings();
  const auto parameters = ConsumeList(definition);
  if (!parameters) return std::nullopt;
  auto arguments = ConsumeList(call, parameters->size());
  if (!arguments) return std::nullopt;
  arguments->resize(parameters->size());
  Bindings bindings;
  for (size_t i = 0; i < parameters->size(); ++i) {
    if ((*parameters)[i].empty()) continue;
    const std::string& name = (*parameters)[i][0];
    bindings[name == "..." ? "__VA_ARGS__" : name] = (*arguments)[i];
  }
  return bindings;
}

// The body with its parameters replaced, and with # and ## applied.
Tokens Substitute(TokenSpan body, const Bindings& bindings) {
  Tokens result;
  std::string pending;  // The operator that waits for its right side.
  for (const std::string& token : Trimmed(body)) {
    if (token == "#" || token == "##") {
      if (token == "##" && !result.empty() && result.back() == kBlank) result.pop_back();
      pending = token;
      continue;
    }
    if (token == kBlank && !pending.empty()) continue;
    const auto bound = bindings.find(token);
    const TokenSpan value = bound == bindings.end() ? TokenSpan(&token, 1) : bound->second;
    if (pending == "#") {
      result.push_back(absl::StrCat("\"", absl::StrJoin(value, ""), "\""));
    } else if (value.empty()) {
      result.emplace_back();  // For a later ## to paste onto.
    } else {
      const bool pastes = pending == "##" && !result.empty();
      if (pastes) result.back() += value[0];
      result.insert(result.end(), value.begin() + (pastes ? 1 : 0), value.end());
    }
    pending.clear();
  }
  std::erase(result, "");
  return result;
}

// Such as __CUDA_ARCH__, whose value no file tells.
bool LooksPredefined(absl::string_view token) {
  return absl::StartsWith(token, "__") && absl::EndsWith(token, "__");
}

}  // namespace

void Macros::Define(absl::string_view definition) {
  const size_t size = WordSize(definition);
  definitions_[std::string(definition.substr(0, size))].emplace(definition.substr(size));
}

Macros::Expansions Macros::Expand(absl::string_view text) const {
  Expansions expansions;
  std::set<Tokens> seen = {Tokenize(text)};
  std::vector<const Tokens*> unread = {&*seen.begin()};
  const auto is_predefined = [&](const std::string& token) {
    return LooksPredefined(token) && !definitions_.contains(token);
  };
  while (!unread.empty()) {
    const Tokens& tokens = *unread.back();
    unread.pop_back();
    const size_t size = expansions.texts.insert(absl::StrJoin(tokens, "")).first->size();
    if (seen.size() > kMaxExpansions || tokens.size() > kMaxTokens || size > kMaxTextSize ||
        std::ranges::any_of(tokens, is_predefined)) {
      expansions.is_complete = false;
      break;
    }
    for (Tokens& next : ReplaceOne(tokens)) {
      if (const auto [at, is_new] = seen.insert(std::move(next)); is_new) unread.push_back(&*at);
    }
  }
  return expansions;
}

std::vector<Tokens> Macros::ReplaceOne(const Tokens& tokens) const {
  std::vector<Tokens> results;
  for (size_t at = 0; at < tokens.size(); ++at) {
    const auto macro = definitions_.find(tokens[at]);
    if (macro == definitions_.end()) continue;
    for (const std::string& text : macro->second) {
      const Tokens definition = Tokenize(text);
      TokenSpan body = definition;
      TokenSpan rest = TokenSpan(tokens).subspan(at + 1);
      const std::optional<Bindings> bindings = ConsumeArguments(body, rest);
      if (!bindings) continue;
      Tokens& result = results.emplace_back(Substitute(body, *bindings));
      result.insert(result.begin(), tokens.begin(), tokens.begin() + static_cast<ptrdiff_t>(at));
      result.insert(result.end(), rest.begin(), rest.end());
    }
  }
  return results;
}

}  // namespace shapevm::jit
