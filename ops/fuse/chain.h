// Writes out the group of a Chain: a matmul whose epilogue is the cell, and whose rows are the
// state that the step before has stored.
#pragma once

#include "ops/fuse/lowering.h"

namespace shapevm {

// `states` is where the node itself lies.
void LowerChain(const Node& node, const Location& states, DType weight_type, Lowering& lowering,
                Group& group);

}  // namespace shapevm
