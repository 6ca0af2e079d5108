// The flags that vmrun and vmc have in common: which call to make, and under which limits.
#pragma once

#include <string>
#include <vector>

#include "shapevm/shapevm.h"
#include "tools/command_line.h"
#include "tools/shapes.h"

namespace shapevm::tools {

struct ModelFlags {
  std::string path;
  std::string function;  // Empty if none was named.
  ShapeFlags shapes;
  std::vector<std::string> ties;                                  // OUTPUT=INPUT.
  svm_runtime_options options = {.struct_size = sizeof options};  // Limits, precision and forms.

  std::string FunctionOrMain() const { return function.empty() ? "main" : function; }
};

// `flags` must outlive `command_line`.
void AddModelFlags(CommandLine& command_line, ModelFlags& flags);

}  // namespace shapevm::tools
