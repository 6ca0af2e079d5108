// The CPU quota, and work spread within it.

#include "base/parallel.h"

#include <gmock/gmock.h>

#include <atomic>
#include <map>
#include <thread>

#include "tests/cache/temporary_folder.h"

namespace shapevm {
namespace {

using Files = std::map<std::string, std::string>;

int QuotaWith(const std::string& membership, const Files& files) {
  const TemporaryFolder root;
  Overwrite(root / "proc/self/cgroup", membership);
  for (const auto& [name, text] : files) Overwrite(root / ("sys/fs/cgroup/" + name), text);
  return CpuQuota(root.path());
}

TEST(ParallelTest, TheQuotaHeedsBothVersionsOfCgroups) {
  const int all = QuotaWith("", {});
  if (all < 2) GTEST_SKIP() << "needs two processors";
  EXPECT_EQ(QuotaWith("0::/a/b\n", {{"a/b/cpu.max", "max 100000\n"}}), all);
  EXPECT_EQ(QuotaWith("0::/a/b\n", {{"a/b/cpu.max", "150000 100000\n"}}), 2);
  EXPECT_EQ(QuotaWith("0::/a/b\n", {{"a/cpu.max", "50000 100000\n"}}), 1);
  EXPECT_EQ(QuotaWith("0::/\n", {{"cpu.max", "100000 100000\n"}}), 1);
  Files version1 = {{"cpu/cpu.cfs_quota_us", "1000\n"}, {"cpu/cpu.cfs_period_us", "1000\n"}};
  EXPECT_EQ(QuotaWith("3:cpuset:/\n2:cpu,cpuacct:/docker/1\n", version1), 1);
  version1["cpu/cpu.cfs_quota_us"] = "-1\n";
  EXPECT_EQ(QuotaWith("2:cpu,cpuacct:/\n", version1), all);
}

TEST(ParallelTest, RunsEachTaskOnceAndSeveralAtATime) {
  std::vector<std::atomic<int>> runs(100);
  std::atomic<int> arrived = 0;
  ParallelFor(runs.size(), 3, [&](size_t i) {
    ++arrived;
    while (arrived < 3) std::this_thread::yield();
    ++runs[i];
  });
  for (const std::atomic<int>& count : runs) EXPECT_EQ(count, 1);
}

TEST(ParallelTest, ASemaphoreAdmitsNoMoreThanItsCount) {
  Semaphore slots(2);
  std::atomic<int> inside = 0;
  ParallelFor(200, 8, [&](size_t) {
    const std::lock_guard slot(slots);
    EXPECT_LE(++inside, 2);
    std::this_thread::yield();
    --inside;
  });
}

}  // namespace
}  // namespace shapevm
