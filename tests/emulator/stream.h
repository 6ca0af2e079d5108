// Queues work and runs it as late as CUDA allows, so that a missing wait shows.
#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <utility>

namespace shapevm::emulator {

class Stream {
 public:
  // A blocking stream takes turns with the default stream.
  explicit Stream(bool blocking) : blocking_(blocking) {}

  bool blocking() const { return blocking_; }

  // How much work the stream has ever been given.
  int64_t position() const { return started_ + static_cast<int64_t>(queue_.size()); }

  void Push(std::function<void()> work) {
    queue_.push_back(std::move(work));
    if (queue_.size() > kMaxQueued) RunUntil(started_ + 1);
  }

  void RunUntil(int64_t position) {
    while (started_ < position) {
      const std::function<void()> work = std::move(queue_.front());
      queue_.pop_front();
      ++started_;
      work();
    }
  }

  void Drain() { RunUntil(position()); }

  // Later work waits until `other` has reached `position`.
  void WaitFor(std::shared_ptr<Stream> other, int64_t position) {
    if (other.get() == this || other->started_ >= position) return;
    Push([other = std::move(other), position] { other->RunUntil(position); });
  }

 private:
  static constexpr size_t kMaxQueued = 1024;

  bool blocking_;
  std::deque<std::function<void()>> queue_;
  int64_t started_ = 0;
};

struct Event {
  using Time = std::chrono::steady_clock::time_point;

  bool timed;
  // Its latest recording, if any. The time is set when the stream gets there.
  std::shared_ptr<Stream> stream;
  int64_t position = 0;
  std::shared_ptr<Time> time;
};

}  // namespace shapevm::emulator
