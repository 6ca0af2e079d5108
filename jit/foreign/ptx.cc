#include "jit/foreign/ptx.h"

#include <algorithm>
#include <initializer_list>
#include <set>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"

namespace shapevm::jit {
namespace {

using Words = std::vector<std::string>;

constexpr absl::string_view kOwnRegister = "shapevm_own";  // Of hardware.cuh.

bool StartsWithAny(absl::string_view word, std::initializer_list<absl::string_view> prefixes) {
  return absl::c_any_of(prefixes, [&](auto prefix) { return absl::StartsWith(word, prefix); });
}

// Leaves out labels and predicates.
Words SplitWords(absl::string_view text) {
  const size_t label_end = text.rfind(':');
  if (label_end != absl::string_view::npos) text.remove_prefix(label_end + 1);
  return absl::StrSplit(text, absl::ByAnyChar(" \t\r\n,()[]{}<>+-|="),
                        [](absl::string_view word) { return !word.empty() && word[0] != '@'; });
}

// Of 32 bits, so that two can be multiplied. 0 for any other word.
int64_t ToNumber(absl::string_view word) {
  int32_t number = 0;
  return absl::SimpleAtoi(word, &number) ? number : 0;
}

// Of ".param .u64 .ptr .align 1 name" or ".param .align 4 .b8 name[20]". 0 without a type.
int64_t ParameterBytes(const Words& words) {
  int64_t bits = 0;
  for (const absl::string_view word : words) {
    if (word.size() > 2 && word[0] == '.') bits = std::max(bits, ToNumber(word.substr(2)));
  }
  if (bits == 0) return 0;
  const bool is_array = absl::ascii_isdigit(words.back()[0]);
  return bits / 8 * (is_array ? ToNumber(words.back()) : 1);
}

// Without comments, and without the directives that end with their line rather than a semicolon.
std::string Simplified(absl::string_view text) {
  std::string result;
  bool in_comment = false;
  for (absl::string_view line : absl::StrSplit(text, '\n')) {
    line = absl::StripLeadingAsciiWhitespace(line);
    if (StartsWithAny(line, {".loc\t", ".loc ", ".file", ".version", ".target", ".address_size"})) {
      continue;
    }
    while (!line.empty()) {
      const absl::string_view mark = in_comment ? "*/" : "/*";
      const size_t found = line.find(mark);
      const size_t end = in_comment ? found : std::min(found, line.find("//"));
      if (!in_comment) absl::StrAppend(&result, line.substr(0, end), " ");
      if (found == absl::string_view::npos || end < found) break;
      line.remove_prefix(found + mark.size());
      in_comment = !in_comment;
    }
  }
  return absl::StrReplaceAll(result, {{"::", "."}});  // So that a colon always ends a label.
}

void Note(const Words& statement, KernelHabits& habits) {
  const std::string& opcode = statement.front();
  habits.has_barrier |=
      StartsWithAny(opcode, {"bar.", "barrier.", "mbarrier."}) && opcode != "bar.warp.sync";
  habits.uses_clusters |=
      StartsWithAny(opcode, {"barrier.cluster", "cluster", "mapa", "getctarank"});
  habits.addresses_parameter |= absl::StartsWith(opcode, "cvta.param");
  habits.points_to_code |= StartsWithAny(opcode, {".callprototype", ".calltargets"});
  if (absl::c_linear_search(statement, kOwnRegister)) return;
  for (const std::string& word : statement) {
    const auto name = [&] { return word.substr(0, word.find('.')); };
    if (StartsWithAny(word, {"%ctaid", "%nctaid"})) habits.grid_register = name();
    if (StartsWithAny(word, {"%tid", "%ntid"})) habits.block_register = name();
    habits.uses_clusters |= StartsWithAny(word, {"%cluster", "%ncluster"});
  }
}

// Whether a function does anything with a variable's address but compute on it and load from it.
bool Escapes(const std::string& variable, const std::vector<Words>& body) {
  std::set<std::string> addresses = {variable};
  const auto is_address = [&](const std::string& word) { return addresses.contains(word); };
  for (size_t known = 0; known < addresses.size();) {
    known = addresses.size();
    for (const Words& statement : body) {
      const std::string& opcode = statement.front();
      if (absl::c_none_of(statement, is_address) || StartsWithAny(opcode, {"ld.", "setp."}))
        continue;
      if (!StartsWithAny(opcode, {"mov.", "cvta.", "add.", "sub.", "mad.", "selp."})) return true;
      if (statement.size() > 1) addresses.insert(statement[1]);
    }
  }
  return false;
}

}  // namespace

absl::StatusOr<KernelSignature> ReadSignature(absl::string_view ptx, absl::string_view symbol) {
  const std::string opening = absl::StrCat(".entry ", symbol, "(");
  size_t start = ptx.rfind(opening);
  // It may also stand in a declaration, which comes first, or in a comment of inline assembly.
  std::string uncommented;
  if (start != ptx.find(opening)) {
    ptx = uncommented = Simplified(ptx);
    start = ptx.rfind(opening);
  }
  if (start == absl::string_view::npos) {
    return absl::InternalError(absl::StrCat("NVRTC's PTX has no kernel \"", symbol, "\""));
  }
  ptx.remove_prefix(start + opening.size());
  const std::pair<absl::string_view, absl::string_view> heading =
      absl::StrSplit(ptx.substr(0, ptx.find('{')), absl::MaxSplits(')', 1));

  KernelSignature signature;
  for (const absl::string_view one : absl::StrSplit(heading.first, ',', absl::SkipWhitespace())) {
    const int64_t bytes = ParameterBytes(SplitWords(one));
    if (bytes == 0) {
      return absl::InternalError(
          absl::StrCat("NVRTC's PTX gives no size for a parameter of \"", symbol, "\""));
    }
    signature.parameter_bytes.push_back(bytes);
  }
  const Words directives = SplitWords(heading.second);
  const auto bound = absl::c_find(directives, ".maxntid");
  if (directives.end() - bound > 1) signature.max_threads = ToNumber(bound[1]);
  return signature;
}

Ptx::Ptx(absl::string_view text) {
  const std::string code = Simplified(text);
  size_t start = 0;
  int depth = 0;
  for (size_t at = 0; at < code.size(); ++at) {
    if (code[at] == '{') ++depth;
    if (code[at] == '}') --depth;
    if (depth > 0 || (code[at] != '}' && code[at] != ';')) continue;
    Define(absl::string_view(code).substr(start, at - start));
    start = at + 1;
  }
}

void Ptx::Define(absl::string_view text) {
  const std::pair<absl::string_view, absl::string_view> parts =
      absl::StrSplit(text, absl::MaxSplits(absl::ByAnyChar("{="), 1));
  Definition definition = {.heading = SplitWords(parts.first)};
  const auto name = absl::c_find_if(definition.heading, [](const std::string& word) {
    return word[0] != '.' && !absl::ascii_isdigit(word[0]) &&
           !absl::StartsWith(word, "func_retval");
  });
  if (name == definition.heading.end()) return;
  for (const absl::string_view statement : absl::StrSplit(parts.second, ';')) {
    Words words = SplitWords(statement);
    if (!words.empty()) definition.body.push_back(std::move(words));
  }
  Definition& known = definitions_[*name];
  if (known.body.empty()) known = std::move(definition);  // It was at most declared.
}

bool Ptx::IsFunction(const std::string& name) const {
  return absl::c_linear_search(definitions_.at(name).heading, ".func");
}

bool Ptx::MayBeWritten(const std::string& variable) const {
  // The compiler's own: strings, and tables of virtual functions.
  if (StartsWithAny(variable, {"$", "__unnamed_", "_ZTV"})) return false;
  return absl::c_any_of(definitions_,
                        [&](const auto& entry) { return Escapes(variable, entry.second.body); });
}

KernelHabits Ptx::HabitsOf(const std::string& symbol) const {
  KernelHabits habits;
  std::set<std::string> reached = {symbol};
  for (Words waiting = {symbol}; !waiting.empty();) {
    const auto found = definitions_.find(waiting.back());
    waiting.pop_back();
    if (found == definitions_.end()) continue;
    const auto& [name, definition] = *found;
    if (absl::c_linear_search(definition.heading, ".explicitcluster")) habits.uses_clusters = true;
    if (absl::c_linear_search(definition.heading, ".global") && MayBeWritten(name)) {
      habits.variable = name;
    }
    for (const Statement& statement : definition.body) {
      Note(statement, habits);
      for (const std::string& word : statement) {
        if (!definitions_.contains(word)) continue;
        habits.points_to_code |= IsFunction(word) && !absl::StartsWith(statement.front(), "call");
        if (reached.insert(word).second) waiting.push_back(word);
      }
    }
  }
  return habits;
}

}  // namespace shapevm::jit
