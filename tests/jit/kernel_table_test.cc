// Where the kernel table finds kernels, and what it reports.

#include "jit/kernel_table.h"

#include <thread>

#include "jit/compiler.h"
#include "tests/cache/temporary_folder.h"
#include "tests/jit/digit_kernel.h"
#include "tests/jit/support.h"

namespace shapevm::jit {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

class KernelTableTest : public DeviceTest {
 protected:
  KernelTable NewTable(KernelTableOptions options = {}) {
    if (options.cache.directory.empty()) options.cache.directory = cache_.path();
    options.log = [this](LogLevel, const std::string& message) { log_.push_back(message); };
    log_.clear();
    return KernelTable(context_, options);
  }

  TemporaryFolder cache_;
  std::vector<std::string> log_;
};

TEST_F(KernelTableTest, LooksInMemoryThenOnDiskThenCompiles) {
  KernelTable cold = NewTable();
  const auto kernels = cold.Resolve({DigitKernel("a"), DigitKernel("b"), DigitKernel("a")}).value();
  EXPECT_EQ(kernels[0], kernels[2]);
  EXPECT_NE(kernels[0], kernels[1]);
  EXPECT_EQ(cold.Resolve({DigitKernel("b")}).value()[0], kernels[1]);
  EXPECT_EQ(cold.stats().compiled, 2);
  EXPECT_EQ(cold.stats().cache_hits, 0);
  EXPECT_GT(cold.stats().compile_ms, 0);
  EXPECT_THAT(log_,
              ElementsAre(StartsWith("compiled append_digit"), HasSubstr("not in the cache")));

  KernelTable warm = NewTable();
  ASSERT_OK(warm.Resolve({DigitKernel("a")}).status());
  EXPECT_EQ(warm.stats().compiled, 0);
  EXPECT_EQ(warm.stats().cache_hits, 1);
  EXPECT_THAT(log_, ElementsAre(StartsWith("cache hit for append_digit")));
}

TEST_F(KernelTableTest, ThreadsShareOneCompile) {
  KernelTable table = NewTable();
  std::vector<std::jthread> threads;
  for (int i = 0; i < 8; ++i) {
    threads.emplace_back([&, i] {
      const auto kernel = [](int number) { return DigitKernel(std::to_string(number % 2)); };
      ASSERT_OK(table.Resolve({kernel(i), kernel(i + 1)}).status());
    });
  }
  threads.clear();
  EXPECT_EQ(table.stats().compiled, 2);
  EXPECT_EQ(table.stats().cache_hits, 0);
}

TEST_F(KernelTableTest, ATruncatedEntryIsReplaced) {
  ASSERT_OK(NewTable().Resolve({DigitKernel()}).status());
  std::filesystem::resize_file(cache_.Files().at(0), 100);
  ASSERT_OK(NewTable().Resolve({DigitKernel()}).status());
  EXPECT_THAT(log_, ElementsAre(HasSubstr("fails its checksum")));
  ASSERT_OK(NewTable().Resolve({DigitKernel()}).status());
  EXPECT_THAT(log_, ElementsAre(StartsWith("cache hit")));
}

TEST_F(KernelTableTest, ACubinThatTheDriverRefusesIsCompiledAgain) {
  const Compiler compiler(context_->target().architecture, {"", context_->driver().version});
  cache::Cache({cache_.path()})
      .Put(compiler.Identity().value() + "\n" + DigitKernel().Key(), std::string(4096, '\1'));
  ASSERT_OK(NewTable().Resolve({DigitKernel()}).status());
  EXPECT_THAT(log_, ElementsAre(HasSubstr("the driver refused its entry")));
  ASSERT_OK(NewTable().Resolve({DigitKernel()}).status());
  EXPECT_THAT(log_, ElementsAre(StartsWith("cache hit")));
}

TEST_F(KernelTableTest, AFailureNamesItsKernelAndSparesTheRest) {
  KernelTable table = NewTable();
  const KernelSource broken = {"broken", "extern \"C\" __global__ void broken() { mistake; }"};
  EXPECT_THAT(table.Resolve({broken, DigitKernel()}),
              testing::AllOf(FailsWith(absl::StatusCode::kInternal, "kernel \"broken\""),
                             FailsWith(absl::StatusCode::kInternal, "mistake")));
  ASSERT_OK(table.Resolve({DigitKernel()}).status());
  EXPECT_EQ(table.stats().compiled, 1);
}

TEST_F(KernelTableTest, AnUnusableCacheWarnsOnce) {
  Overwrite(cache_ / "file", "");
  KernelTable table = NewTable({.cache = {cache_ / "file"}});
  ASSERT_OK(table.Resolve({DigitKernel("a"), DigitKernel("b")}).status());
  EXPECT_THAT(log_, testing::Contains(StartsWith("kernel cache:")).Times(1));
}

TEST_F(KernelTableTest, DumpsSources) {
  const TemporaryFolder dump;
  ASSERT_OK(NewTable({.dump_directory = dump / "new"}).Resolve({DigitKernel()}).status());
  ASSERT_THAT(dump.Files(), ElementsAre(HasSubstr("new/append_digit-")));
  EXPECT_EQ(Contents(dump.Files()[0]), DigitKernel().text);
}

}  // namespace
}  // namespace shapevm::jit
