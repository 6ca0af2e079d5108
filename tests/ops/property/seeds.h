// Chooses the seeds of a property test.
//
//   SHAPEVM_TEST_SEED   the first seed; default 0
//   SHAPEVM_TEST_CASES  how many seeds, over all shards
//   SHAPEVM_TEST_SHARD  "1/4" takes the second of every four
#pragma once

#include <cstdint>
#include <cstdlib>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "gtest/gtest.h"

namespace shapevm::test {

// Fails the test if a variable makes no sense.
inline std::vector<uint64_t> Seeds(uint64_t default_count) {
  const auto setting = [](const char* name, const std::string& fallback) -> std::string {
    const char* text = std::getenv(name);
    return text == nullptr ? fallback : text;
  };
  const std::pair<std::string, std::string> fraction =
      absl::StrSplit(setting("SHAPEVM_TEST_SHARD", "0/1"), '/');
  uint64_t first = 0;
  uint64_t count = 0;
  uint64_t shard = 0;
  uint64_t shards = 0;
  if (!absl::SimpleAtoi(setting("SHAPEVM_TEST_SEED", "0"), &first) ||
      !absl::SimpleAtoi(setting("SHAPEVM_TEST_CASES", absl::StrCat(default_count)), &count) ||
      !absl::SimpleAtoi(fraction.first, &shard) || !absl::SimpleAtoi(fraction.second, &shards) ||
      shard >= shards) {
    ADD_FAILURE() << "SHAPEVM_TEST_SEED and SHAPEVM_TEST_CASES take a number, and "
                     "SHAPEVM_TEST_SHARD takes 0/N to N-1/N";
    return {};
  }
  std::vector<uint64_t> seeds;
  for (uint64_t i = shard; i < count; i += shards) seeds.push_back(first + i);
  return seeds;
}

// The settings that run one seed again.
inline std::string Rerun(uint64_t seed) {
  return absl::StrCat("SHAPEVM_TEST_SEED=", seed, " SHAPEVM_TEST_CASES=1");
}

}  // namespace shapevm::test
