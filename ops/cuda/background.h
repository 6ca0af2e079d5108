// Runs an executor's tasks that no call waits for.
#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include "jit/compile/compiler.h"

namespace shapevm {

// One task at a time, on a thread that lives only while there are any.
class Background {
 public:
  // A task should end soon once `cancelled` is set. It must not throw.
  using Task = std::function<void(const std::atomic<bool>& cancelled)>;

  Background() = default;
  Background(const Background&) = delete;
  Background& operator=(const Background&) = delete;

  // Drops the tasks that have not started, and waits for the one that has.
  ~Background();

  // Returns false if too many are waiting, or if no thread can be started.
  bool Add(Task task);

  // Comes before adding a task that may compile, so that the process can exit under that task.
  static absl::Status PrepareToCompile(const jit::Compiler& compiler);

 private:
  class ExitGuard;

  void Work();

  std::atomic<bool> cancelled_ = false;
  std::thread thread_;

  std::mutex mutex_;  // Guards what follows.
  std::deque<Task> tasks_;
  bool working_ = false;
};

}  // namespace shapevm
