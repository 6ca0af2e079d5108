#include "base/parallel.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <exception>
#include <fstream>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/math.h"

namespace shapevm {
namespace {

// Empty if the file is missing. It is read as a stream, since sysfs files cannot be mapped.
std::string ReadSetting(const std::string& path) {
  std::string text;
  std::getline(std::ifstream(path), text, '\0');
  return text;
}

// Both are microseconds. No limit is written "max" or "-1".
int64_t ApplyLimit(int64_t cpus, absl::string_view quota_text, absl::string_view period_text) {
  int64_t quota = 0;
  int64_t period = 0;
  const bool limited = absl::SimpleAtoi(quota_text, &quota) && quota > 0 &&
                       absl::SimpleAtoi(period_text, &period) && period > 0;
  return limited ? std::min(cpus, CeilDiv(quota, period)) : cpus;
}

// A limit on any ancestor binds too, and a container may see its own group as the root.
int64_t ApplyGroup(int64_t cpus, const std::string& mount, absl::string_view group) {
  while (true) {
    const std::string folder = absl::StrCat(mount, group);
    const std::pair<std::string, std::string> version2 =
        absl::StrSplit(ReadSetting(folder + "/cpu.max"), ' ');
    cpus = ApplyLimit(cpus, version2.first, version2.second);
    cpus = ApplyLimit(cpus, ReadSetting(folder + "/cpu.cfs_quota_us"),
                      ReadSetting(folder + "/cpu.cfs_period_us"));
    const size_t slash = group.rfind('/');
    if (slash == absl::string_view::npos) return cpus;
    group = group.substr(0, slash);
  }
}

}  // namespace

int CpuQuota(const std::string& root) {
  cpu_set_t affinity;
  int64_t cpus = sched_getaffinity(0, sizeof affinity, &affinity) == 0
                     ? CPU_COUNT(&affinity)
                     : std::max(1U, std::thread::hardware_concurrency());

  // Each line is "number:controllers:group". Version 2 lists no controllers.
  for (const absl::string_view line :
       absl::StrSplit(ReadSetting(root + "/proc/self/cgroup"), '\n')) {
    const std::vector<absl::string_view> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    const std::vector<absl::string_view> controllers = absl::StrSplit(fields[1], ',');
    if (fields[1].empty()) {
      cpus = ApplyGroup(cpus, root + "/sys/fs/cgroup", fields[2]);
    } else if (std::ranges::count(controllers, "cpu") > 0) {
      cpus = ApplyGroup(cpus, root + "/sys/fs/cgroup/cpu", fields[2]);
    }
  }
  return static_cast<int>(cpus);
}

void ParallelFor(size_t count, int threads, const std::function<void(size_t)>& task) {
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < count; i = next++) task(i);
  };
  std::vector<std::jthread> helpers;
  while (helpers.size() + 1 < std::min<size_t>(count, threads)) {
    try {
      helpers.emplace_back(work);
    } catch (const std::exception&) {
      break;  // The process is out of threads, and those that started will do.
    }
  }
  work();
}

absl::Status ParallelTry(size_t count, int threads,
                         const std::function<absl::Status(size_t)>& task) {
  std::atomic<bool> failed = false;
  absl::Status failure;
  ParallelFor(count, threads, [&](size_t i) {
    if (failed) return;
    absl::Status status;
    try {
      status = task(i);
    } catch (const std::exception& error) {
      status = absl::InternalError(error.what());
    }
    if (!status.ok() && !failed.exchange(true)) failure = std::move(status);
  });
  return failure;
}

void Semaphore::lock() {
  std::unique_lock lock(mutex_);
  released_.wait(lock, [this] { return free_ > 0; });
  --free_;
}

void Semaphore::unlock() {
  const std::lock_guard lock(mutex_);
  ++free_;
  released_.notify_one();
}

}  // namespace shapevm
