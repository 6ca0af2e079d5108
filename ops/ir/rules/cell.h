// One step of a recurrent layer, with all of ONNX's options.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "ops/ir/builder.h"

namespace shapevm::rules {

// Its defaults are those of a Recurrence.
struct Cell {
  using Kind = primitive::Recurrence::Cell;
  using State = std::vector<Array>;  // Each is [layers, batch, hidden], the hidden one first.

  Kind kind;
  Array weights;
  std::optional<Array> bias;                                   // Of a GRU's recurrent product.
  std::function<Array(size_t number, const Array&)> activate;  // In place of the usual functions.
  std::optional<double> clip;
  std::optional<Array> peepholes;
  bool couples_gates = false;
  bool resets_product = true;  // Rather than the state.

  bool IsStandard() const {
    return !activate && !clip && !peepholes && !couples_gates && resets_product;
  }

  // `input` is the step's own product, with its bias. The state rests where it is not `active`.
  State Step(const Array& input, const State& state, const std::optional<Array>& active) const;
};

}  // namespace shapevm::rules
