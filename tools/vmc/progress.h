// A progress bar on stderr, which shows only on a terminal.
#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>
#include <string>

namespace shapevm::tools {

// Thread safe. It wipes its line as it goes away.
class ProgressBar {
 public:
  ProgressBar(std::string label, int64_t total);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void Advance();

 private:
  void Draw();

  const std::string label_;
  const int64_t total_;
  const bool visible_;
  std::mutex mutex_;
  int64_t done_ = 0;
  std::chrono::steady_clock::time_point next_draw_;
};

}  // namespace shapevm::tools
