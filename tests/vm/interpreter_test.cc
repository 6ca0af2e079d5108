// Calls, branches and loops, and where they cut regions.
#include "vm/execution/interpreter.h"

#include <thread>

#include "tests/ops/support/describe_region.h"
#include "tests/vm/support.h"

namespace shapevm::vm {
namespace {

using ::testing::HasSubstr;
using ::testing::SizeIs;

constexpr absl::string_view kCountedLoop = R"(func main(x, count) -> (y) {
  i = 0
test:
  more = less(i, count)
  branch more, body, done
body:
  x = add(x, 1.0)
  i = add(i, 1)
  jump test
done:
  return x
})";

TEST(Interpreter, MovesReadAllOperandsBeforeWriting) {
  Spied vm("func f(a, b) -> (y) { a, b = b, a\n y = concat(a, b, a)\n return y }");
  EXPECT_EQ(vm.Run({Literal("[1]"), Literal("[2]")}), Numbers({2, 1, 2}));
}

TEST(Interpreter, CallsRecordIntoOneRegionAndTakeDefaults) {
  Spied vm(R"(func main(x) -> (y) {
      a, b = call both(x, _)
      _, c = call both(a, b)
      return c
    }
    func both(x, k = 3.0) -> (sum, product) {
      sum = add(x, k)
      product = mul(x, k)
      return sum, product
    })");
  EXPECT_EQ(vm.Run({Literal("f32 [1, 2]")}), Numbers({12, 30}));
  EXPECT_THAT(vm.log.regions, SizeIs(1));
}

TEST(Interpreter, RecursionWorksUpToTheDepthLimit) {
  Spied vm(R"(func sum(n) -> (total) {
    branch n, more, done
  more:
    less = sub(n, 1)
    rest = call sum(less)
    n = add(n, rest)
  done:
    return n
  })");
  EXPECT_THAT(ErrorOf(vm.executor.Call(0, {Literal("1000")})),
              HasSubstr("nested deeper than the limit of 1000"));
  EXPECT_EQ(vm.Run({Literal("999")}), Numbers({499500}));
}

TEST(Interpreter, ABranchTakesOneElementOfAnyType) {
  Spied vm("func f(c) -> (y) { branch c, yes, no\n yes: return 1\n no: return 0 }");
  for (const char* yes : {"true", "[[-1]]", "0.25", "nan", "u64 0x8000000000000000"}) {
    EXPECT_EQ(vm.Run({Literal(yes)}), Numbers({1})) << yes;
  }
  for (const char* no : {"false", "[[0]]", "-0.0"}) EXPECT_EQ(vm.Run({Literal(no)}), Numbers({0}));
  EXPECT_THAT(ErrorOf(vm.executor.Call(0, {Literal("[1, 1]")})),
              HasSubstr("line 1: branch: expected a condition of one element, got shape [2]"));
}

TEST(Interpreter, ALoopRunsAsOftenAsItsInputSays) {
  Spied vm(kCountedLoop);
  for (const int count : {3, 0, 5}) {
    EXPECT_EQ(vm.Run({Literal("f32 [0]"), Literal(absl::StrCat(count))}), Numbers(1, count));
  }
}

TEST(Interpreter, ALongLoopRunsStepByStepInEqualRegions) {
  Spied vm(absl::StrCat("func f(x) -> (y) { y = call main(x, 1000)\n return y }\n", kCountedLoop));
  EXPECT_EQ(vm.Run({Literal("f32 [0, 1]")}), Numbers({1000, 1001}));
  ASSERT_THAT(vm.log.regions, SizeIs(1000));
  for (const auto& region : vm.log.regions) EXPECT_EQ(*region, *vm.log.regions[0]);
}

TEST(Interpreter, AShortLoopIsOneRegion) {
  Spied vm(absl::StrCat("func f(x) -> (y) { y = call main(x, 50)\n return y }\n", kCountedLoop));
  EXPECT_EQ(vm.Run({Literal("f32 [0, 1]")}), Numbers({50, 51}));
  EXPECT_THAT(vm.log.regions, SizeIs(1));
}

TEST(Interpreter, StraightCodeIsCutAtTheSizeCap) {
  std::string text = "func f(x) -> (y) {\n";
  for (int step = 0; step < kMaxRegionNodes / 2 * 3; ++step) text += "x = neg(x)\n";
  Spied vm(text + "return x }");
  EXPECT_EQ(vm.Run({Literal("f32 [7]")}), Numbers({7}));
  EXPECT_THAT(vm.log.regions, SizeIs(2));
}

TEST(Interpreter, AFlushStoresOnlyWhatIsStillNeeded) {
  Spied vm(R"(func main(x) -> (y) {
      dead = exp(x)
      kept = add(dead, x)
      for_other_side = sub(dead, x)
      branch true, on, off
    off: return for_other_side
    on:
      moved = neg(kept)
      y = call test(moved)
      y = add(y, kept)
      return y
    }
    func test(x) -> (y) {
      top = reduce_max(x)
      branch top, yes, no
    yes: return 10.0
    no: return 20.0
    })");
  EXPECT_EQ(vm.Run({Literal("f32 [0, 0]")}), Numbers({11, 11}));
  EXPECT_THAT(vm.log.regions.at(0)->outputs(), SizeIs(2))
      << shapevm::test::DescribeRegion(*vm.log.regions[0]);
}

TEST(Interpreter, AListThatIsStillNeededIsNotConsumed) {
  Spied vm(R"(func f(x) -> (y) {
    list = list_empty()
    list = list_append(list, x)
    one, other = list, list
    longer = list_append(one, 2)
    a = list_stack(longer)
    b = list_stack(one)
    c = list_stack(other)
    y = concat(a, b, c)
    return y
  })");
  EXPECT_EQ(vm.Run({Literal("1")}), Numbers({1, 2, 1, 1}));
}

TEST(Interpreter, AnErrorNamesTheSourceAndTheCaller) {
  Spied vm(R"(func main(x) -> (y) {
      y = call inner(x)
      return y
    }
    func inner(x: f32) -> (y) {
      y = add(x, f32 [1, 2, 3]) @ "node fc1"
      return y
    })");
  EXPECT_THAT(
      ErrorOf(vm.executor.Call(0, {Literal("f32 [1, 2]")})),
      HasSubstr(R"(function "inner", node fc1 (called from function "main", line 2): add)"));
  EXPECT_EQ(ErrorOf(vm.executor.Call(0, {Literal("1")})),
            R"(function "main", line 2: input "x": expected float32, got int64)");
  EXPECT_EQ(vm.Run({Literal("1.0")}), Numbers({2, 3, 4}));
}

TEST(Interpreter, AnEndlessLoopStopsOnCancelOrAtItsDeadline) {
  Spied vm("func f() { again: jump again }");
  const auto soon = std::chrono::steady_clock::now() + std::chrono::milliseconds(5);
  EXPECT_TRUE(absl::IsDeadlineExceeded(
      vm.executor.Call(0, {}, {}, {.interrupt = {.deadline = soon}}).status()));

  std::atomic<bool> cancel = false;
  const std::jthread canceller([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    cancel = true;
  });
  EXPECT_TRUE(
      absl::IsCancelled(vm.executor.Call(0, {}, {}, {.interrupt = {.cancel = &cancel}}).status()));
  EXPECT_EQ(vm.log.open_calls, 0);
}

TEST(Interpreter, AListStopsGrowingAtItsLimit) {
  Spied vm(R"(func f() {
    x = 1
    all = list_empty()
  again:
    all = list_append(all, x)
    jump again
  })");
  EXPECT_THAT(vm.executor.Call(0, {}).status().ToString(), HasSubstr("limit of 1048576 tensors"));
}

TEST(Interpreter, ADeadlineStopsAnOpThatLoops) {
  Spied vm(R"(func f() -> (y) {
    x = expand(f32 [[[1]]], [1000000, 1, 1])
    y = rnn(x, f32 [[[1]]], f32 [[[1]]])
    return y
  })");
  const auto soon = std::chrono::steady_clock::now() + std::chrono::milliseconds(5);
  EXPECT_TRUE(absl::IsDeadlineExceeded(
      vm.executor.Call(0, {}, {}, {.interrupt = {.deadline = soon}}).status()));
}

}  // namespace
}  // namespace shapevm::vm
