// Pins how regions print and hash.
#include "ops/ir/region.h"

#include "gtest/gtest.h"
#include "tests/ops/support/describe_region.h"
#include "tests/ops/support/region_builder.h"

namespace shapevm::test {
namespace {

Region RowSums(const Dims& axes) {
  RegionBuilder builder;
  const Term x = builder.Input(DType::kF32, {4, 4});
  return *builder.Finish({(x * 2).Reduce(Combiner::kSum, axes), x}).region;
}

TEST(Region, PrintsOneLineANode) {
  EXPECT_EQ(test::DescribeRegion(RowSums({1})),
            "%0 = input 0 : f32[4,4]\n"
            "%1 = literal bytes=00000040 : f32[]\n"
            "%2 = restride %1 starts=[] axes=[-1,-1] steps=[0,0] : f32[4,4]\n"
            "%3 = mul %0, %2 : f32[4,4]\n"
            "%4 = reduce.sum %3 axes=[1] : f32[4,1]\n"
            "return %4, %0\n");
}

TEST(Region, HashFollowsContent) {
  EXPECT_EQ(RowSums({1}).hash(), RowSums({1}).hash());
  EXPECT_NE(RowSums({1}).hash(), RowSums({0}).hash());
}

}  // namespace
}  // namespace shapevm::test
