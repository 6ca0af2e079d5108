// The C API's module, and the pointers into it.
#pragma once

#include <memory>

#include "shapevm/shapevm.h"
#include "vm/format/module.h"

struct svm_module {
  std::shared_ptr<const shapevm::vm::Module> module;
};

namespace shapevm::c {

// An svm_function is never defined: its address is that of the module's own Function.
inline const vm::Function& Unwrap(const svm_function* function) {
  return *reinterpret_cast<const vm::Function*>(function);
}

}  // namespace shapevm::c
