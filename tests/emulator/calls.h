// Counts the calls that a stand-in library receives, and fails one of them on request.
#pragma once

#include "absl/strings/string_view.h"

namespace shapevm::emulator {

// Counts a call. Returns the error that it was asked to give, or else 0. `default_error` stands
// for an error that the request left open. Each library keeps its own counts.
int CountCall(absl::string_view function, int default_error);

}  // namespace shapevm::emulator
