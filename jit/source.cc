#include "jit/source.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "cache/digest.h"

namespace shapevm::jit {
namespace {

// The size keeps one field from running into the next.
void AppendField(std::string& key, absl::string_view field) {
  absl::StrAppend(&key, field.size(), ":", field, "\n");
}

}  // namespace

HeaderSet::HeaderSet(std::vector<Header> headers) : headers_(std::move(headers)) {
  std::string contents;
  for (const Header& header : headers_) {
    AppendField(contents, header.name);
    AppendField(contents, header.text);
  }
  digest_ = cache::Digest(contents);
}

std::string KernelSource::Key() const {
  std::string key;
  AppendField(key, entry);
  AppendField(key, headers == nullptr ? "" : headers->digest());
  for (const std::string& option : options) AppendField(key, option);
  AppendField(key, text);
  return key;
}

}  // namespace shapevm::jit
