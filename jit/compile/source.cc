#include "jit/compile/source.h"

#include <filesystem>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "base/file.h"
#include "base/status.h"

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

cache::Fingerprint KernelSource::Fingerprint() const {
  absl::InlinedVector<absl::string_view, 8> fields = {entry, text};
  fields.push_back(headers == nullptr ? absl::string_view() : headers->digest());
  fields.insert(fields.end(), options.begin(), options.end());
  return cache::FingerprintOfFields(fields);
}

std::string KernelName(const KernelSource& source) {
  return absl::StrCat(source.entry, "-", source.Fingerprint().Hex().substr(0, 12));
}

absl::Status DumpSource(const KernelSource& source, const std::string& directory) {
  std::error_code ignored;  // The write reports it.
  std::filesystem::create_directories(directory, ignored);
  return Annotate(WriteFile(absl::StrCat(directory, "/", KernelName(source), ".cu"), {source.text}),
                  "kernel dump");
}

}  // namespace shapevm::jit
