#include "tools/vmc/progress.h"

#include <unistd.h>

#include <cstdio>
#include <utility>

#include "absl/strings/str_cat.h"

namespace shapevm::tools {
namespace {

constexpr int64_t kBarWidth = 30;
constexpr std::chrono::milliseconds kDrawInterval(100);
constexpr const char* kWipeLine = "\r\x1b[K";

}  // namespace

ProgressBar::ProgressBar(std::string label, int64_t total)
    : label_(std::move(label)), total_(total), visible_(total > 0 && isatty(STDERR_FILENO) != 0) {
  if (visible_) Draw();
}

ProgressBar::~ProgressBar() {
  if (visible_) std::fputs(kWipeLine, stderr);
}

void ProgressBar::Advance() {
  if (!visible_) return;
  const std::lock_guard lock(mutex_);
  if (++done_ == total_ || std::chrono::steady_clock::now() >= next_draw_) Draw();
}

void ProgressBar::Draw() {
  std::string bar(kBarWidth * done_ / total_, '#');
  bar.resize(kBarWidth, ' ');
  std::fputs(absl::StrCat(kWipeLine, label_, " [", bar, "] ", done_, "/", total_).c_str(), stderr);
  next_draw_ = std::chrono::steady_clock::now() + kDrawInterval;
}

}  // namespace shapevm::tools
