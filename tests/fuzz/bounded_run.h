// Runs a module that a fuzzer made, within small bounds on memory and time.
#pragma once

#include <memory>

#include "vm/format/module.h"

namespace shapevm::fuzz {

// Checks that the module survives being written and read back. Then calls its first function on the
// CPU with made-up inputs, and plans each region for a GPU too. There, any error is a fine outcome.
void Exercise(const std::shared_ptr<const vm::Module>& module);

}  // namespace shapevm::fuzz
