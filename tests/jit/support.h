// Matchers for statuses, and a fixture with a device.
#pragma once

#include <gmock/gmock.h>

#include <memory>
#include <string>

#include "jit/driver/context.h"

#define ASSERT_OK(expression) ASSERT_EQ((expression), absl::OkStatus())

namespace shapevm::jit {

inline const absl::Status& StatusOf(const absl::Status& status) { return status; }
template <typename T>
const absl::Status& StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

MATCHER_P2(FailsWith, code, text, "") {
  const absl::Status& status = StatusOf(arg);
  *result_listener << status;
  return status.code() == code && status.message().find(text) != absl::string_view::npos;
}

// Skips the test where there is no usable driver, real or emulated.
class DeviceTest : public testing::Test {
 protected:
  void SetUp() override {
    auto context = Context::Open(0);
    if (absl::IsUnavailable(context.status())) GTEST_SKIP() << context.status().message();
    ASSERT_OK(context.status());
    context_ = *context;
  }

  std::shared_ptr<const Context> context_;
};

}  // namespace shapevm::jit
