// The hash that names entries and checks their contents.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace shapevm::cache {

inline constexpr size_t kDigestSize = 32;

// XXH3-128.
struct Fingerprint {
  uint64_t high = 0;
  uint64_t low = 0;

  std::string Hex() const;  // kDigestSize lower-case digits.

  auto operator<=>(const Fingerprint&) const = default;  // NOLINT(modernize-use-nullptr)

  template <typename H>
  friend H AbslHashValue(H state, const Fingerprint& fingerprint) {
    return H::combine(std::move(state), fingerprint.low);
  }
};

Fingerprint FingerprintOf(absl::string_view bytes);

// Of a list, in which no field runs into the next.
Fingerprint FingerprintOfFields(absl::Span<const absl::string_view> fields);

inline std::string Digest(absl::string_view bytes) { return FingerprintOf(bytes).Hex(); }

}  // namespace shapevm::cache
