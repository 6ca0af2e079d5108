// The ops that bytecode can call. This table drives the verifier, the assembler and the docs.
#pragma once

#include <cstdint>
#include <optional>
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

// An attribute that an op takes. An int is accepted where the kind is kFloat.
struct AttributeSpec {
  absl::string_view name;
  AttributeKind kind;
  bool required = false;
  std::optional<AttributeValue> fallback;  // Without one, the op's summary says what happens.
  std::vector<absl::string_view> choices;  // For a string; empty if any will do.
};

// An op's operands, or its results.
struct Slots {
  static constexpr int kUnbounded = -1;

  // From "x, axes?" or "parts...": `?` marks an optional one, and `...` one or more.
  Slots(const char* description);  // NOLINT(google-explicit-constructor): keeps table rows short.

  absl::string_view text;
  std::vector<absl::string_view> names;
  int min = 0;
  int max = 0;
};

// The kernel family that does most of an op's work.
enum class Family : uint8_t { kHost, kMap, kReduce, kScan, kSort, kScatter, kMatmul, kAttention };

class OpCall;

struct Op {
  absl::string_view name;
  Slots operands;
  Slots results;
  std::vector<AttributeSpec> attributes;
  Family family;
  absl::string_view summary;
  void (*rule)(OpCall& call);

  // Null if the op takes no such attribute.
  const AttributeSpec* FindAttribute(absl::string_view attribute) const;
};

absl::Span<const Op> AllOps();

// Null if there is no such op.
const Op* FindOp(absl::string_view name);

// Checks what can be known without running: the counts, and the attributes' names, kinds and
// choices, and that the required ones are there. Errors name the op.
absl::Status CheckOpCall(const Op& op, int operand_count, int result_count,
                         absl::Span<const Attribute> attributes);

// Records a call that has passed CheckOpCall, and fills `results`. An operand that holds nothing
// counts as left out. It may move from the operands, so that appending to a list need not copy it.
// Errors name the op.
absl::Status CallOp(const Op& op, Recorder& recorder, absl::Span<Object> operands,
                    absl::Span<const Attribute> attributes, absl::Span<Object> results);

// The reference page's table of ops, in Markdown.
std::string DescribeOps();

}  // namespace shapevm
