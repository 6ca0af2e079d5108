// The memory of calls that a caller's stream captures into a CUDA graph.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "jit/driver/memory.h"
#include "jit/launch/stream.h"

namespace shapevm {

// A graph may be replayed at any time, even while other calls or graphs run. So each stream of each
// capture gets memory of its own, and none of it is freed or moved while this object lives.
class Captures {
 public:
  using Source = std::function<absl::StatusOr<jit::DeviceMemory>(int64_t bytes)>;

  Captures(std::shared_ptr<const jit::Context> context, Source source);
  Captures(const Captures&) = delete;
  Captures& operator=(const Captures&) = delete;

  // Starts a call on `stream`, which is in the capture `id`. The next three serve that call.
  void Enter(jit::Stream stream, uint64_t id);

  const jit::Stream& stream() const { return *stream_; }
  absl::StatusOr<jit::DeviceMemory> Allocate(int64_t bytes) { return pool_->Allocate(bytes); }
  absl::StatusOr<jit::DeviceMemory> ArenaOf(int64_t bytes);

  int64_t bytes() const { return bytes_; }  // Of all captures.

 private:
  absl::StatusOr<jit::DeviceMemory> NewBlock(int64_t bytes);

  std::shared_ptr<const jit::Context> context_;
  Source source_;
  std::vector<jit::DeviceMemory> blocks_;
  int64_t bytes_ = 0;

  // Of the latest call. Those on one stream of one capture run in order, and so can share.
  std::optional<jit::Stream> stream_;
  uint64_t id_ = 0;
  std::optional<jit::MemoryPool> pool_;
  jit::DeviceMemory arena_;
  int64_t arena_bytes_ = 0;
};

}  // namespace shapevm
