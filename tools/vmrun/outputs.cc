#include "tools/vmrun/outputs.h"

#include <filesystem>
#include <set>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "base/status.h"
#include "tools/command_line.h"
#include "tools/vmrun/elements.h"
#include "tools/vmrun/npy.h"

namespace shapevm::tools {
namespace {

// Leaves room for suffixes within the 255 bytes of a file name.
constexpr size_t kMaxStemSize = 224;

// One "_" for each character that is not safe, however many bytes UTF-8 gives it.
std::string Sanitize(absl::string_view name) {
  std::string stem;
  for (const char byte : name) {
    const bool continuation = (byte & 0xc0) == 0x80;
    if (continuation) continue;
    stem += absl::ascii_isalnum(byte) || absl::StrContains("._-", byte) ? byte : '_';
  }
  return stem.empty() ? "_" : stem;
}

std::vector<std::string> ChooseStems(absl::Span<const std::string> names) {
  std::vector<std::string> stems(names.size());
  std::set<std::string> taken;
  // Names that are safe as they are choose first, then the sanitized ones, then those that clash.
  for (const bool safe_only : {true, false}) {
    for (size_t i = 0; i < names.size(); ++i) {
      const std::string stem = Sanitize(names[i]);
      if (!stems[i].empty() || stem.size() > kMaxStemSize || (safe_only && stem != names[i]))
        continue;
      if (taken.insert(stem).second) stems[i] = stem;
    }
  }
  for (size_t i = 0; i < names.size(); ++i) {
    if (!stems[i].empty()) continue;
    stems[i] = Sanitize(names[i]).substr(0, kMaxStemSize);
    const std::string start = stems[i];
    for (int number = 2; !taken.insert(stems[i]).second; ++number) {
      stems[i] = absl::StrCat(start, "_", number);
    }
    Notify(absl::StrCat("output ", Quote(names[i]), " is written to ", stems[i], ".npy"));
  }
  return stems;
}

}  // namespace

absl::Status WriteOutputs(absl::Span<const std::string> names, absl::Span<const Array> arrays,
                          const std::string& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) return Invalid("cannot create the folder ", Quote(folder), ": ", error.message());

  const std::vector<std::string> stems = ChooseStems(names);
  for (size_t i = 0; i < arrays.size(); ++i) {
    Array array = arrays[i];
    if (array.dtype == SVM_BFLOAT16) {
      Notify(absl::StrCat("output ", Quote(names[i]), ": bfloat16 is written as float32"));
      ASSIGN_OR_RETURN(array, Convert(array, SVM_FLOAT32));
    }
    RETURN_IF_ERROR(WriteNpy(array, absl::StrCat(folder, "/", stems[i], ".npy")));
  }
  return absl::OkStatus();
}

}  // namespace shapevm::tools
