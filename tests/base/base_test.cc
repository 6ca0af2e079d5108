// Rounding, and whole files.
#include <unistd.h>

#include <array>
#include <chrono>
#include <filesystem>

#include "base/file.h"
#include "base/file_copy.h"
#include "base/math.h"
#include "gmock/gmock.h"
#include "tests/cache/temporary_folder.h"

namespace shapevm {
namespace {

using testing::HasSubstr;

TEST(Rounding, GoesTheSameWayOnBothSidesOfZero) {
  const struct {
    int64_t dividend, floor, modulo, ceiling;
  } rows[] = {{-7, -3, 2, -2}, {-6, -2, 0, -2}, {-1, -1, 2, 0}, {0, 0, 0, 0}, {7, 2, 1, 3}};
  for (const auto& [dividend, floor, modulo, ceiling] : rows) {
    EXPECT_EQ(FloorDiv(dividend, 3), floor);
    EXPECT_EQ(FloorMod(dividend, 3), modulo);
    EXPECT_EQ(CeilDiv(dividend, 3), ceiling);
    EXPECT_EQ(RoundUp(dividend, 3), 3 * ceiling);
  }
}

TEST(Rounding, PowersOfTwoStayWithinAnInt) {
  const struct {
    int64_t n;
    int below, above;
  } rows[] = {{0, 1, 1},    {1, 1, 1},     {3, 2, 4},
              {64, 64, 64}, {65, 64, 128}, {1L << 40, 1 << 30, 1 << 30}};
  for (const auto& [n, below, above] : rows) {
    EXPECT_EQ(PowerOfTwoBelow(n), below);
    EXPECT_EQ(PowerOfTwoAbove(n), above);
  }
}

TEST(Files, AFileCanBeRewrittenFromItsOwnMapping) {
  const TemporaryFolder folder;
  const std::string path = folder / "file";
  ASSERT_EQ(WriteFile(path, {"one ", "", "two"}), absl::OkStatus());
  const SharedBytes old = MapFile(path).value();
  ASSERT_EQ(WriteFile(path, {old.view.substr(4), " three"}), absl::OkStatus());
  EXPECT_EQ(old.view, "one two");
  EXPECT_EQ(Contents(path), "two three");
  EXPECT_THAT(folder.Files(), testing::ElementsAre(path));
}

// Enough for several threads, with a short last chunk.
std::string ManyChunks() {
  std::string bytes((17 << 20) + 5, 'x');
  for (size_t i = 0; i < bytes.size(); i += 1001) bytes[i] = static_cast<char>(i);
  return bytes;
}

TEST(FileCopy, OutlastsTheFilesTruncation) {
  const TemporaryFolder folder;
  const std::string bytes = ManyChunks();
  Overwrite(folder / "file", bytes);
  const SharedBytes copy = FileCopy::Read(folder / "file").value().bytes();
  std::filesystem::resize_file(folder / "file", 0);
  EXPECT_TRUE(copy.view == bytes);
}

TEST(FileCopy, HoldsOnlyWhatIsFetchedAndKept) {
  const TemporaryFolder folder;
  const std::string bytes = ManyChunks();
  Overwrite(folder / "file", bytes);
  FileCopy copy = FileCopy::Open(folder / "file").value();
  const SharedBytes all = copy.bytes();
  constexpr size_t kStart = (4 << 20) - 3;
  const absl::string_view part = all.view.substr(kStart, 9000);
  ASSERT_EQ(copy.Fetch({part, all.view.substr(1, 1)}), absl::OkStatus());
  EXPECT_EQ(all.view[1], 'x');
  EXPECT_EQ(all.view.back(), 0);
  std::move(copy).KeepOnly({part.substr(1, 1), "elsewhere", part});
  EXPECT_EQ(all.view[1], 0);
  EXPECT_EQ(part, bytes.substr(kStart, part.size()));
}

TEST(FileCopy, RefusesAFileThatChangesUnderIt) {
  const TemporaryFolder folder;
  const std::string path = folder / "file";
  for (const char* rewritten : {"", "o", "new", "longer"}) {
    Overwrite(path, "old");
    std::filesystem::last_write_time(
        path, std::filesystem::last_write_time(path) - std::chrono::seconds(1));
    FileCopy copy = FileCopy::Open(path).value();
    Overwrite(path, rewritten);
    EXPECT_THAT(copy.Fetch({copy.bytes().view}).message(),
                HasSubstr("changed while it was being read"))
        << rewritten;
  }
}

TEST(Files, WritingFollowsALinkAndKeepsIt) {
  const TemporaryFolder folder;
  std::filesystem::create_symlink("target", folder / "link");
  for (const char* bytes : {"new", "replaced", ""}) {
    ASSERT_EQ(WriteFile(folder / "link", {bytes}), absl::OkStatus());
    EXPECT_TRUE(std::filesystem::is_symlink(folder / "link"));
    EXPECT_EQ(MapFile(folder / "target").value().view, bytes);
  }
}

TEST(Files, APipeIsReadToItsEnd) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  const std::string bytes(40000, 'x');
  EXPECT_EQ(WriteFile("/dev/fd/" + std::to_string(ends[1]), {bytes}), absl::OkStatus());
  close(ends[1]);
  EXPECT_EQ(MapFile("/dev/fd/" + std::to_string(ends[0])).value().view, bytes);
  close(ends[0]);
}

TEST(Files, AnErrorNamesThePathAndTheCause) {
  const TemporaryFolder folder;
  const std::string missing = folder / "missing/file";
  EXPECT_EQ(MapFile(missing).status(),
            absl::NotFoundError("cannot open \"" + missing + "\": No such file or directory"));
  EXPECT_EQ(WriteFile(missing, {"x"}),
            absl::NotFoundError("cannot write \"" + missing + "\": No such file or directory"));
  EXPECT_THAT(MapFile(folder.path()).status().message(), HasSubstr("Is a directory"));
}

}  // namespace
}  // namespace shapevm
