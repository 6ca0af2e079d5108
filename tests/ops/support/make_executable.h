// Lets a test's device stand between its caller and another device's executable.
#pragma once

#include <memory>
#include <utility>

#include "ops/ir/device.h"

namespace shapevm {

// `run` takes the arguments of Run, and any tensors.
template <typename Function>
std::unique_ptr<Executable> MakeExecutable(const Region& region, Function run) {
  struct Adapter final : Executable {
    Adapter(int64_t nodes, Function function) : nodes(nodes), function(std::move(function)) {}
    int64_t step_count() const override { return nodes; }
    bool Bind(Tensors /*inputs*/, Tensors /*outputs*/) override { return true; }
    absl::Status Run(Tensors inputs, Tensors outputs, const Interrupt& interrupt) override {
      return function(inputs, outputs, interrupt);
    }
    int64_t nodes;
    Function function;
  };
  return std::make_unique<Adapter>(std::ssize(region.nodes()), std::move(run));
}

}  // namespace shapevm
