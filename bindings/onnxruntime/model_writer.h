// Writes part of an OrtGraph as an ONNX model, and so hands it to ShapeVM's own importer.
#pragma once

#include <cstddef>
#include <string>

#include "bindings/onnxruntime/api.h"

namespace shapevm::ort {

// Nodes of one graph. Whatever they read is an input, a constant, or the output of one of them.
struct Fragment {
  Nodes nodes;
  Values inputs;
  Values outputs;
};

// A fragment as a module. It outlives the graph, and must outlive the module's executors.
class ImportedFragment {
 public:
  // Throws svm::Error, with the reason, if ShapeVM cannot run it.
  ImportedFragment(const OrtGraph* graph, const Fragment& fragment);
  ImportedFragment(const ImportedFragment&) = delete;
  ImportedFragment& operator=(const ImportedFragment&) = delete;

  // Its inputs have the shapes that ONNX Runtime expects, so that one plan serves a range of sizes.
  const svm::Module& module() const { return module_; }

  // Replaces the module with one that takes any shapes, unless it has done so before. ONNX Runtime
  // checks only those of the model's own inputs: for the rest, it believes what the file says.
  bool ForgetShapes();

 private:
  void Load(const std::string& inputs);

  std::string path_;
  // The module borrows its weights from this. The inputs come last, so that they can be replaced.
  std::string model_;
  size_t graph_start_ = 0;
  size_t inputs_start_ = 0;
  std::string inputs_of_any_shape_;
  svm::Module module_;
};

}  // namespace shapevm::ort
