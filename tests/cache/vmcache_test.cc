// vmcache's output and exit statuses.

#include <gmock/gmock.h>
#include <sys/wait.h>

#include "absl/strings/str_cat.h"
#include "cache/cache.h"
#include "cache/folder.h"
#include "tests/cache/temporary_folder.h"

namespace shapevm::cache {
namespace {

using testing::HasSubstr;

class VmcacheTest : public testing::Test {
 protected:
  // Both output streams, then "exit N".
  std::string Run(const std::string& arguments) const {
    const std::string output = scratch_ / "output";
    const std::string command =
        absl::StrCat("SHAPEVM_CACHE_DIR='", scratch_ / "default", "' '", SHAPEVM_VMCACHE, "' ",
                     arguments, " >'", output, "' 2>&1");
    const int status = std::system(command.c_str());
    return absl::StrCat(Contents(output), "exit ", WEXITSTATUS(status));
  }

  TemporaryFolder scratch_;
  const std::string folder_ = scratch_ / "cache";
  const std::string flag_ = " --cache-dir '" + folder_ + "' ";
};

TEST_F(VmcacheTest, FindsAndRemovesDamage) {
  Cache cache({folder_});
  for (const char* key : {"a", "b", "c", "d"}) cache.Put(key, "value");
  EXPECT_THAT(Run("stats" + flag_), HasSubstr("entries: 4 of 200000\nbytes: 280 of"));
  EXPECT_EQ(Run(flag_ + "verify"), "entries: 4\ndamaged: 0\nexit 0");

  const std::string damaged = folder_ + "/" + EntryName("b");
  std::filesystem::resize_file(damaged, 10);
  EXPECT_THAT(Run("verify" + flag_),
              testing::AllOf(HasSubstr(damaged + ": the entry is truncated"), HasSubstr("exit 1")));
  EXPECT_EQ(Run("prune" + flag_), "entries removed: 1\nbytes removed: 10\nexit 0");
  EXPECT_EQ(Run("prune --max-bytes 140" + flag_), "entries removed: 1\nbytes removed: 70\nexit 0");
  EXPECT_EQ(Run("clear" + flag_), "entries removed: 2\nbytes removed: 140\nexit 0");
}

TEST_F(VmcacheTest, AMissingFolderIsAnEmptyCache) {
  EXPECT_THAT(Run("stats"), HasSubstr("/default\nentries: 0 of"));
  EXPECT_EQ(Run("clear"), "entries removed: 0\nbytes removed: 0\nexit 0");
}

TEST_F(VmcacheTest, TellsAFaultFromWrongUsage) {
  Overwrite(folder_, "a file");
  EXPECT_THAT(Run("stats" + flag_), HasSubstr("Not a directory\nexit 1"));
  for (const char* arguments : {"", "purge", "stats --all", "stats clear", "clear --max-bytes 9",
                                "prune --max-bytes -1", "prune --max-entries -1"}) {
    EXPECT_THAT(Run(arguments), testing::MatchesRegex("vmcache: [^\n]*\nexit 2")) << arguments;
  }
}

}  // namespace
}  // namespace shapevm::cache
