// Writes part of an OrtGraph as an ONNX model, and so hands it to ShapeVM's own importer.
#pragma once

#include <memory>
#include <string>

#include "bindings/onnxruntime/api.h"

namespace shapevm::ort {

// Nodes of one graph. Whatever they read is an input, a constant, or the output of one of them.
struct Fragment {
  Nodes nodes;
  Values inputs;
  Values outputs;
};

struct ImportedFragment {
  std::unique_ptr<const std::string> model;  // The module borrows its weights from this.
  svm::Module module;
};

// Throws svm::Error, with the reason, if ShapeVM cannot run it. The result outlives the graph.
ImportedFragment Import(const OrtGraph* graph, const Fragment& fragment);

}  // namespace shapevm::ort
