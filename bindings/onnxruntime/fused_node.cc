#include "bindings/onnxruntime/fused_node.h"

#include <exception>
#include <utility>

namespace shapevm::ort {

FusedNode::FusedNode(const svm::Runtime& runtime, std::optional<void*> stream,
                     const OrtGraph* graph, const OrtNode* node)
    : OrtNodeComputeInfo{},
      runtime_(runtime),
      stream_(stream),
      imported_(graph, {NodesOf(graph), InputsOf(node), OutputsOf(node)}) {
  ort_version_supported = kApiVersion;
  CreateState = [](OrtNodeComputeInfo*, OrtNodeComputeContext*, void** state) -> OrtStatus* {
    *state = nullptr;
    return nullptr;
  };
  Compute = [](OrtNodeComputeInfo* self, void* /*state*/, OrtKernelContext* context) {
    return Guard([&] { static_cast<FusedNode*>(self)->Run(context); });
  };
  ReleaseState = [](OrtNodeComputeInfo*, void* /*state*/) {};
}

void FusedNode::Run(OrtKernelContext* context) {
  // There is one where the session also has ONNX Runtime's own provider for this GPU.
  void* const shared = Get<void*>(Api().KernelContext_GetGPUComputeStream, context);

  std::unique_ptr<Caller> caller = TakeCaller();
  std::exception_ptr failure;
  try {
    while (!caller->BindInputs(context)) caller = MakeCallerForAnyShapes();
    caller->Run(shared != nullptr ? shared : stream_);
  } catch (const svm::Error&) {
    failure = std::current_exception();
  }
  ReturnCaller(std::move(caller));  // After a failure too: it holds the plans and the weights.
  if (failure) std::rethrow_exception(failure);
}

std::unique_ptr<Caller> FusedNode::TakeCaller() {
  const std::lock_guard lock(mutex_);
  if (idle_.empty()) return std::make_unique<Caller>(runtime_, imported_.module());
  std::unique_ptr<Caller> caller = std::move(idle_.back());
  idle_.pop_back();
  return caller;
}

std::unique_ptr<Caller> FusedNode::MakeCallerForAnyShapes() {
  const std::lock_guard lock(mutex_);
  if (imported_.ForgetShapes()) idle_.clear();
  return std::make_unique<Caller>(runtime_, imported_.module());
}

void FusedNode::ReturnCaller(std::unique_ptr<Caller> caller) {
  const std::lock_guard lock(mutex_);
  idle_.push_back(std::move(caller));
}

}  // namespace shapevm::ort
