// Overrides a tiling choice from the environment, for sweeps.
#pragma once

#include <cstdlib>

namespace shapevm {

inline int Tune(const char* name, int value) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::atoi(text) : value;
}

}  // namespace shapevm
