// Straight-line programs of ops, as data, and their way through a Recorder to a device.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "ops/ir/device.h"
#include "ops/ir/op_table.h"
#include "tests/ops/support/region_builder.h"

namespace shapevm::test {

// An operand that is left out.
inline constexpr int kNothing = -1;

// Fills the register whose number is its own position, with a tensor or with an op's result.
struct Statement {
  std::string op;
  std::vector<int> operands;
  std::vector<Attribute> attributes;
  int result = 0;  // Which of the op's results.

  std::optional<Tensor> tensor;
  bool known = false;  // The tensor is a literal, not a constant or an argument.
};

struct Program {
  std::vector<Statement> statements;
  std::vector<int> outputs;

  std::string ToString() const;
};

// One whole call. The outputs are on the host.
absl::StatusOr<std::vector<Tensor>> RunProgram(const Program& program, Device& device);

// The regions that the program runs on the CPU, each with the inputs that it had there.
absl::StatusOr<std::vector<Case>> RegionsOf(const Program& program);

// One that the CPU runs without an error. About a third have an empty tensor.
Program RandomProgram(uint64_t seed);

}  // namespace shapevm::test
