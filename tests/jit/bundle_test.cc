// The target that a bundle records, which the planner then relies on.

#include "jit/compile/bundle.h"

#include <string>

#include "base/status.h"
#include "jit/compile/bundle_writer.h"
#include "tests/cache/temporary_folder.h"
#include "tests/jit/support.h"

namespace shapevm::jit {
namespace {

absl::StatusOr<Target> ThroughABundle(const Target& target) {
  const TemporaryFolder folder;
  const std::string path = folder / "bundle";
  RETURN_IF_ERROR(BundleWriter::Create(path, target, HeaderSet({})).value().Finish());
  ASSIGN_OR_RETURN(const auto bundle, Bundle::Open(path));
  return bundle->target();
}

TEST(Bundle, KeepsEachCardsTargetEvenAtTheLowestLimits) {
  for (const char* name : {"sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"}) {
    const Target card = TargetByName(name).value();
    const Target lowest = LowerLimits(card, {Dim3{1, 1, 1}, 1, 0}).value();
    EXPECT_EQ(ThroughABundle(card).value(), card) << name;
    EXPECT_EQ(ThroughABundle(lowest).value(), lowest) << name;
  }
}

TEST(Bundle, RefusesATargetWithSmallerSmsThanAnyGpu) {
  for (const auto figure :
       {&Target::shared_bytes_per_sm, &Target::threads_per_sm, &Target::registers_per_sm}) {
    Target target = TargetByName("sm_90").value();
    target.*figure /= 3;
    EXPECT_THAT(ThroughABundle(target),
                FailsWith(absl::StatusCode::kInvalidArgument, "its target is not a GPU"));
  }
}

}  // namespace
}  // namespace shapevm::jit
