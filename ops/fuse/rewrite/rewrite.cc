#include "ops/fuse/rewrite/rewrite.h"

#include "ops/fuse/layout.h"

namespace shapevm {
namespace {

Region Edit(const Region& region, absl::FunctionRef<void(Editor&)> pass) {
  Editor editor(region);
  pass(editor);
  return std::move(editor).Finish();
}

}  // namespace

Region RewriteBeforeFolding(const Region& region, const Boundary& boundary,
                            const RewriteOptions& options) {
  Region result = Edit(region, [&](Editor& editor) { FuseAttention(editor, options); });
  if (options.precision == Precision::kF16) result = Edit(result, RoundMatmulsToHalf);
  result = Edit(result, [&](Editor& editor) { MergeSiblings(editor, boundary); });
  return Edit(result, SinkScatters);
}

Region RewriteAfterFolding(const Region& region, const Boundary& boundary) {
  const Region result = Edit(region, LowerThinMatmuls);
  return Edit(result,
              [&](Editor& editor) { StageWindows(editor, ChooseLayouts(result, boundary)); });
}

}  // namespace shapevm
