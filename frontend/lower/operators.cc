#include "frontend/lower/operators.h"

#include <algorithm>

namespace shapevm::onnx {
namespace {

struct Table {
  absl::string_view title;
  absl::string_view domain;
  absl::Span<const Operator> (*rows)();
  bool follows_opsets = false;  // Else each operator has one version.
};

constexpr Table kTables[] = {
    {"Standard", "", StandardOperators, true},
    {"Quantization", "", QuantizedOperators, true},
    {"ONNX Runtime's, in the domain `com.microsoft`", "com.microsoft", RuntimeOperators},
    {"ONNX Runtime's, in the default domain", "", UnofficialOperators},
    {"ShapeVM's, in the domain `shapevm`", "shapevm", OwnOperators},
};

}  // namespace

const Operator* FindOperator(const NodeProto& node) {
  for (const Table& table : kTables) {
    if (table.domain != node.domain) continue;
    const absl::Span<const Operator> rows = table.rows();
    const Operator* row = std::ranges::lower_bound(rows, node.op_type, {}, &Operator::name);
    if (row != rows.end() && row->name == node.op_type) return row;
  }
  return nullptr;
}

std::string DescribeOperators() {
  std::string page;
  for (const Table& table : kTables) {
    absl::StrAppend(&page, page.empty() ? "" : "\n", "## ", table.title,
                    "\n\n| Operator | Opsets | Main op |\n|---|---|---|\n");
    for (const Operator& row : table.rows()) {
      absl::StrAppend(&page, "| ", row.name, " | ", row.since,
                      table.follows_opsets ? absl::StrCat(" to ", kNewestOpset) : "", " | ",
                      row.op.empty() ? "" : absl::StrCat("`", row.op, "` "), "|\n");
    }
  }
  return page;
}

}  // namespace shapevm::onnx
