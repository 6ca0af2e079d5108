// The rows of the op table, by topic, and the words that they are written in.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <vector>

#include "absl/strings/string_view.h"
#include "ops/ir/op_call.h"
#include "ops/ir/op_table.h"

namespace shapevm::rules {

std::vector<Op> ElementwiseOps();
std::vector<Op> ActivationOps();
std::vector<Op> CreationOps();
std::vector<Op> MovementOps();
std::vector<Op> IndexingOps();
std::vector<Op> ReductionOps();
std::vector<Op> SetOps();
std::vector<Op> NormalizationOps();
std::vector<Op> ProductOps();
std::vector<Op> ConvolutionOps();
std::vector<Op> PoolingOps();
std::vector<Op> ResizeOps();
std::vector<Op> AttentionOps();
std::vector<Op> RecurrentOps();
std::vector<Op> StatefulOps();
std::vector<Op> DetectionOps();
std::vector<Op> SamplingOps();
std::vector<Op> SignalOps();
std::vector<Op> RandomOps();
std::vector<Op> LossOps();
std::vector<Op> QuantizationOps();
std::vector<Op> CodeOps();  // The last rows of QuantizationOps.
std::vector<Op> PackedOps();
std::vector<Op> TransformerOps();
std::vector<Op> ListOps();
std::vector<Op> CustomOps();

// Attributes with a default. A list of ints is empty by default, and a choice is its first word.
AttributeSpec Int(absl::string_view name, int64_t fallback);
AttributeSpec Float(absl::string_view name, double fallback);
AttributeSpec Ints(absl::string_view name);
AttributeSpec Type(absl::string_view name, DType fallback);
AttributeSpec Choice(absl::string_view name, std::initializer_list<absl::string_view> choices);

// Attributes without one.
AttributeSpec Required(absl::string_view name, AttributeKind kind);
AttributeSpec Optional(absl::string_view name, AttributeKind kind);

// Fails unless the operand, if it is given, has this shape and the type of `like`.
void ExpectShape(OpCall& call, absl::string_view name, const Shape& shape, const Array& like);

}  // namespace shapevm::rules
