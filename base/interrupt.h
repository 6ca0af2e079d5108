// What can stop a call before its end.
#pragma once

#include <atomic>
#include <chrono>
#include <optional>

#include "absl/status/status.h"

namespace shapevm {

struct Interrupt {
  const std::atomic<bool>* cancel = nullptr;  // A signal handler may set it.
  std::optional<std::chrono::steady_clock::time_point> deadline;

  // Fails with kCancelled or kDeadlineExceeded if the call must stop.
  absl::Status Check() const {
    if (cancel != nullptr && cancel->load(std::memory_order_relaxed)) {
      return absl::CancelledError("the call was cancelled");
    }
    if (deadline && std::chrono::steady_clock::now() >= *deadline) {
      return absl::DeadlineExceededError("the call ran past its deadline");
    }
    return absl::OkStatus();
  }
};

}  // namespace shapevm
