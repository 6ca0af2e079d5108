// An error of the emulated driver, with the explanation that a real one would not give.
#pragma once

#include <cuda.h>

#include <cstdio>
#include <string>

#include "absl/strings/str_cat.h"

namespace shapevm::emulator {

// Explains an error on stderr, since a CUresult has no room for that, and returns it.
template <typename... Pieces>
CUresult Report(CUresult error, const Pieces&... pieces) {
  std::fputs(absl::StrCat("emulator: ", pieces..., "\n").c_str(), stderr);
  return error;
}

// Why a launch ended early.
struct Fault {
  CUresult error = CUDA_SUCCESS;
  std::string reason;
  const void* address = nullptr;  // Of the access that faulted, if one did.
};

}  // namespace shapevm::emulator
