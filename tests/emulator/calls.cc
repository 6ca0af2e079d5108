// Takes requests for failure from SHAPEVM_EMULATOR_FAIL and from control.h.
#include "tests/emulator/calls.h"

#include <cstdint>
#include <cstdlib>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "tests/emulator/control.h"
#include "tests/emulator/settings.h"

namespace shapevm::emulator {
namespace {

bool Matches(absl::string_view pattern, absl::string_view function) {
  if (!absl::EndsWith(pattern, "*")) return function == pattern;
  return absl::StartsWith(function, pattern.substr(0, pattern.size() - 1));
}

struct Request {
  std::string pattern;
  int64_t countdown = 0;  // Matching calls up to and including the one that fails.
  int error = 0;
};

Request RequestFromEnvironment() {
  constexpr char kVariable[] = "SHAPEVM_EMULATOR_FAIL";
  const char* text = std::getenv(kVariable);
  if (text == nullptr || *text == '\0') return {};
  const std::vector<absl::string_view> parts = absl::StrSplit(text, ':');
  Request request = {std::string(parts[0]), 1};
  if (parts.size() > 3 || (parts.size() > 1 && !absl::SimpleAtoi(parts[1], &request.countdown)) ||
      (parts.size() > 2 && !absl::SimpleAtoi(parts[2], &request.error))) {
    RejectVariable(kVariable, "FUNCTION[:NTH[:ERROR]]");
  }
  return request;
}

struct Calls {
  std::mutex mutex;
  std::map<absl::string_view, int64_t> counts;  // The names are literals.
  Request request = RequestFromEnvironment();
};

Calls& TheCalls() {
  static Calls& calls = *new Calls;
  return calls;
}

}  // namespace

int CountCall(absl::string_view function, int default_error) {
  Calls& calls = TheCalls();
  const std::lock_guard lock(calls.mutex);
  ++calls.counts[function];
  Request& request = calls.request;
  if (request.countdown <= 0 || !Matches(request.pattern, function)) return 0;
  if (--request.countdown > 0) return 0;
  return request.error != 0 ? request.error : default_error;
}

void EmulatorFailCall(const char* pattern, int64_t nth, int error) {
  Calls& calls = TheCalls();
  const std::lock_guard lock(calls.mutex);
  calls.request = {pattern, nth, error};
}

int64_t EmulatorCountCalls(const char* pattern) {
  Calls& calls = TheCalls();
  const std::lock_guard lock(calls.mutex);
  int64_t total = 0;
  for (const auto& [function, count] : calls.counts) {
    if (Matches(pattern, function)) total += count;
  }
  return total;
}

}  // namespace shapevm::emulator
