// Each op's results on small cases. Values that are not plain by eye come from PyTorch 2.10.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "absl/strings/str_split.h"
#include "base/status.h"
#include "ops/cpu/host_tensor.h"
#include "tests/ops/ir/harness.h"
#include "tests/ops/support/read_element.h"

namespace shapevm {
namespace {

struct Case {
  const char* call;
  const char* operands;  // Separated by "|". One that is blank is left out.
  const char* expected;  // The results likewise, or a part of the error.
};

std::vector<absl::string_view> Parts(absl::string_view text) {
  std::vector<absl::string_view> parts = absl::StrSplit(text, '|');
  for (absl::string_view& part : parts) part = absl::StripAsciiWhitespace(part);
  return parts;
}

// Small constants are computed on the host, and arguments in a Region.
enum class Mode { kConstants, kArguments };

absl::StatusOr<std::vector<Tensor>> Compute(const Case& test, Mode mode, int result_count) {
  Harness harness;
  std::vector<Object> operands;
  for (const absl::string_view text : Parts(test.operands)) {
    Object& operand = operands.emplace_back();
    if (text.empty()) continue;
    operand = mode == Mode::kConstants ? harness.Constant(text) : harness.Argument(text);
  }
  ASSIGN_OR_RETURN(const auto results, harness.Try(test.call, operands, result_count));
  std::vector<Value> values;
  values.reserve(results.size());
  for (const Object& result : results) values.push_back(std::get<Value>(result));
  return harness.Return(values);
}

// Floats agree to the five digits that cases give.
bool Agrees(const Tensor& actual, const Tensor& expected) {
  if (actual.dtype != expected.dtype || actual.shape() != expected.shape()) return false;
  if (!IsFloat(actual.dtype)) return FormatTensor(actual) == FormatTensor(expected);
  for (int64_t position = 0; position < actual.count(); ++position) {
    const double a = test::ReadElement<double>(actual, position);
    const double b = test::ReadElement<double>(expected, position);
    const bool close = std::isfinite(b) && std::abs(a - b) <= 1e-6 + 6e-5 * std::abs(b);
    if (!close && a != b && !(std::isnan(a) && std::isnan(b))) return false;
  }
  return true;
}

void ExpectResults(absl::Span<const Case> cases) {
  for (const Case& test : cases) {
    SCOPED_TRACE(absl::StrCat(test.call, " on ", test.operands));
    const std::vector<absl::string_view> expected = Parts(test.expected);
    for (const Mode mode : {Mode::kConstants, Mode::kArguments}) {
      const auto results = Compute(test, mode, expected.size());
      EXPECT_TRUE(results.ok()) << results.status();
      for (size_t i = 0; results.ok() && i < expected.size(); ++i) {
        EXPECT_TRUE(Agrees((*results)[i], ParseTensor(expected[i])))
            << "expected " << expected[i] << ", got " << FormatTensor((*results)[i]);
      }
    }
  }
}

void ExpectErrors(absl::Span<const Case> cases) {
  for (const Case& test : cases) {
    for (const Mode mode : {Mode::kConstants, Mode::kArguments}) {
      EXPECT_THAT(std::string(Compute(test, mode, 1).status().message()),
                  ::testing::HasSubstr(test.expected))
          << test.call << " on " << test.operands;
    }
  }
}

// clang-format off

TEST(RulesTest, Elementwise) {
  ExpectResults({
      {"add", "i32[2,1] 10 20 | i32[3]", "i32[2,3] 10 11 12 20 21 22"},
      {"div", "i64[3] 8 -7 1 | i64[3] -3 2 0", "i64[3] -2 -3 0"},
      {"rem", "i32[3] -7 7 6 | i32[3] 3 -3 -3", "i32[3] -1 1 0"},
      {"mod", "i32[3] -7 7 6 | i32[3] 3 -3 -3", "i32[3] 2 -2 0"},
      {"mod", "f32[3] -1.5 -1 1 | f32[3] 1 inf inf", "f32[3] 0.5 inf 1"},
      {"pow", "f32[2] -2 3 | i64[] 3", "f32[2] -8 27"},
      {"pow", "f32[3] 4 -inf -1 | f32[] 0.5", "f32[3] 2 inf nan"},
      {"pow", "i32[2] 4 10 | f32[2] 0.5 2", "i32[2] 2 100"},
      {"pow", "f32[] 3 | f32[1,1] 2", "f32[1,1] 9"},
      {"sign", "f32[4] -3 0 2 nan", "f32[4] -1 0 1 nan"},
      {"sign", "u8[2] 0 200", "u8[2] 0 1"},
      {"round", "f32[3] 0.5 1.5 -2.5", "f32[3] 0 2 -2"},
      {"floor", "i8[1] -3", "i8[1] -3"},
      {"rsqrt", "f16[2] 4 0.25", "f16[2] 0.5 2"},
      {"isnan", "f32[2] nan inf", "bool[2] 1 0"},
      {"isinf", "f32[3] -inf nan inf", "bool[3] 1 0 1"},
      {"isinf positive=0", "f32[2] -inf inf", "bool[2] 1 0"},
      {"greater_equal", "f32[3] 1 2 nan | f32[] 2", "bool[3] 0 1 0"},
      {"not_equal", "f32[2] 1 nan | f32[2] 1 nan", "bool[2] 0 1"},
      {"max", "f32[2] 1 nan | f32[] 2 | f32[1] 0", "f32[2] 2 nan"},
      {"average", "f16[] 60000 | f16[] 60000", "f16[] 60000"},
      {"clamp", "i32[3] | | i32[] 1", "i32[3] 0 1 1"},
      {"clamp", "i32[3] | i32[] 2 | i32[] 1", "i32[3] 1 1 1"},
      {"where", "bool[2,1] 1 0 | i8[2] 1 2 | i8[] 9", "i8[2,2] 1 2 9 9"},
      {"cast_like", "f32[2] 2.7 -300 | i8[0]", "i8[2] 2 -128"},
      {"bitcast to=i32", "f32[] 1", "i32[] 1065353216"},
      {"require message=no", "bool[2] 1 1", "bool[2] 1 1"},
      {"expect type=i8", "i8[2] 3 4 | i64[1] 2", "i8[2] 3 4"},
  });
}

TEST(RulesTest, Activations) {
  ExpectResults({
      {"sigmoid", "f32[4] -2 -0.5 0 3", "f32[4] 0.1192 0.37754 0.5 0.95257"},
      {"relu", "f32[4] -2 -0.5 0 3", "f32[4] 0 0 0 3"},
      {"leaky_relu", "f32[4] -2 -0.5 0 3", "f32[4] -0.02 -0.005 0 3"},
      {"elu alpha=2", "f32[4] -2 -0.5 0 3", "f32[4] -1.7293 -0.78694 0 3"},
      {"selu", "f32[4] -2 -0.5 0 3", "f32[4] -1.5202 -0.69176 0 3.1521"},
      {"celu alpha=2", "f32[4] -2 -0.5 0 3", "f32[4] -1.2642 -0.4424 0 3"},
      {"gelu", "f32[4] -2 -0.5 0 3", "f32[4] -0.0455 -0.15427 0 2.9959"},
      {"gelu approximate=tanh", "f32[4] -2 -0.5 0 3", "f32[4] -0.045402 -0.15429 0 2.9964"},
      {"swish", "f32[4] -2 -0.5 0 3", "f32[4] -0.23841 -0.18877 0 2.8577"},
      {"hard_swish", "f32[4] -2 -0.5 0 3", "f32[4] -0.33333 -0.20833 0 3"},
      {"hard_sigmoid alpha=0.16666667", "f32[4] -2 -0.5 0 3", "f32[4] 0.16667 0.41667 0.5 1"},
      {"softsign", "f32[4] -2 -0.5 0 3", "f32[4] -0.66667 -0.33333 0 0.75"},
      {"mish", "f32[4] -2 -0.5 0 3", "f32[4] -0.2525 -0.22074 0 2.9865"},
      {"thresholded_relu", "f32[4] -2 -0.5 0 3", "f32[4] 0 0 0 3"},
      {"shrink threshold=1 bias=1", "f32[4] -2 -0.5 0 3", "f32[4] -1 0 0 2"},
      {"softplus", "f32[3] -1000 0 1000", "f32[3] 0 0.69315 1000"},
      {"prelu", "i32[2,2] -1 -1 1 -2 | i32[2] 2 3", "i32[2,2] -2 -3 1 -6"},
  });
}

TEST(RulesTest, ShapesAndNewTensors) {
  ExpectResults({
      {"shape start=-2 end=9", "f32[2,0,4]", "i64[2] 0 4"},
      {"size", "f32[2,3]", "i64[] 6"},
      {"range", "i32[] 10 | i32[] 3 | i32[] -3", "i32[3] 10 7 4"},
      {"range", "f32[] 0 | f32[] 0.3 | f32[] 0.1", "f32[3] 0 0.1 0.2"},
      {"range", "i64[] 3 | i64[] 1", "i64[0]"},
      {"range",
       "i64[] -9223372036854775807 | i64[] 9223372036854775807 | i64[] 9223372036854775807",
       "i64[2] -9223372036854775807 0"},
      {"full", "i64[2] 1 2 | f16[1] 7", "f16[1,2] 7 7"},
      {"eye diagonal=1 type=i8", "i64[2] 2 3", "i8[2,3] 0 1 0 0 0 1"},
      {"trilu", "i32[2,3] | i64[] 1", "i32[2,3] 0 1 2 0 0 5"},
      {"trilu upper=0", "i32[2,3]", "i32[2,3] 0 0 0 3 4 0"},
      {"one_hot axis=0", "i32[3] 0 -1 2 | f32[] 2 | i8[2] 5 6", "i8[2,3] 6 5 5 5 6 5"},
  });
}

TEST(RulesTest, Movement) {
  ExpectResults({
      {"reshape", "i8[2,3,2] | i32[2] 0 -1", "i8[2,6]"},
      {"reshape literal_zero=1", "i8[2,0] | i64[2] 0 5", "i8[0,5]"},
      {"flatten axis=-1", "i8[2,3,2]", "i8[6,2]"},
      {"transpose", "i8[2,1,2] | i64[3] -1 0 1", "i8[2,2,1] 0 2 1 3"},
      {"squeeze", "i8[1,3,1]", "i8[3]"},
      {"unsqueeze", "i8[3] | i64[2] -1 0", "i8[1,3,1]"},
      {"expand", "i8[2,1] | i64[1] 2", "i8[2,2] 0 0 1 1"},
      {"slice", "i8[10] | i64[1] 9 | i64[1] 0 | i64[1] 0 | i64[1] -3", "i8[3] 9 6 3"},
      {"slice", "i8[3] | i64[1] 99 | i64[1] -9223372036854775808 | | i64[1] -1", "i8[3] 2 1 0"},
      {"slice", "i8[2,3] | i64[1] -2 | i64[1] 99 | i64[1] -1", "i8[2,2] 1 2 4 5"},
      {"flip", "i8[2,2] | i64[] 1", "i8[2,2] 1 0 3 2"},
      {"concat axis=-1", "i8[2,1] 8 9 | i8[2,0] | i8[2,2]", "i8[2,3] 8 0 1 9 2 3"},
      {"split", "i8[5]", "i8[2] 0 1 | i8[2] 2 3 | i8[1] 4"},
      {"split", "i8[3] | i64[2] 0 3", "i8[0] | i8[3]"},
      {"tile", "i8[2,2] | i64[2] 2 2", "i8[4,4] 0 1 0 1 2 3 2 3 0 1 0 1 2 3 2 3"},
      {"pad", "i8[2,3] | i64[2] 1 -1 | i8[] 9 | i64[1] -1", "i8[2,3] 9 0 1 9 3 4"},
      {"pad mode=edge", "i8[3] | i64[2] 2 1", "i8[6] 0 0 0 1 2 2"},
      {"pad mode=reflect", "i8[3] | i64[2] 3 2", "i8[8] 1 2 1 0 1 2 1 0"},
      {"pad mode=wrap", "i8[3] | i64[2] 4 1", "i8[8] 2 0 1 2 0 1 2 0"},
      {"pad mode=edge", "i8[3] | i64[2] -1 1", "i8[3] 1 2 2"},
      {"pad mode=edge", "i8[3] | i64[2] 1 -1", "i8[3] 0 0 1"},
      {"crop_or_pad", "i8[1,5] | i64[2] 2 2", "i8[2,2] 1 2 0 0"},
      {"depth_to_space block=2", "i8[1,8,1,1]", "i8[1,2,2,2] 0 2 4 6 1 3 5 7"},
      {"depth_to_space block=2 order=channels_first", "i8[1,4,1,2]", "i8[1,1,2,4] 0 2 1 3 4 6 5 7"},
      {"space_to_depth block=2", "i8[1,2,2,2] 0 2 4 6 1 3 5 7", "i8[1,8,1,1]"},
  });
}

TEST(RulesTest, Indexing) {
  ExpectResults({
      {"gather axis=1", "i8[2,3] | i32[] -1", "i8[2] 2 5"},
      {"gather", "i8[3,2] | i64[1,3] 2 0 1", "i8[1,3,2] 4 5 0 1 2 3"},
      {"gather_elements axis=1", "i8[2,3] | i64[2,1] 2 -3", "i8[2,1] 2 3"},
      {"gather_nd", "i8[2,2,2] | i64[2,2] 0 1 1 0", "i8[2,2] 2 3 4 5"},
      {"gather_nd batch_axes=1", "i8[2,2,2] | i32[2,1] 1 0", "i8[2,2] 2 3 4 5"},
      {"index axes=[1]", "i8[2,3] | i32[2] -1 0", "i8[2,2] 2 0 5 3"},
      {"index axes=[1,2]", "i8[2,2,2] | i64[2,1] 1 0 | i64[1] 1", "i8[2,2,1] 3 1 7 5"},
      {"index axes=[0,2]", "i8[2,3,2] | i64[2] 1 0 | i64[] 1", "i8[2,3] 7 9 11 1 3 5"},
      {"index_put axes=[1]", "i8[2,3] | i8[2,1] 8 9 | i64[2] 0 2", "i8[2,3] 8 1 8 9 4 9"},
      {"index_put axes=[0] combine=sum", "i8[3] | i8[] 5 | i64[3] 1 1 -1", "i8[3] 0 11 7"},
      {"scatter_elements combine=sum", "i8[3] | i64[3] 1 1 -1 | i8[3] 5 6 7", "i8[3] 0 12 9"},
      {"scatter_elements combine=sum", "bool[2] 0 1 | i64[2] | bool[2] 1 1", "bool[2] 1 1"},
      {"scatter_elements combine=mean", "i8[2] 127 -1 | i64[2] | i8[2] 125 -2", "i8[2] 126 -2"},
      {"scatter_nd", "i8[2,2] | i64[1,1] 1 | i8[1,2] 8 9", "i8[2,2] 0 1 8 9"},
      {"tensor_scatter", "i8[2,2,1] | i8[2,1,1] 8 9 | i64[2] 1 0", "i8[2,2,1] 0 8 9 3"},
      {"tensor_scatter mode=circular", "i8[1,3,1] | i8[1,2,1] 8 9 | i64[1] 5", "i8[1,3,1] 9 1 8"},
      {"reverse_sequences", "i8[3,2] | i64[2] 3 2", "i8[3,2] 4 3 2 1 0 5"},
      {"nonzero", "f32[2,3] 0 1 0 nan 0 2", "i64[2,3] 0 1 1 1 0 2"},
      {"nonzero", "i8[2] 0 0", "i64[1,0]"},
  });
}

TEST(RulesTest, ReductionsScansAndSorting) {
  ExpectResults({
      {"reduce_sum", "i32[2,3]", "i32[] 15"},
      {"reduce_prod keep_dims=1", "i32[2,3] | i64[] -1", "i32[2,1] 0 60"},
      {"reduce_mean", "i8[2] 127 125", "i8[] 126"},
      {"reduce_mean", "f16[2] 60000 60000", "f16[] 60000"},
      {"reduce_l1 if_no_axes=none", "f32[2] -1 2 | i64[0]", "f32[2] 1 2"},
      {"reduce_l2", "i32[2] 3 4", "i32[] 5"},
      {"reduce_sum_square", "f32[2] 3 4", "f32[] 25"},
      {"reduce_log_sum", "f32[2] 3 4", "f32[] 1.9459"},
      {"reduce_log_sum_exp", "f32[2,2] 1000 1000 -inf -inf | i64[] 1", "f32[2] 1000.69 -inf"},
      {"argmax", "f32[3] 2 nan 7", "i64[] 1"},
      {"argmin last=1 axis=1 keep_dims=1", "i8[1,4] 1 0 0 2", "i64[1,1] 2"},
      {"cumsum exclusive=1 reverse=1", "f32[1,4] 1 2 3 4 | i64[] 1", "f32[1,4] 9 7 4 0"},
      {"cumprod", "i32[3] 2 3 4 | i32[] -1", "i32[3] 2 6 24"},
      {"topk", "f32[5] 1 2 5 4 5 | i64[1] 3", "f32[3] 5 5 4 | i64[3] 2 4 3"},
      {"topk axis=0 largest=0", "i8[2,2] 1 2 0 3 | i64[] 1", "i8[1,2] 0 2 | i64[1,2] 1 0"},
      {"sort", "f32[3] nan 2 1", "f32[3] 1 2 nan | i64[3] 2 1 0"},
  });
}

TEST(RulesTest, Normalization) {
  ExpectResults({
      {"softmax", "f32[2,3] -3 0 1 0 0 3",
       "f32[2,3] 0.013213 0.26539 0.7214 0.045279 0.045279 0.90944"},
      {"log_softmax axis=0", "f32[2,3] -3 0 1 0 0 3",
       "f32[2,3] -3.0486 -0.69315 -2.1269 -0.048587 -0.69315 -0.12693"},
      {"layer_norm", "f32[2,3] -3 0 1 0 0 3 | f32[3] -3 2 -3 | f32[3] 0 1 3",
       "f32[2,3] 4.1184 1.7845 0.058263 2.1213 -0.41421 -1.2426 | f32[2,1] -0.66667 1 | "
       "f32[2,1] 0.58835 0.7071"},
      {"rms_norm", "f32[2,3] -3 0 1 0 0 3 | f32[3] -3 2 -3",
       "f32[2,3] 4.9295 0 -1.6432 -0 0 -5.1961"},
      {"group_norm groups=2", "f32[1,4,2] 2 2 -1 2 3 0 1 -2 | f32[4] 0 -1 1 3 | f32[4] -1 2 2 -1",
       "f32[1,4,2] -1 -1 3.732 1.4227 3.3867 1.7227 -0.16795 -5.1602"},
      {"group_norm groups=2", "f32[1,4,2] 2 2 -1 2 3 0 1 -2 | f32[2] 0 -1",
       "f32[1,4,2] 0 0 0 0 -1.3867 0.27735 -0.27735 1.3867"},
      {"lrn size=3 alpha=1", "f32[1,4,2] 2 2 -1 2 3 0 1 -2",
       "f32[1,4,2] 0.95841 0.75479 -0.27227 0.75479 0.94486 0 0.33295 -1.0594"},
      {"instance_norm", "f32[2,2,2] 0 2 -3 2 -1 3 -1 2 | f32[2] 1 -2 | f32[2] 1 1",
       "f32[2,2,2] 5.0068e-06 2 3 -1 1.2219e-06 2 3 -1"},
      {"batch_norm",
       "f32[2,2,2] 0 2 -3 2 -1 3 -1 2 | f32[2] 1 -2 | f32[2] 1 1 | f32[2] 0 -2 | f32[2] 1 4",
       "f32[2,2,2] 1 3 2 -3 5.0068e-06 4 1.1921e-06 -3"},
      {"batch_norm training=1",
       "f32[2,2,2] 0 2 -3 2 -1 3 -1 2 | f32[2] 1 -2 | f32[2] 1 1 | f32[2] 0 -2 | f32[2] 1 4",
       "f32[2,2,2] 0.36755 1.6325 3.8284 -0.88562 -0.26491 2.2649 1.9428 -0.88562 | f32[2] 0.1 "
       "-1.8 | f32[2] 1.15 4.05"},
      {"standardize", "f32[2,2,2] 0 2 -3 2 -1 3 -1 2 | i64[2] 0 2",
       "f32[2,2,2] -0.63246 0.63246 -1.4142 0.94281 -1.2649 1.2649 -0.4714 0.94281"},
      {"log_softmax", "f32[2,2] 3 3 nan 0", "f32[2,2] -0.69315 -0.69315 nan nan"},
      {"hardmax", "f32[3] 1 3 3", "f32[3] 0 1 0"},
      {"rms_norm", "f16[2] 10000 10000", "f16[2] 1 1"},
      {"layer_norm epsilon=0", "f32[2] 10000 10001", "f32[2] -1 1"},
      {"lp_normalize", "f32[2,2] 3e30 4e30 0 0", "f32[2,2] 0.6 0.8 0 0"},
      {"lp_normalize p=0.5", "f32[2] 1 9", "f32[2] 0.0625 0.5625"},
  });
}

TEST(RulesTest, Products) {
  ExpectResults({
      {"einsum equation=ij,jk", "f32[2,3] -2 1 0 -2 1 0 | f32[3,2] 3 -1 -2 2 -1 2",
       "f32[2,2] -8 4 -8 4"},
      {"einsum equation=bij,bkj->kbi",
       "f32[2,2,2] -1 -3 1 -1 -2 0 0 1 | f32[2,2,2] -3 1 -1 -1 -1 -3 -3 -2",
       "f32[2,2,2] 0 -4 2 -3 4 0 6 -2"},
      {"einsum equation=...ii->...i", "f32[2,2,2] -2 -3 2 -1 0 -2 2 3", "f32[2,2] -2 -1 0 3"},
      {"einsum equation=ii", "f32[3,3] 2 3 -2 3 -2 -2 2 1 3", "f32[] 3"},
      {"einsum equation=i,j", "f32[2] 2 0 | f32[3] 0 -2 2", "f32[2,3] 0 -4 4 0 0 0"},
      {"einsum equation=ij,j,ik->k", "f32[2,3] 2 -3 1 -3 3 0 | f32[3] 0 -1 3 | f32[2,2] -2 2 -2 2",
       "f32[2] -6 6"},
      {"einsum equation=...i,...i->...", "f32[2,1,2] 0 0 1 1 | f32[3,2] -1 -1 3 3 2 -2",
       "f32[2,3] 0 0 0 -2 6 0"},
      {"einsum equation=ba", "f32[2,3] 2 -2 -2 -1 3 1", "f32[3,2] 2 -1 -2 3 -2 1"},
      {"einsum equation=ij,jk->", "f32[2,1] 1 0 | f32[3,2] 1 2 1 -3 1 2", "f32[] 4"},
      {"matmul", "f32[3] | f32[3]", "f32[] 5"},
      {"matmul", "f32[2] 0 1 | f32[2,2,3]", "f32[2,3] 3 4 5 9 10 11"},
      {"matmul", "f32[2,1,1,2] | f32[3,2,1]", "f32[2,3,1,1] 1 3 5 3 13 23"},
      {"matmul", "f32[2,2,3] | f32[3]", "f32[2,2] 5 14 23 32"},
      {"gemm transpose_a=1 transpose_b=1 alpha=2 beta=0.5", "f32[3,2] | f32[2,3] | f32[2] 0 -1",
       "f32[2,2] 20 55.5 26 79.5"},
  });
}

TEST(RulesTest, Convolution) {
  ExpectResults({
      {"conv strides=[2,2] pads=[1,1,1,1]",
       "f32[1,2,3,3] | f32[2,2,2,2] 0 2 0 2 -3 -1 3 2 -1 1 2 0 3 -1 -1 0 | f32[2] -3 -2",
       "f32[1,2,2,2] 15 53 33 52 -2 -10 -11 22"},
      {"conv groups=2 dilations=[2]", "f32[1,4,4] | f32[2,2,2] 1 0 -3 -1 0 -1 0 1",
       "f32[1,2,2] -18 -21 4 4"},
      {"conv groups=2 padding=same_upper", "f32[1,2,3] | f32[4,1,2] 0 0 2 1 0 2 3 1",
       "f32[1,4,3] 0 0 0 1 4 4 8 10 0 13 17 15"},
      {"conv groups=2 padding=same_lower", "f32[1,2,3] | f32[4,1,2] 0 0 2 1 0 2 3 1",
       "f32[1,4,3] 0 0 0 0 1 4 6 8 10 3 13 17"},
      {"conv", "f32[1,2,2,2,2] | f32[1,2,2,1,2] 1 -3 0 -1 -2 0 0 -2", "f32[1,1,1,2,1] -50 -64"},
      {"conv_transpose strides=[2,2] pads=[1,0,1,0] output_padding=[1,0]",
       "f32[1,2,2,2] | f32[2,1,3,2] 0 1 2 -1 -2 0 3 1 0 1 -3 -1 | f32[1] -2",
       "f32[1,1,4,4] -2 2 0 2 4 2 2 3 2 2 4 2 -24 -8 -29 -9"},
      {"conv_transpose groups=2 strides=[3] dilations=[2]",
       "f32[1,2,2] | f32[2,2,2] 0 -1 -2 3 3 -2 3 2",
       "f32[1,4,6] 0 0 0 0 0 -1 0 0 0 -2 0 3 6 0 -4 9 0 -6 6 0 4 9 0 6"},
      {"conv_transpose dilations=[2]", "f32[1,2,2] | f32[2,2,2] 0 -1 -2 3 3 -2 3 2",
       "f32[1,2,4] 6 9 -4 -7 6 7 4 9"},
      {"conv_transpose strides=[2] output_sizes=[5]", "f32[1,2,2] | f32[2,2,2] 0 -1 -2 3 3 -2 3 2",
       "f32[1,2,5] 6 -4 9 -7 0 6 4 7 9 0"},
      {"col2im strides=[1,2] pads=[0,1,0,1]", "f32[1,4,4] | i64[2] 3 3 | i64[2] 2 2",
       "f32[1,1,3,3] 4 1 5 18 12 20 14 11 15"},
  });
}

TEST(RulesTest, Pooling) {
  ExpectResults({
      {"avg_pool window=[3,3] strides=[2,2] pads=[1,1,1,1] ceil_mode=1 count_padding=0",
       "f32[1,1,4,4]", "f32[1,1,3,3] 2.5 4 5 8.5 10 11 12.5 14 15"},
      {"avg_pool window=[3,3] strides=[2,2] pads=[1,1,1,1] ceil_mode=1 count_padding=1",
       "f32[1,1,4,4]", "f32[1,1,3,3] 1.1111 2.6667 1.6667 5.6667 10 5.5 4.1667 7 3.75"},
      {"lp_pool window=[2,2] strides=[2,2]", "f32[1,1,4,4]",
       "f32[1,1,2,2] 6.4807 9.8995 21.401 25.338"},
      {"global_avg_pool", "f32[1,1,4,4]", "f32[1,1,1,1] 7.5"},
      {"global_max_pool", "f32[1,1,4,4]", "f32[1,1,1,1] 15"},
      {"global_lp_pool p=3", "f32[1,1,4,4]", "f32[1,1,1,1] 24.329"},
      {"adaptive_avg_pool", "f32[1,8] | i64[1] 3", "f32[1,3] 1 3.5 6"},
      {"adaptive_avg_pool", "f32[1,8] | i64[1] 5", "f32[1,5] 0.5 2 3.5 5 6.5"},
      {"adaptive_avg_pool", "f32[1,7] | i64[1] 3", "f32[1,3] 1 3 5"},
      {"adaptive_avg_pool", "f32[1,8] | i64[1] 4", "f32[1,4] 0.5 2.5 4.5 6.5"},
      {"adaptive_avg_pool", "f32[1,2] 0 1 | i64[1] 5", "f32[1,5] 0 0 0.5 1 1"},
      {"adaptive_avg_pool", "f32[1,5,3,4] | i64[3] 3 2 2",
       "f32[1,3,2,2] 8.5 10.5 12.5 14.5 26.5 28.5 30.5 32.5 44.5 46.5 48.5 50.5"},
      {"adaptive_max_pool", "f32[1,5,3] 3 3 3 3 2 -2 -2 3 1 1 3 2 -2 -1 0 | i64[2] 3 2",
       "f32[1,3,2] 3 3 3 3 3 3 | i64[1,3,2] 0 1 3 7 10 10"},
      {"avg_pool window=[2] dilations=[2] pads=[1,1]", "f32[1,1,4]", "f32[1,1,4] 1 1 2 2"},
      {"max_pool window=[2] pads=[1,1]", "u8[1,1,2] 0 0", "u8[1,1,3] 0 0 0 | i64[1,1,3] 0 0 1"},
      {"max_pool window=[2]", "f32[1,1,3] 1 nan 2", "f32[1,1,2] nan nan | i64[1,1,2] 1 1"},
      {"max_pool window=[1,3] index_order=column_major", "i8[1,2,2,3]",
       "i8[1,2,2,1] 2 5 8 11 | i64[1,2,2,1] 4 5 10 11"},
      {"max_unpool window=[2] strides=[2]", "f32[1,1,2] 5 6 | i64[1,1,2] 1 2",
       "f32[1,1,4] 0 5 6 0"},
  });
}

TEST(RulesTest, Resizing) {
  ExpectResults({
      {"resize mode=linear", "f32[1,1,2,3] 1 -2 -3 0 1 -1 |  | i64[2] 3 4 |  | i64[2] 2 3",
       "f32[1,1,3,4] 1 -0.875 -2.375 -3 0.5 -0.125 -1.0625 -2 0 0.625 0.25 -1"},
      {"resize mode=linear coordinates=align_corners",
       "f32[1,1,2,3] 1 -2 -3 0 1 -1 |  | i64[2] 3 2 |  | i64[2] 2 3",
       "f32[1,1,3,2] 1 -3 0.5 -2 0 -1"},
      {"resize mode=cubic", "f32[1,1,2,3] 1 -2 -3 0 1 -1 |  | i64[2] 1 5 |  | i64[2] 2 3",
       "f32[1,1,1,5] 0.596 0.22 -0.5 -1.49 -2.144"},
      {"resize coordinates=asymmetric rounding=floor",
       "f32[1,1,2,3] 1 -2 -3 0 1 -1 |  | i64[2] 3 5 |  | i64[2] 2 3",
       "f32[1,1,3,5] 1 1 -2 -2 -3 1 1 -2 -2 -3 0 0 1 1 -1"},
      {"resize mode=linear antialias=1 exclude_outside=1", "f32[1,1,7,9] |  | i64[4] 1 1 2 3",
       "f32[1,1,2,3] 15.483 18.233 20.983 41.017 43.767 46.517"},
      {"resize mode=cubic antialias=1 exclude_outside=1 cubic_a=-0.5",
       "f32[1,1,7,9] |  | i64[4] 1 1 2 3", "f32[1,1,2,3] 13.733 16.667 19.6 42.4 45.333 48.267"},
      {"resize coordinates=asymmetric rounding=floor", "i8[10] | f32[1] 0.7",
       "i8[7] 0 1 2 4 5 7 8"},
      {"resize aspect=fit", "i8[2,4] | | i64[2] 2 2", "i8[1,2] 0 2"},
      {"resize mode=linear", "u8[2] 0 255 | f32[1] 2", "u8[4] 0 64 191 255"},
      {"resize mode=linear coordinates=crop fill=9", "f32[3] | | i64[1] 3 | f32[2] 0.25 1.25",
       "f32[3] 0.5 1.5 9"},
  });
}

TEST(RulesTest, Attention) {
  ExpectResults({
      {"attention",
       "f32[1,4,1,2] 1 3 0 -1 0 -2 2 -1 | f32[1,2,3,2] 3 1 -3 -3 2 0 1 0 -2 2 0 2 | "
       "f32[1,2,3,1] -2 -1 -3 -1 2 -2", "f32[1,4,1,1] -2.0558 -1.2535 -0.89429 -1.0458"},
      {"attention scale=0.25",
       "f32[1,1,2,2] 3 0 -3 2 | f32[1,1,3,2] 3 1 -1 -2 -2 1 | f32[1,1,3,2] 2 -2 1 -2 1 0 | "
       "f32[2,3] 1 0 -2 -2 -1 3", "f32[1,1,2,2] 1.9809 -1.9977 1.0002 -0.0041691"},
      {"attention causal=1",
       "f32[1,1,2,2] 3 0 -3 2 | f32[1,1,2,2] -1 -2 -2 1 | f32[1,1,2,2] 1 -2 1 0 |  | "
       "f32[1,1,1,2] 3 1 | f32[1,1,1,2] 2 -2",
       "f32[1,1,2,2] 1.9998 -2 1 -0.0034885 | f32[1,1,3,2] 3 1 -1 -2 -2 1 | f32[1,1,3,2] 2 -2 1 "
       "-2 1 0"},
      {"attention causal=1 left_window=1",
       "f32[1,1,2,2] 3 0 -3 2 | f32[1,1,3,2] 3 1 -1 -2 -2 1 | f32[1,1,3,2] 2 -2 1 -2 1 0 |  |  "
       "|  | i64[1] 3", "f32[1,1,2,2] 1.9998 -2 1 -0.0034391"},
      {"attention softcap=2 scale=1 scores=capped",
       "f32[1,1,2,2] 3 0 -3 2 | f32[1,1,3,2] 3 1 -1 -2 -2 1 | f32[1,1,3,2] 2 -2 1 -2 1 0",
       "f32[1,1,2,2] 1.9609 -1.9644 1.0172 -0.13465 | f32[1,1,3,2] 3 1 -1 -2 -2 1 | "
       "f32[1,1,3,2] 2 -2 1 -2 1 0 | f32[1,1,2,3] 1.9995 -1.8103 -1.9901 -1.9964 -0.92423 1.9987"},
      {"attention query_heads=2 key_heads=2",
       "f32[1,2,4] 1 -1 -3 -1 3 0 0 -1 | f32[1,2,4] 0 0 2 -1 3 2 -2 -2 | f32[1,2,4] -3 -1 1 -2 "
       "-1 2 -1 2", "f32[1,2,4] -1.6605 1.0093 -0.9998 1.9996 -1.0034 1.9948 -0.33952 0.67905"},
      {"attention", "f32[1,1,2,1] | f32[1,1,2,1] | f32[1,1,2,1] 5 6 | bool[2,1] 1 0",
       "f32[1,1,2,1] 5 0"},
      {"attention", "f16[1,1,1,1] 300 | f16[1,1,2,1] 300 299 | f16[1,1,2,1] 5 6", "f16[1,1,1,1] 5"},
      {"rotary_embedding", "f32[1,1,1,4] | f32[1,1,2] 0 1 | f32[1,1,2] 1 0",
       "f32[1,1,1,4] -2 1 0 3"},
      {"rotary_embedding heads=1 interleaved=1 rotary_size=2",
       "f32[1,1,3] 1 2 3 | f32[2,1] 1 0 | f32[2,1] 0 1 | i64[1,1] 1", "f32[1,1,3] -2 1 3"},
  });
}

TEST(RulesTest, EmptyTensors) {
  ExpectResults({
      {"equal", "f32[2,0] | f32[1,1]", "bool[2,0]"},
      {"matmul", "f32[2,0] | f32[0,1]", "f32[2,1] 0 0"},
      {"reduce_prod", "f32[0]", "f32[] 1"},
      {"reduce_max", "i8[0]", "i8[] -128"},
      {"reduce_max", "bool[0]", "bool[] 0"},
      {"reduce_min", "f16[0]", "f16[] inf"},
      {"reduce_log_sum_exp", "f32[0]", "f32[] -inf"},
      {"softmax", "f32[2,0]", "f32[2,0]"},
      {"pad", "i8[0] | i64[2] 1 1 | i8[] 7", "i8[2] 7 7"},
      {"topk", "f32[3] | i64[] 0", "f32[0] | i64[0]"},
      {"scatter_nd", "i8[3] | i64[0,1] | i8[0]", "i8[3]"},
      {"conv", "f32[0,2,3] | f32[4,2,2]", "f32[0,4,2]"},
      {"attention", "f32[1,1,1,2] | f32[1,1,0,2] | f32[1,1,0,2]", "f32[1,1,1,2] 0 0"},
  });
}

TEST(RulesTest, ErrorsNameTheCause) {
  ExpectErrors({
      {"add", "f32[2] | f32[3]", "add: the shapes [2] and [3] do not broadcast"},
      {"add", "f32[2] | i64[2]", "add: the types float32 and int64 differ"},
      {"add", "f32[2] | ", "add: b: expected a tensor, got nothing"},
      {"add", "bool[2] | bool[2]", "expected numbers, got bool"},
      {"sqrt", "i32[2]", "expected floats, got int32"},
      {"where", "f32[] | f32[] | f32[]", "condition: expected bool, got float32"},
      {"require message=no", "bool[2] 1 0", "require: no"},
      {"require message=sizes", "bool[] 0 | i64[2] 4 5", "require: sizes [4,5]"},
      {"gather from_end=0", "i8[3] | i64[2] 1 -1", "index -1 is out of range"},
      {"gather_elements from_end=0", "i8[3] | i64[1] -2", "index -2 is out of range"},
      {"expect type=i8", "i8[2] | i64[2] 2 1", "expected int8[2,1], got int8[2]"},
      {"expect type=f32", "f16[2] | i64[1] 2", "expected float32[2], got float16[2]"},
      {"index axes=[1,0]", "i8[2,2] | i64[] | i64[]", "axes: expected ascending axes"},
      {"softmax axis=2", "f32[2,2]", "axis 2 is out of range for rank 2"},
      {"reduce_sum", "f32[2,2] | i64[2] 1 -1", "axes: axis 1 is there twice"},
      {"argmax", "f32[0]", "an axis of size 0 has no smallest or largest element"},
      {"reshape", "f32[2,3] | i64[2] 4 -1", "cannot give shape [4,-1] to the 6 elements"},
      {"reshape", "f32[2,3] | f32[1] 6", "shape: expected integers, got float32"},
      {"expand", "f32[] | i64[2] 4294967296 4294967296", "cannot make a tensor of shape"},
      {"concat", "f32[2,2] | f32[2,3]", "cannot join the shapes [2,2] and [2,3] along axis 0"},
      {"split", "f32[3] | i64[1] 2", "sizes: [2] do not add up to 3"},
      {"range", "i64[] 0 | i64[] 5 | i64[] 0", "step: must not be 0"},
      {"topk", "f32[3] | i64[] 4", "k: expected 0 to 3, the size of axis 0, got 4"},
      {"gather", "f32[3] | i64[] -4", "out of range"},
      {"gather", "f32[0] | i64[] 0", "out of range"},
      {"matmul", "f32[2,3] | f32[4,2]", "the inner sizes 3 and 4 differ"},
      {"einsum equation=ij->k", "f32[2,3]", "equation \"ij->k\": each letter of the result"},
      {"conv", "f32[1,3,5] | f32[2,2,1]", "weights of shape [2,2,1] with groups=1 do not suit"},
      {"max_pool window=[4]", "f32[1,1,3]", "a window that spans 4 does not fit into axis 2"},
      {"resize", "f32[3]", "expected either scales or sizes"},
      {"list_append", "f32[] | f32[]", "list: expected a list, got a tensor"},
  });
}

// clang-format on

TEST(RulesTest, LogSoftmaxKeepsLogProbabilitiesJustBelowZero) {
  Harness harness;
  const Value y = harness.Call("log_softmax", {harness.Argument("f32[3] 0 -18 -18")});
  EXPECT_EQ(harness.Elements(y), "f32[3] -3.046e-08 -18 -18");
}

}  // namespace
}  // namespace shapevm
