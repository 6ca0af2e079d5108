#include "cache/entry.h"

#include <cstdint>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "cache/digest.h"

namespace shapevm::cache {
namespace {

constexpr absl::string_view kMagic = "shapevm entry 1\n";
constexpr size_t kSizeDigits = 16;

}  // namespace

std::string EncodeEntry(const Entry& entry) {
  const std::string body =
      absl::StrCat(absl::Hex(entry.key.size(), absl::kZeroPad16), entry.key, entry.value);
  return absl::StrCat(kMagic, Digest(body), body);
}

absl::StatusOr<Entry> DecodeEntry(absl::string_view bytes) {
  if (bytes.size() < kMagic.size() + kDigestSize + kSizeDigits) {
    return absl::DataLossError("the entry is truncated");
  }
  if (!absl::ConsumePrefix(&bytes, kMagic)) {
    return absl::DataLossError("the entry has an unknown format");
  }
  const absl::string_view body = bytes.substr(kDigestSize);
  if (bytes.substr(0, kDigestSize) != Digest(body)) {
    return absl::DataLossError("the entry fails its checksum");
  }
  const absl::string_view contents = body.substr(kSizeDigits);
  uint64_t key_size = 0;
  if (!absl::SimpleHexAtoi(body.substr(0, kSizeDigits), &key_size) || key_size > contents.size()) {
    return absl::DataLossError("the entry's key runs past its end");
  }
  return Entry{contents.substr(0, key_size), contents.substr(key_size)};
}

}  // namespace shapevm::cache
