// Spreads work over the processors that this process may use.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <functional>
#include <mutex>
#include <string>

#include "absl/status/status.h"

namespace shapevm {

// The least of the affinity mask's size and the CPU limits of the process's cgroups, rounded up.
// `root` is the folder that holds "proc" and "sys".
int CpuQuota(const std::string& root = "");

// Runs task(0) to task(count - 1) on up to `threads` threads, the caller's among them. The others
// end before it returns, so none is alive at a fork or at exit. The task must not throw.
void ParallelFor(size_t count, int threads, const std::function<void(size_t)>& task);

// The same for tasks that can fail, or throw. None starts after the first failure, which it
// returns.
absl::Status ParallelTry(size_t count, int threads,
                         const std::function<absl::Status(size_t)>& task);

// A lock that `count` threads may hold at once. libstdc++'s counting_semaphore can lose a wake-up.
class Semaphore {
 public:
  explicit Semaphore(int count) : free_(count) {}

  void lock();
  void unlock();

 private:
  std::mutex mutex_;
  std::condition_variable released_;
  int free_;
};

}  // namespace shapevm
