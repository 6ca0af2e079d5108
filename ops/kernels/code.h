// Generated C++: a hook's pieces, which know their scope, and the members of a struct.
#pragma once

#include <algorithm>
#include <optional>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace shapevm {

// A term or a statement. Only Lane() names the lane, so a plain string is the same for all lanes.
class Code {
 public:
  // Joins strings, numbers and Code, and has the narrowest of their scopes.
  template <typename... Pieces>
  Code(const Pieces&... pieces)  // NOLINT(google-explicit-constructor)
      : text_(absl::StrCat(TextOf(pieces)...)), scope_(std::max({kVector, ScopeOf(pieces)...})) {}

  static Code Lane() { return {kLane, "lane"}; }

  // The text, unless it differs between lanes.
  std::optional<std::string> ForAllLanes() const {
    return scope_ == kVector ? std::optional(text_) : std::nullopt;
  }

 private:
  friend class HookBody;
  enum Scope : uint8_t { kVector, kLane };

  Code(Scope scope, const char* name) : text_(name), scope_(scope) {}

  static const auto& TextOf(const auto& piece) { return piece; }
  static const std::string& TextOf(const Code& piece) { return piece.text_; }
  static Scope ScopeOf(const auto& /*piece*/) { return kVector; }
  static Scope ScopeOf(const Code& piece) { return piece.scope_; }

  std::string text_;
  Scope scope_;
};

// What is the same for all lanes, then a loop over the lanes, then what takes whole vectors.
class HookBody {
 public:
  // Both return the new variable's name. It lies in the loop only if its value must.
  Code Declare(absl::string_view type, const Code& value) {
    const std::string name = absl::StrCat("e", name_count_++);
    std::string& section = value.scope_ == Code::kLane ? loop_.append("  ") : before_;
    absl::StrAppend(&section, "    ", type, " ", name, " = ", value.text_, ";\n");
    return {value.scope_, name.c_str()};
  }
  std::string DeclareOnce(absl::string_view type, absl::string_view value) {
    return Declare(type, value).text_;
  }

  void InLoop(const Code& line) { absl::StrAppend(&loop_, "      ", line.text_, ";\n"); }
  void AfterLoop(absl::string_view line) { absl::StrAppend(&after_, "    ", line, ";\n"); }

  std::string ToString(int lanes) const {
    return absl::StrCat(before_, "    #pragma unroll\n    for (int lane = 0; lane < ", lanes,
                        "; ++lane) {\n", loop_, "    }\n", after_);
  }

 private:
  int name_count_ = 0;
  std::string before_;
  std::string loop_;
  std::string after_;
};

// The members of a struct from which a skeleton reads its constants and types.
class Traits {
 public:
  void Member(absl::string_view text) { absl::StrAppend(&members_, "  ", text, "\n"); }

  void Constant(absl::string_view name, int64_t value) { Define("int", name, value); }
  void Flag(absl::string_view name, bool value) { Define("bool", name, value ? "true" : "false"); }
  void Enum(absl::string_view name, absl::string_view type, absl::string_view enumerator) {
    Define(type, name, absl::StrCat(type, "::", enumerator));
  }
  void Type(absl::string_view name, absl::string_view type) {
    Member(absl::StrCat("using ", name, " = ", type, ";"));
  }
  void Struct(absl::string_view name, const Traits& inner) {
    const std::string indented = absl::StrReplaceAll(inner.members_, {{"\n", "\n  "}});
    Member(absl::StrCat("struct ", name, " {\n  ", indented, "};"));
  }

 protected:
  std::string members_;

 private:
  void Define(absl::string_view type, absl::string_view name, const absl::AlphaNum& value) {
    Member(absl::StrCat("static constexpr ", type, " ", name, " = ", value, ";"));
  }
};

}  // namespace shapevm
