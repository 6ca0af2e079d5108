// Turns a caller's CUDA source into cubins, by way of the disk cache. It needs no driver.
#pragma once

#include <map>
#include <mutex>
#include <string>
#include <tuple>
#include <vector>

#include "absl/status/statusor.h"
#include "base/log.h"
#include "cache/cache.h"
#include "jit/compile/compiler.h"
#include "jit/compile/kernel_table.h"
#include "jit/foreign/includes.h"
#include "jit/foreign/retile.h"

namespace shapevm::jit {

struct ForeignSource {
  std::string text;
  std::vector<std::string> entries;  // As C++ spells them, or mangled.
  std::vector<std::string> options;  // NVRTC's, with the include folders and the macros.
};

// What a cubin is for.
struct Platform {
  int architecture = 0;
  int driver_version = 0;  // 0 if there is no driver.

  auto operator<=>(const Platform&) const = default;  // NOLINT(modernize-use-nullptr)
};

// Thread safe. What it returns lives as long as it does.
class ForeignBinaries {
 public:
  // Of the options, the cache, NVRTC, the dump folder and the log count.
  ForeignBinaries(const ForeignSource& source, const KernelTableOptions& options);

  // Has every entry, in order.
  absl::StatusOr<const CompiledUnit*> AsWritten(const Platform& platform);

  // One entry's kernel.
  struct Found {
    const CompiledUnit* unit;
    std::string symbol;
  };

  // Refuses with kOverLimit a form that would be wrong. `max_threads` is the kernel's as written.
  absl::StatusOr<Found> Retiled(const Platform& platform, size_t entry, Tiling tiling,
                                int64_t max_threads);

  KernelStats stats() const;

 private:
  // `entry` counts only in a folded form.
  absl::StatusOr<const CompiledUnit*> Find(const Platform& platform, Tiling tiling, size_t entry,
                                           Unit unit);
  absl::StatusOr<CompiledUnit> FindOrCompile(const Compiler& compiler, const Unit& unit,
                                             const IncludesDigest& includes,
                                             const std::string& name);
  // Of the source as written: what the other forms add to it is not on disk.
  absl::StatusOr<IncludesDigest> DigestIncludes(const Compiler& compiler) const;
  void Log(LogLevel level, const std::string& message) const;

  const Unit as_written_;
  const std::string nvrtc_library_;
  const std::string dump_directory_;
  const LogSink log_;
  cache::Cache cache_;

  std::mutex units_mutex_;  // Held through a compile. Guards the next two.
  std::map<std::tuple<Platform, Tiling, size_t>, CompiledUnit> units_;
  std::map<Platform, std::string> includes_;  // The files that its forms were all made from.

  mutable std::mutex stats_mutex_;
  KernelStats stats_;
};

}  // namespace shapevm::jit
