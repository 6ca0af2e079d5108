// Settings that come from an option, or else from the environment.
#pragma once

#include <cstdlib>
#include <string>

namespace shapevm::cache {

// Empty if the variable is unset, and in a set-user-ID program, since these settings choose code.
inline std::string Environment(const char* variable) {
  const char* value = secure_getenv(variable);
  return value == nullptr ? "" : value;
}

inline std::string OptionOrEnvironment(const std::string& option, const char* variable) {
  return option.empty() ? Environment(variable) : option;
}

}  // namespace shapevm::cache
