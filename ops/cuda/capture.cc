#include "ops/cuda/capture.h"

#include <limits>
#include <utility>

#include "base/status.h"

namespace shapevm {

Captures::Captures(std::shared_ptr<const jit::Context> context, Source source)
    : context_(std::move(context)), source_(std::move(source)) {}

void Captures::Enter(jit::Stream stream, uint64_t id) {
  if (stream_ && stream_->handle() == stream.handle() && id_ == id) return;
  stream_.reset();
  arena_ = nullptr;
  arena_bytes_ = 0;
  pool_.emplace(context_,
                jit::PoolOptions{.max_idle_bytes = std::numeric_limits<int64_t>::max(),
                                 .allocate = [this](int64_t bytes) { return NewBlock(bytes); },
                                 .wait = [] {}});  // The pool is never the last owner.
  stream_ = std::move(stream);
  id_ = id;
}

absl::StatusOr<jit::DeviceMemory> Captures::ArenaOf(int64_t bytes) {
  if (bytes > arena_bytes_) {
    ASSIGN_OR_RETURN(arena_, Allocate(bytes));
    arena_bytes_ = bytes;
  }
  return arena_;
}

absl::StatusOr<jit::DeviceMemory> Captures::NewBlock(int64_t bytes) {
  ASSIGN_OR_RETURN(jit::DeviceMemory block, source_(bytes));
  blocks_.push_back(block);
  bytes_ += bytes;
  return block;
}

}  // namespace shapevm
