// Orders work among streams.
#include "tests/emulator/context.h"

namespace shapevm::emulator {

std::shared_ptr<Stream> Context::FindStream(CUstream handle) const {
  const bool is_default =
      handle == nullptr || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD;
  return is_default ? default_stream : streams.Find(handle);
}

std::shared_ptr<Stream> Context::StreamForWork(CUstream handle) {
  std::shared_ptr<Stream> stream = FindStream(handle);
  if (stream == default_stream) {
    for (const auto& [unused, other] : streams.all()) {
      if (other->blocking()) stream->WaitFor(other, other->position());
    }
  } else if (stream != nullptr && stream->blocking()) {
    stream->WaitFor(default_stream, default_stream->position());
  }
  return stream;
}

CUresult Context::Enqueue(CUstream handle, std::function<void()> work) {
  const std::shared_ptr<Stream> stream = StreamForWork(handle);
  if (stream == nullptr) return CUDA_ERROR_INVALID_HANDLE;
  stream->Push([this, work = std::move(work)] {
    if (sticky_error == CUDA_SUCCESS) work();
  });
  return CUDA_SUCCESS;
}

CUresult Context::Synchronize() {
  for (const auto& [unused, stream] : streams.all()) stream->Drain();
  default_stream->Drain();
  return sticky_error;
}

Usage Context::usage() const {
  const size_t objects = streams.all().size() + events.all().size() + modules.all().size() +
                         graphs.all().size() + executables.all().size();
  return {memory.device_bytes(),
          memory.allocation_count() + references + static_cast<int64_t>(objects)};
}

}  // namespace shapevm::emulator
