// The ops that bytecode can call. This table drives the verifier, the assembler and the docs.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "ops/ir/recorder.h"

namespace shapevm {

// Bytecode holds these numbers, which are also the positions in AttributeValue.
enum class AttributeKind : uint8_t { kInt, kFloat, kString, kInts, kType };
using AttributeValue = std::variant<int64_t, double, std::string, std::vector<int64_t>, DType>;

struct Attribute {
  std::string name;
  AttributeValue value;
  bool operator==(const Attribute&) const = default;
};

class OpCall;

struct Op {
  static constexpr int kUnbounded = -1;

  absl::string_view name;
  // ...
};

absl::Span<const Op> AllOps();

// Null if there is no such op.
const Op* FindOp(absl::string_view name);

// Checks what can be known without running: the counts, and the attributes' names, kinds and
// choices, and that the required ones are there. Errors name the op.
absl::Status CheckOpCall(const Op& op, int operand_count, int result_count,
                         absl::Span<const Attribute> attributes);

// Records a call that has passed CheckOpCall, and fills `results`. Errors name the op.
absl::Status CallOp(const Op& op, Recorder& recorder, absl::Span<const Object> operands,
                    absl::Span<const Attribute> attributes, absl::Span<Object> results);

// The reference page's table of ops, in Markdown.
std::string DescribeOps();

}  // namespace shapevm
