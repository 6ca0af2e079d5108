// Finds where each register's value is needed for the last time.
#pragma once

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "vm/format/program.h"

namespace shapevm::vm {

// A flush stores every pending value that a register still holds, so dropping values on time is
// what lets them fuse away.
class Liveness {
 public:
  // The function's registers and jumps must be in range. Fails if a register can be read before it
  // is written; `locate` names the instruction at fault.
  static absl::StatusOr<Liveness> Analyze(const Function& function,
                                          absl::FunctionRef<std::string(int)> locate);

  // The registers to drop once the instruction has run.
  absl::Span<const Register> DeadAfter(int instruction) const { return List(2 * instruction + 1); }

  // The registers to drop when a call or a branch arrives at the instruction.
  absl::Span<const Register> DeadOnArrival(int instruction) const { return List(2 * instruction); }

 private:
  absl::Span<const Register> List(int index) const {
    return {registers_.data() + starts_[index], starts_[index + 1] - starts_[index]};
  }

  std::vector<Register> registers_;  // All the lists, end to end.
  std::vector<size_t> starts_;
};

}  // namespace shapevm::vm
