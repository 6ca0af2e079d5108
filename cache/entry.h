// The format of an entry's file: a magic line, a checksum of the rest, the key's size, the key and
// the value.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace shapevm::cache {

struct Entry {
  absl::string_view key;
  absl::string_view value;
};

std::string EncodeEntry(const Entry& entry);

// The result points into `bytes`. Any damage is kDataLoss.
absl::StatusOr<Entry> DecodeEntry(absl::string_view bytes);

}  // namespace shapevm::cache
