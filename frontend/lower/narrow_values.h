// Which values have a narrow type. Their registers hold its carrier type, so bytecode cannot tell.
#pragma once

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "frontend/read/proto.h"
#include "ops/ir/narrow_type.h"
#include "vm/format/program.h"

namespace shapevm::onnx {

class GraphImporter;

class NarrowValues {
 public:
  void Mark(vm::Register value, const NarrowType* type) { types_[value] = type; }

  // Null if the value is not narrow.
  const NarrowType* Find(vm::Register value) const;

  // For where a value leaves its graph, beyond which its type is not followed.
  absl::Status CheckWide(vm::Register value, absl::string_view what) const;

 private:
  absl::flat_hash_map<vm::Register, const NarrowType*> types_;
};

// The values of a stored tensor of a narrow type, given the vector of its bytes.
absl::StatusOr<vm::Register> UnpackTensor(GraphImporter& graph, const TensorProto& tensor,
                                          vm::Register bytes);

// Whether the node's outputs hold only elements of its inputs, and so have their type.
bool MovesElements(const NodeProto& node);

// Whether the node gives the same for a narrow value as for its carrier.
bool InspectsElements(const NodeProto& node);

}  // namespace shapevm::onnx
