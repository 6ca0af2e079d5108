// Keeps the reference page in step with the table of operators.

#include <cstdlib>
#include <string>
#include <utility>

#include "base/file.h"
#include "frontend/lower/operators.h"
#include "gtest/gtest.h"
#include "ops/ir/op_table.h"

namespace shapevm::onnx {
namespace {

TEST(OperatorsTest, ThePageEndsWithTheTable) {
  const std::string table = DescribeOperators();
  const absl::StatusOr<SharedBytes> page = MapFile(OPERATORS_PAGE);
  ASSERT_TRUE(page.ok()) << page.status();
  const size_t start = page->view.find("## ");
  ASSERT_NE(start, absl::string_view::npos);
  if (std::getenv("SHAPEVM_UPDATE_DOCS")) {  // NOLINT(concurrency-mt-unsafe)
    ASSERT_TRUE(WriteFile(OPERATORS_PAGE, {page->view.substr(0, start), table}).ok());
    return;
  }
  EXPECT_EQ(page->view.substr(start), table) << "run this test with SHAPEVM_UPDATE_DOCS=1";
}

// The look-up bisects each table, so a row out of order would be lost.
TEST(OperatorsTest, EveryRowIsFoundAndNamesAnOpThatExists) {
  const std::pair<const char*, absl::Span<const Operator>> tables[] = {
      {"", StandardOperators()},
      {"", QuantizedOperators()},
      {"com.microsoft", RuntimeOperators()},
      {"", UnofficialOperators()},
      {"shapevm", OwnOperators()},
  };
  for (const auto& [domain, rows] : tables) {
    for (const Operator& row : rows) {
      NodeProto node{.op_type = row.name};
      node.domain = domain;
      EXPECT_EQ(FindOperator(node), &row) << row.name;
      EXPECT_TRUE(row.op.empty() ? row.lower != nullptr : FindOp(row.op) != nullptr) << row.name;
    }
  }
}

}  // namespace
}  // namespace shapevm::onnx
