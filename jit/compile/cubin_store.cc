#include "jit/compile/cubin_store.h"

#include "absl/strings/strip.h"
#include "base/status.h"

namespace shapevm::jit {
namespace {

// With a cubin's digest, this is the key of a batch. With a symbol after that, it is the value of a
// member, which no cubin looks like.
constexpr absl::string_view kBatchTag = "batch ";

std::string EntryKey(absl::string_view compiler, const KernelSource& source) {
  return absl::StrCat(compiler, "\n", source.Key());
}

}  // namespace

Cubin Cubin::Own(std::string bytes) {
  const cache::Fingerprint id = cache::FingerprintOf(bytes);
  return {id, SharedBytes::Own(std::move(bytes))};
}

absl::StatusOr<Binary> CubinStore::Get(absl::string_view compiler, const KernelSource& source) {
  ASSIGN_OR_RETURN(std::string value, cache_.Get(EntryKey(compiler, source)));
  absl::string_view member = value;
  if (!absl::ConsumePrefix(&member, kBatchTag)) {
    return Binary{Cubin::Own(std::move(value)), source.entry};
  }
  ASSIGN_OR_RETURN(Cubin batch, GetBatch(member.substr(0, cache::kDigestSize)));
  return Binary{std::move(batch), std::string(absl::ClippedSubstr(member, cache::kDigestSize))};
}

absl::StatusOr<Cubin> CubinStore::GetBatch(absl::string_view digest) {
  const std::lock_guard lock(mutex_);
  if (latest_batch_.id.Hex() != digest) {
    ASSIGN_OR_RETURN(std::string bytes, cache_.Get(absl::StrCat(kBatchTag, digest)));
    latest_batch_ = Cubin::Own(std::move(bytes));
  }
  return latest_batch_;
}

bool CubinStore::Has(absl::string_view compiler, const KernelSource& source) const {
  return cache_.Has(EntryKey(compiler, source));
}

void CubinStore::Put(absl::string_view compiler, const KernelSource& source, const Cubin& cubin) {
  cache_.Put(EntryKey(compiler, source), cubin.bytes.view);
}

void CubinStore::PutBatch(const Cubin& batch) {
  cache_.Put(absl::StrCat(kBatchTag, batch.id.Hex()), batch.bytes.view);
}

void CubinStore::PutMember(absl::string_view compiler, const KernelSource& source,
                           const Binary& binary) {
  cache_.Put(EntryKey(compiler, source),
             absl::StrCat(kBatchTag, binary.cubin.id.Hex(), binary.symbol));
}

}  // namespace shapevm::jit
