#include "jit/foreign/includes.h"

#include <filesystem>
#include <initializer_list>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/file.h"
#include "cache/digest.h"
#include "jit/foreign/macros.h"

namespace shapevm::jit {
namespace {

namespace fs = std::filesystem;

constexpr size_t kNowhere = absl::string_view::npos;

// Skips blanks, and comments that end on this line.
void SkipBlanks(absl::string_view& line) {
  for (;;) {
    line = absl::StripLeadingAsciiWhitespace(line);
    const size_t end = absl::StartsWith(line, "/*") ? line.find("*/", 2) : kNowhere;
    if (end == kNowhere) return;
    line.remove_prefix(end + 2);
  }
}

// May be empty.
absl::string_view ConsumeIdentifier(absl::string_view& line) {
  SkipBlanks(line);
  size_t size = 0;
  while (size < line.size() && (absl::ascii_isalnum(line[size]) || line[size] == '_')) ++size;
  const absl::string_view identifier = line.substr(0, size);
  line.remove_prefix(size);
  return identifier;
}

// Of a text that starts with "name" or <name>.
std::optional<absl::string_view> HeaderName(absl::string_view text) {
  SkipBlanks(text);
  if (!absl::StartsWith(text, "\"") && !absl::StartsWith(text, "<")) return std::nullopt;
  const size_t end = text.find(text[0] == '<' ? '>' : '"', 1);
  if (end == kNowhere) return std::nullopt;
  return text.substr(1, end - 1);
}

// Of a text that follows an opening parenthesis.
absl::string_view UpToClosing(absl::string_view text) {
  size_t size = 0;
  for (int depth = 1; size < text.size(); ++size) {
    depth += static_cast<int>(text[size] == '(') - static_cast<int>(text[size] == ')');
    if (depth == 0) break;
  }
  return text.substr(0, size);
}

// What follows the # of a directive, or empty for any other line.
absl::string_view Directive(absl::string_view line) {
  const auto after_mark = [](absl::string_view text) {
    SkipBlanks(text);
    return absl::ConsumePrefix(&text, "#") ? text : absl::string_view();
  };
  const absl::string_view directive = after_mark(line);
  if (!directive.empty()) return directive;
  const size_t comment_end = line.find("*/");  // Of one that began on an earlier line.
  return comment_end == kNowhere ? directive : after_mark(line.substr(comment_end + 2));
}

// The values of one option, however it is spelled: "-Ia", "-I=a", "-I a", or "-I" and then "a".
std::vector<absl::string_view> OptionValues(absl::Span<const std::string> options,
                                            std::initializer_list<absl::string_view> spellings) {
  std::vector<absl::string_view> values;
  for (size_t i = 0; i < options.size(); ++i) {
    for (const absl::string_view spelling : spellings) {
      absl::string_view value = absl::StripAsciiWhitespace(options[i]);
      if (!absl::ConsumePrefix(&value, spelling)) continue;
      if (value.empty() && i + 1 < options.size()) value = options[i + 1];
      values.push_back(absl::StripAsciiWhitespace(absl::StripPrefix(value, "=")));
    }
  }
  return values;
}

class IncludeWalk {
 public:
  IncludeWalk(absl::string_view text, absl::Span<const std::string> options) {
    for (const absl::string_view folder : OptionValues(options, {"-I", "--include-path"})) {
      folders_.emplace_back(std::string(folder));
    }
    for (const absl::string_view macro : OptionValues(options, {"-D", "--define-macro"})) {
      const std::pair<std::string, std::string> parts =
          absl::StrSplit(macro, absl::MaxSplits('=', 1));
      macros_.Define(
          absl::StrCat(parts.first, " ", absl::StrContains(macro, '=') ? parts.second : "1"));
    }
    // NVRTC takes the source to lie in the working folder.
    for (const absl::string_view name : OptionValues(options, {"-include", "--pre-include"})) {
      Follow(name, ".");
    }
    Scan(text, ".");
  }

  IncludesDigest Digest() && {
    // A file that is found late may define a macro that was used early.
    while (!unread_.empty() || FollowMacros()) {
      const fs::path path = std::move(unread_.back());
      unread_.pop_back();
      const absl::StatusOr<SharedBytes> file = MapFile(path);
      if (!file.ok()) continue;
      digests_[path] = cache::Digest(file->view);
      Scan(file->view, path.parent_path());
    }
    std::vector<absl::string_view> fields;
    for (const auto& [path, digest] : digests_) fields.insert(fields.end(), {path, digest});
    return {cache::FingerprintOfFields(fields).Hex(), unresolved_};
  }

 private:
  void Scan(absl::string_view text, const fs::path& folder) {
    absl::ConsumePrefix(&text, "\xEF\xBB\xBF");
    const std::string joined = absl::StrReplaceAll(text, {{"\\\n", ""}, {"\\\r\n", ""}});
    for (const absl::string_view line : absl::StrSplit(joined, '\n')) {
      absl::string_view rest = Directive(line);
      const absl::string_view keyword = ConsumeIdentifier(rest);
      if (keyword == "include" || keyword == "include_next" || keyword == "embed") {
        FollowOperand(rest, folder);
      } else if (keyword == "define" || keyword == "if" || keyword == "elif") {
        FollowProbes(rest, folder);
      }
      if (keyword == "define") {
        SkipBlanks(rest);
        macros_.Define(rest);
      }
    }
  }

  // Of __has_include, and of the macros that libraries wrap it in.
  void FollowProbes(absl::string_view line, const fs::path& folder) {
    while (!line.empty()) {
      const absl::string_view word = ConsumeIdentifier(line);
      if (word.empty()) line = absl::ClippedSubstr(line, 1);
      if (!absl::StrContains(word, "has_include") && !absl::StrContains(word, "HAS_INCLUDE"))
        continue;
      SkipBlanks(line);
      if (absl::ConsumePrefix(&line, "(")) FollowOperand(UpToClosing(line), folder);
    }
  }

  void FollowOperand(absl::string_view operand, const fs::path& folder) {
    if (const auto name = HeaderName(operand)) return Follow(*name, folder);
    computed_operands_.emplace(operand, folder);
  }

  // Returns whether that found a file.
  bool FollowMacros() {
    for (const auto& [operand, folder] : computed_operands_) {
      const Macros::Expansions expansions = macros_.Expand(operand);
      if (!expansions.is_complete) unresolved_ = std::string(absl::StripAsciiWhitespace(operand));
      for (const std::string& text : expansions.texts) {
        if (const auto name = HeaderName(text)) Follow(*name, folder);
      }
    }
    return !unread_.empty();
  }

  void Follow(absl::string_view name, const fs::path& includer_folder) {
    const fs::path relative = std::string(name);
    Consider(includer_folder / relative);
    if (!searched_.insert(relative).second) return;
    for (const fs::path& folder : folders_) Consider(folder / relative);
  }

  void Consider(const fs::path& candidate) {
    std::error_code error;
    if (!considered_.insert(candidate).second || !fs::is_regular_file(candidate, error)) return;
    // The file's own link stays, since what it includes is looked for beside the link.
    fs::path path = fs::canonical(candidate.parent_path(), error) / candidate.filename();
    if (digests_.emplace(path, "").second) unread_.push_back(std::move(path));
  }

  std::vector<fs::path> folders_;
  Macros macros_;
  std::set<std::pair<std::string, fs::path>> computed_operands_;  // With the includer's folder.
  std::string unresolved_;

  std::set<std::string> searched_;    // Names that were looked for in `folders_`.
  std::set<std::string> considered_;  // Paths, as they were spelled.
  std::vector<fs::path> unread_;
  std::map<std::string, std::string> digests_;  // By path.
};

}  // namespace

IncludesDigest DigestOfIncludes(absl::string_view text, absl::Span<const std::string> options) {
  return IncludeWalk(text, options).Digest();
}

}  // namespace shapevm::jit
