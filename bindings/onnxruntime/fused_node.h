// Runs one group of nodes, which ONNX Runtime sees as a single node.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "bindings/onnxruntime/api.h"
#include "bindings/onnxruntime/caller.h"
#include "bindings/onnxruntime/model_writer.h"

namespace shapevm::ort {

// Thread safe: each concurrent run gets an executor of its own, and all share kernels and weights.
class FusedNode : public OrtNodeComputeInfo {
 public:
  // `graph` holds the group, and `node` stands for it. Only `runtime` must outlive this.
  // `stream` is the application's CUstream, if it has named one.
  FusedNode(const svm::Runtime& runtime, std::optional<void*> stream, const OrtGraph* graph,
            const OrtNode* node);

 private:
  void Run(OrtKernelContext* context);
  std::unique_ptr<Caller> TakeCaller();
  std::unique_ptr<Caller> MakeCallerForAnyShapes();
  void ReturnCaller(std::unique_ptr<Caller> caller);

  const svm::Runtime& runtime_;
  const std::optional<void*> stream_;

  std::mutex mutex_;
  ImportedFragment imported_;
  std::vector<std::unique_ptr<Caller>> idle_;  // The latest used is last.
};

}  // namespace shapevm::ort
