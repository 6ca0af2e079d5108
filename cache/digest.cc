#include "cache/digest.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"

namespace shapevm::cache {

std::string Fingerprint::Hex() const {
  return absl::StrCat(absl::Hex(high, absl::kZeroPad16), absl::Hex(low, absl::kZeroPad16));
}

Fingerprint FingerprintOf(absl::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return {hash.high64, hash.low64};
}

Fingerprint FingerprintOfFields(absl::Span<const absl::string_view> fields) {
  absl::InlinedVector<Fingerprint, 8> parts;
  for (const absl::string_view field : fields) parts.push_back(FingerprintOf(field));
  return FingerprintOf(
      {reinterpret_cast<const char*>(parts.data()), parts.size() * sizeof(Fingerprint)});
}

}  // namespace shapevm::cache
