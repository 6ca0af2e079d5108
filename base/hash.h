// A hash of a few words, for the tables on which planning spends its time.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

namespace shapevm {

// Several times quicker than absl::Hash on short vectors. It is no defense against chosen keys.
class WordHash {
 public:
  template <typename... Values>
  explicit WordHash(const Values&... values) {
    (Add(values), ...);
  }

  size_t value() const { return state_ ^ state_ >> 32; }

 private:
  template <typename Value>
  void Add(const Value& value) {
    if constexpr (requires { value.begin(); }) {
      for (const auto& each : value) Add(each);
    } else {
      state_ = (std::rotl(state_, 29) ^ static_cast<uint64_t>(value)) * 0x9e3779b97f4a7c15;
    }
  }

  uint64_t state_ = 1;
};

template <typename... Values>
size_t HashWords(const Values&... values) {
  return WordHash(values...).value();
}

}  // namespace shapevm
