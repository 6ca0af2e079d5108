// The digest of a source's includes changes whenever a compiler would read something else.

#include "jit/foreign/includes.h"

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "jit/compile/nvrtc.h"
#include "tests/cache/temporary_folder.h"
#include "tests/jit/support.h"

namespace shapevm::jit {
namespace {

// The include folders are "first" and "second".
struct IncludeCase {
  const char* what;
  const char* source;
  std::map<std::string, std::string> files;
  const char* written;  // Edited, or created.
  std::vector<std::string> options;
};

bool WritingChangesDigest(const IncludeCase& test) {
  const TemporaryFolder folder;
  for (const auto& [name, text] : test.files) Overwrite(folder / name, text);
  std::vector<std::string> options = test.options;
  options.insert(options.end(), {"-I", folder / "first", "--include-path=" + folder / "second"});
  const IncludesDigest before = DigestOfIncludes(test.source, options);
  EXPECT_EQ(DigestOfIncludes(test.source, options), before) << test.what;
  EXPECT_EQ(before.unresolved, "") << test.what;
  Overwrite(folder / test.written, Contents(folder / test.written) + "int more;\n");
  return DigestOfIncludes(test.source, options) != before;
}

TEST(IncludesTest, TheDigestCoversWhateverMayBeRead) {
  const std::vector<IncludeCase> cases = {
      {"direct", "#include <a.h>", {{"second/a.h", ""}}, "second/a.h"},
      {"transitive, beside its includer",
       "#include <sub/a.h>",
       {{"first/sub/a.h", "#include \"b.h\"\n"},
        {"first/sub/b.h", "#include <c.h>"},
        {"second/c.h", ""}},
       "second/c.h"},
      {"newly shadowed by an earlier folder", "#include <a.h>", {{"second/a.h", ""}}, "first/a.h"},
      {"newly shadowed beside its includer",
       "#include <sub/a.h>",
       {{"second/sub/a.h", "#include \"b.h\""}, {"first/b.h", ""}},
       "second/sub/b.h"},
      {"outside the folders, in a cycle",
       "#include <a.h>",
       {{"first/a.h", "#include \"../up.h\""}, {"up.h", "#include \"first/../first/a.h\""}},
       "up.h"},
      {"the next",
       "#include <a.h>",
       {{"first/a.h", "#include_next <a.h>"}, {"second/a.h", ""}},
       "second/a.h"},
      {"spelled oddly",
       "/* a\n b */ # /**/ inc\\\nlude/**/<a.h>\r\n",
       {{"first/a.h", ""}},
       "first/a.h"},
      {"only probed", "#if 1 && __has_include ( <a.h> )\n#endif", {}, "first/a.h"},
      {"probed through a macro", "#if LIB_HAS_INCLUDE(\"a.h\")\n#endif", {}, "first/a.h"},
      {"pre-included", "", {{"first/a.h", ""}}, "first/a.h", {"--pre-include=a.h"}},
      {"named by an option", "#include NAME", {{"first/a.h", ""}}, "first/a.h", {"-DNAME=\"a.h\""}},
      {"named by another header",
       "#include <names.h>\n#include ALIAS",
       {{"first/names.h", "#define NAME <a.h>\n#define ALIAS NAME"}, {"first/a.h", ""}},
       "first/a.h"},
      {"computed",
       "#define QUOTE(x) #x\n#include QUOTE(sub/a.h)",
       {{"first/sub/a.h", ""}},
       "first/sub/a.h"},
      {"computed in part",
       "#define ROOT sub\n#define NAME <ROOT/a.h>\n#include NAME",
       {{"first/sub/a.h", ""}},
       "first/sub/a.h"},
      {"computed, and outside the folders",
       "#define QUOTE(...) # __VA_ARGS__\n#define PATH(x) QUOTE(x)\n#include PATH( FILE ) // It.",
       {{"first/a.h", ""}, {"up,1.h", ""}},
       "up,1.h",
       {"-DFILE=../up,1.h"}},
      {"included by a computed one",
       "#define QUOTE(x) #x\n#include QUOTE(a.h)",
       {{"first/a.h", "#include \"../up.h\""}, {"up.h", ""}},
       "up.h"},
      {"pasted, by either definition",
       "#if A\n#define N 1\n#else\n#define N 2 /* Two. */\n#endif\n#define JOIN(a, b, c) <a ## "
       "b##c.h>\n"
       "#define NAME(n) JOIN(tile_, , n)\n#include NAME(N)",
       {{"first/tile_1.h", ""}, {"first/tile_2.h", ""}},
       "first/tile_2.h"},
      {"computed, and only probed",
       "#define QUOTE(x) #x\n#if __has_include(QUOTE(a.h)) && __CUDA_ARCH__\n#endif",
       {},
       "first/a.h"},
  };
  for (const IncludeCase& test : cases) EXPECT_TRUE(WritingChangesDigest(test)) << test.what;
}

TEST(IncludesTest, TheDigestLeavesOutOtherFiles) {
  const std::vector<IncludeCase> cases = {
      {"a neighbour", "#include <a.h>", {{"first/a.h", ""}}, "first/b.h"},
      {"in a comment", "// #include <a.h>\n/*\n * #include <a.h>\n */", {}, "first/a.h"},
      {"beside a plain macro",
       "#define NAME <a.h>\n#include NAME",
       {{"first/a.h", ""}},
       "first/b.h"},
      {"beside a computed one",
       "#define QUOTE(x) #x\n#include QUOTE(a.h)",
       {{"first/a.h", ""}},
       "first/b.h"},
  };
  for (const IncludeCase& test : cases) EXPECT_FALSE(WritingChangesDigest(test)) << test.what;
}

TEST(IncludesTest, AComputedHeaderCountsByContentAndNotBySizeAndTime) {
  const TemporaryFolder folder;
  const std::string header = folder / "a.h";
  const auto digest = [&] {
    return DigestOfIncludes("#define QUOTE(x) #x\n#include QUOTE(a.h)", {"-I" + folder / ""});
  };
  Overwrite(header, "int a = 1;");
  const IncludesDigest before = digest();
  const auto time = std::filesystem::last_write_time(header);
  Overwrite(header, "int a = 2;");
  std::filesystem::last_write_time(header, time);
  EXPECT_NE(digest().files, before.files);
}

TEST(IncludesTest, ANameThatCannotBeToldIsReported) {
  for (const std::string macro : {"<sm/__CUDA_ARCH__.h>", "<a/NAME>", "NAME NAME"}) {
    EXPECT_EQ(DigestOfIncludes("#define NAME " + macro + "\n#include NAME", {}).unresolved, "NAME")
        << macro;
  }
}

TEST(IncludesTest, CudasHeadersAreFoundInEachLayout) {
  const TemporaryFolder folder;
  for (const char* file :
       {"cuda13/include/cuda_fp16.h", "cuda13/include/cccl/cuda/std/cstdint", "cuda13/lib/nvrtc",
        "pip/cuda_runtime/include/cuda_fp16.h", "pip/cuda_cccl/include/cuda/std/cstdint",
        "pip/cuda_nvrtc/include/nvrtc.h", "pip/cuda_nvrtc/lib/nvrtc", "usr/include/cuda_fp16.h",
        "usr/include/stdio.h", "usr/lib/nvrtc"}) {
    Overwrite(folder / file, "");
  }
  using testing::ElementsAre;
  using testing::EndsWith;
  EXPECT_THAT(HeaderFoldersBeside({folder / "cuda13/lib/nvrtc"}),
              ElementsAre(EndsWith("cuda13/include"), EndsWith("cuda13/include/cccl")));
  EXPECT_THAT(HeaderFoldersBeside({folder / "pip/cuda_nvrtc/lib/nvrtc"}),
              ElementsAre(EndsWith("cuda_runtime/include"), EndsWith("cuda_cccl/include")));
  EXPECT_THAT(HeaderFoldersBeside({folder / "usr/lib/nvrtc"}), ElementsAre());
}

}  // namespace
}  // namespace shapevm::jit
