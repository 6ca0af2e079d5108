// Keeps the reference page in step with the table of operators.

#include "frontend/operators.h"

#include <cstdlib>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "base/file.h"
#include "frontend/import.h"
#include "gtest/gtest.h"
#include "ops/ir/op_table.h"

namespace shapevm::onnx {
namespace {

TEST(OperatorsTest, ThePageEndsWithTheTable) {
  const std::string table = DescribeOperators();
  const absl::StatusOr<SharedBytes> page = MapFile(OPERATORS_PAGE);
  ASSERT_TRUE(page.ok()) << page.status();
  const size_t start = page->view.find("| Operator |");
  ASSERT_NE(start, absl::string_view::npos);
  if (std::getenv("SHAPEVM_UPDATE_DOCS")) {  // NOLINT(concurrency-mt-unsafe)
    ASSERT_TRUE(WriteFile(OPERATORS_PAGE, {page->view.substr(0, start), table}).ok());
    return;
  }
  EXPECT_EQ(page->view.substr(start), table) << "run this test with SHAPEVM_UPDATE_DOCS=1";
}

// The look-up bisects the table, so a row out of order would be lost.
TEST(OperatorsTest, EveryRowIsFoundAndNamesAnOpThatExists) {
  const std::vector<std::string> lines =
      absl::StrSplit(DescribeOperators(), '\n', absl::SkipEmpty());
  for (const std::string& line : absl::MakeSpan(lines).subspan(2)) {
    const std::string name = line.substr(2, line.find(' ', 2) - 2);
    const Operator* row = FindOperator({.op_type = name});
    ASSERT_NE(row, nullptr) << name;
    EXPECT_TRUE(row->op.empty() ? row->lower != nullptr : FindOp(row->op) != nullptr) << name;
  }
}

}  // namespace
}  // namespace shapevm::onnx
