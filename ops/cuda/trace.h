// Timed events of a runtime, and the limits to hold them against.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>

namespace shapevm {

struct TraceEvent {
  enum class Kind : uint8_t { kCompile, kKernel };

  Kind kind;
  std::string name;
  double start_us = 0;  // On std::chrono::steady_clock.
  double duration_us = 0;

  // The least that a kernel must move and compute, and the card's peak rates for that work.
  int64_t bytes = 0;
  int64_t flops = 0;
  double peak_bytes_per_second = 0;
  double peak_flops_per_second = 0;
};

inline double NowMicroseconds() {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration<double, std::micro>(now).count();
}

// May be called from any thread.
using TraceSink = std::function<void(const TraceEvent& event)>;

}  // namespace shapevm
