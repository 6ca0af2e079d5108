// Entry points for stream capture, and the calls that ruin one.
#include <algorithm>
#include <array>
#include <utility>

#include "tests/emulator/api.h"

namespace shapevm::emulator::api {
namespace {

thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

// CUDA does not list what it calls "potentially unsafe", so this errs on the strict side.
constexpr auto kUnsafeCalls = std::to_array<absl::string_view>(
    {"cuMemAlloc", "cuMemFree", "cuMemHostAlloc", "cuMemFreeHost", "cuModuleLoadData",
     "cuModuleUnload", "cuModuleGetFunction", "cuKernelGetFunction", "cuStreamSynchronize",
     "cuEventSynchronize", "cuEventElapsedTime", "cuGraphInstantiateWithFlags",
     "cuGraphExecDestroy"});

}  // namespace

CUresult CheckSafeDuringCaptures(Context& context, absl::string_view name) {
  if (context.captures.empty() || capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED ||
      std::ranges::count(kUnsafeCalls, name) == 0) {
    return CUDA_SUCCESS;
  }
  for (auto& [stream, capture] : context.captures) capture.ruined = true;
  return Report(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, name, " during a capture must be relaxed");
}

CUresult CheckNotCapturing(Context& context, absl::string_view name, CUstream stream) {
  const auto found = context.captures.find(stream);
  if (found == context.captures.end()) return CUDA_SUCCESS;
  found->second.ruined = true;
  return Report(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, name, " on a stream that is capturing");
}

CUresult ThreadExchangeStreamCaptureMode(Device& /*device*/, CUstreamCaptureMode* mode) {
  std::swap(capture_mode, *mode);
  return CUDA_SUCCESS;
}

CUresult StreamBeginCapture(Context& context, CUstream stream, CUstreamCaptureMode /*mode*/) {
  if (context.streams.Find(stream) == nullptr) return CUDA_ERROR_INVALID_HANDLE;
  const bool is_new = context.captures.emplace(stream, Capture{++context.captures_begun}).second;
  return is_new ? CUDA_SUCCESS : CUDA_ERROR_ILLEGAL_STATE;
}

CUresult StreamEndCapture(Context& context, CUstream stream, CUgraph* graph) {
  auto capture = context.captures.extract(stream);
  if (capture.empty()) return CUDA_ERROR_ILLEGAL_STATE;
  if (capture.mapped().ruined) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  *graph = context.graphs.Add(std::move(capture.mapped().graph));
  return CUDA_SUCCESS;
}

CUresult StreamGetCaptureInfo(Context& context, CUstream stream, CUstreamCaptureStatus* status,
                              cuuint64_t* id, CUgraph* graph, const CUgraphNode** dependencies,
                              size_t* count) {
  if (context.FindStream(stream) == nullptr) return CUDA_ERROR_INVALID_HANDLE;
  if (graph != nullptr || dependencies != nullptr || count != nullptr) {
    return Report(CUDA_ERROR_NOT_SUPPORTED, "a capture shows only its status and its number");
  }
  *status = CU_STREAM_CAPTURE_STATUS_NONE;
  if (const auto found = context.captures.find(stream); found != context.captures.end()) {
    *status = found->second.ruined ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                   : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    if (id != nullptr) *id = found->second.id;
  }
  return CUDA_SUCCESS;
}

}  // namespace shapevm::emulator::api
