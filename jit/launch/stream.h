// Streams, on which all work is queued, and the events that order and time it.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "jit/driver/context.h"
#include "jit/launch/kernel.h"

namespace shapevm::jit {

class Event {
 public:
  enum class Use { kOrdering, kTiming };

  static absl::StatusOr<Event> Create(std::shared_ptr<const Context> context,
                                      Use use = Use::kOrdering);

  // Blocks until the work before the latest Record has ended.
  absl::Status Synchronize() const;

  // Waits for this event. Both are for timing, and have been recorded.
  absl::StatusOr<double> MillisecondsSince(const Event& start) const;

 private:
  friend class Stream;
  explicit Event(std::shared_ptr<const Context> context) : event_(std::move(context)) {}

  Handle<CUevent, &Driver::EventDestroy> event_;
};

// Calls queue their work and return, unless they say that they wait. Device addresses are void*.
class Stream {
 public:
  // The new stream is ordered with CUDA's default stream, where a host that names no stream has
  // most likely written our inputs.
  static absl::StatusOr<Stream> Create(std::shared_ptr<const Context> context);

  // The caller's CUstream, which stays the caller's. Null is CUDA's default stream.
  static Stream Borrow(std::shared_ptr<const Context> context, void* stream);

  CUstream handle() const { return handle_; }

  // Present while the stream is capturing a graph. No other capture of the process has that number.
  absl::StatusOr<std::optional<uint64_t>> CaptureId() const;

  // Launches each piece. The arguments are copied.
  absl::Status Launch(const ClearedKernel& kernel, Arguments arguments,
                      Start start = Start::kAfterPrevious) const;

  // `host` may change on return.
  absl::Status CopyToDevice(void* device, const void* host, int64_t bytes) const;
  // Waits for the copy, and so for all work before it.
  absl::Status CopyToHost(void* host, const void* device, int64_t bytes) const;

  absl::Status Record(const Event& event) const;
  // Later work on this stream follows the event. The host does not wait.
  absl::Status Follow(const Event& event) const;
  // Blocks until all work so far has ended.
  absl::Status Synchronize() const;

 private:
  explicit Stream(std::shared_ptr<const Context> context) : owned_(std::move(context)) {}
  const Context& context() const { return owned_.context(); }

  Handle<CUstream, &Driver::StreamDestroy> owned_;  // Empty for a borrowed stream.
  CUstream handle_ = nullptr;
};

}  // namespace shapevm::jit
