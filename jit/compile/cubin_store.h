// Keeps compiled kernels in the disk cache. A batch's cubin is stored once, and the entry of each
// of its kernels names that cubin and a symbol in it.
#pragma once

#include <mutex>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "base/file.h"
#include "cache/cache.h"
#include "jit/compile/source.h"

namespace shapevm::jit {

struct Cubin {
  cache::Fingerprint id;  // Of the bytes.
  SharedBytes bytes;

  static Cubin Own(std::string bytes);
};

// A compiled kernel.
struct Binary {
  Cubin cubin;
  std::string symbol;
};

// Thread safe. `compiler` is a Compiler's identity.
class CubinStore {
 public:
  CubinStore(const cache::Options& options, LogSink log) : cache_(options, std::move(log)) {}

  // An error is a miss, and its message says why.
  absl::StatusOr<Binary> Get(absl::string_view compiler, const KernelSource& source);

  // A hint, for which nothing is read.
  bool Has(absl::string_view compiler, const KernelSource& source) const;

  // For a kernel that was compiled alone.
  void Put(absl::string_view compiler, const KernelSource& source, const Cubin& cubin);

  // For a batch: first its cubin, and then each of its kernels.
  void PutBatch(const Cubin& batch);
  void PutMember(absl::string_view compiler, const KernelSource& source, const Binary& binary);

 private:
  absl::StatusOr<Cubin> GetBatch(absl::string_view digest);

  cache::Cache cache_;
  std::mutex mutex_;
  Cubin latest_batch_;  // Its kernels tend to be wanted in a row.
};

}  // namespace shapevm::jit
