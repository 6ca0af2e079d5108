// How the range of an open size is divided, under made-up cost models.
#include "ops/kernels/parts.h"

#include <vector>

#include "gmock/gmock.h"
#include "ops/size/symbols.h"

namespace shapevm::test {
namespace {

double AlwaysSlow(int64_t /*chosen_for*/, int64_t /*given*/) { return 2; }

// A batch of 5 to 16 times a length of 65 to 256, which is typically 1024.
struct Rows {
  Rows(int64_t batch, int64_t length) : size(symbols.Add("batch", batch)) {
    size *= symbols.Add("length", length);
  }

  Symbols symbols;
  Size size;
};

TEST(Parts, TilesServeTheWholeRangeAndPreferTheirPart) {
  Symbols symbols;
  EXPECT_EQ(SizeForTiles(symbols.Add("length", 129), AlwaysSlow), 256);
  for (const int64_t length : {65, 128, 129, 256}) {
    ASSERT_TRUE(symbols.MoveTo({length}));
    EXPECT_EQ(symbols.ArePreferred(), length > 128);
  }
  symbols.RequirePreferred();
  EXPECT_FALSE(symbols.MoveTo({128}));
}

TEST(Parts, AChoiceStaysUntilItIsSlow) {
  const auto slowdown = [](int64_t chosen_for, int64_t given) {
    return given > 2 * chosen_for || chosen_for > 2 * given ? 2.0 : 1.05;
  };
  EXPECT_EQ(SizeForTiles(Rows(5, 65).size, slowdown), 1024);
  EXPECT_EQ(SizeForTiles(Rows(16, 128).size, slowdown), 1024);
  EXPECT_EQ(SizeForTiles(Rows(16, 129).size, slowdown), 4096);
}

TEST(Parts, OneSymbolHasOneSplitEvenIfItsBoundsAreALittleOff) {
  for (const int64_t offset : {-3, 0, 3}) {
    for (const int64_t length : {65, 256}) {
      Symbols symbols;
      EXPECT_EQ(SizeForSplits(symbols.Add("length", length) + offset, AlwaysSlow), 128 + offset);
      EXPECT_THAT(symbols.guarded(), testing::IsEmpty());
    }
  }
}

// So a shape gets the same bits, whichever came first.
TEST(Parts, AGuardHoldsJustWhereTheSplitIsTheSame) {
  const std::vector<Dims> shapes = {{5, 65}, {5, 102}, {5, 103}, {16, 128}, {9, 228}, {16, 256}};
  const std::vector<int64_t> expected = {256, 256, 1024, 1024, 4096, 4096};
  for (size_t first = 0; first < shapes.size(); ++first) {
    Rows rows(shapes[first][0], shapes[first][1]);
    EXPECT_EQ(SizeForSplits(rows.size, AlwaysSlow), expected[first]);
    for (size_t next = 0; next < shapes.size(); ++next)
      EXPECT_EQ(rows.symbols.MoveTo(shapes[next]), expected[next] == expected[first]);
  }
}

}  // namespace
}  // namespace shapevm::test
