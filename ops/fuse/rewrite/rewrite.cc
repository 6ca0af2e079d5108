#include "ops/fuse/rewrite/rewrite.h"

namespace shapevm {

std::optional<Region> RewriteBeforeExpanding(const Region& region, const Boundary& boundary) {
  Editor first(region);
  SplitGatedProjections(first, boundary);
  std::optional<Region> split = std::move(first).Finish();
  Editor second(split ? *split : region);
  MergePackedSiblings(second, boundary);
  std::optional<Region> merged = std::move(second).Finish();
  return merged ? std::move(merged) : std::move(split);
}

// Passes share an editor where none needs to see what another made, since each Finish is a copy.
std::optional<Region> RewriteBeforeFolding(const Region& region, const Boundary& boundary,
                                           const RewriteOptions& options) {
  const auto finish = [&](Editor& editor) {
    MergeSiblings(editor, boundary);
    DeinterleaveGates(editor);
    SinkScatters(editor);
    return std::move(editor).Finish();
  };
  Editor editor(region);
  FuseAttention(editor, options);
  UnwidenMatmuls(editor);
  if (options.precision != Precision::kF16) return finish(editor);

  RoundMatmulsToHalf(editor);
  std::optional<Region> rounded = std::move(editor).Finish();
  Editor second(rounded ? *rounded : region);
  std::optional<Region> result = finish(second);
  return result ? std::move(result) : std::move(rounded);
}

std::optional<Region> RewriteAfterFolding(const Region& region, const Boundary& boundary) {
  Editor editor(region);
  LowerThinMatmuls(editor, region, boundary);
  StageConvolutions(editor, region, boundary);
  StageUnpackedWeights(editor, region, boundary);
  StageSharedBiases(editor, region, boundary);
  return std::move(editor).Finish();
}

}  // namespace shapevm
