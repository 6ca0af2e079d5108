#include "jit/foreign/binaries.h"

#include <cxxabi.h>

#include <chrono>
#include <cstdlib>
#include <memory>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "cache/environment.h"
#include "jit/foreign/stored_unit.h"

namespace shapevm::jit {
namespace {

// An expression for the kernel's address. A mangled name says which of several overloads it is.
std::string AddressOf(const std::string& entry) {
  const std::unique_ptr<char, void (*)(void*)> demangled(
      absl::StartsWith(entry, "_Z") ? abi::__cxa_demangle(entry.c_str(), nullptr, nullptr, nullptr)
                                    : nullptr,
      std::free);
  if (demangled == nullptr) return "&" + entry;

  const absl::string_view declaration = absl::StripPrefix(demangled.get(), "void ");
  size_t parameters = declaration.size();
  for (int depth = 0; parameters > 0;) {
    const char letter = declaration[--parameters];
    depth += static_cast<int>(letter == ')') - static_cast<int>(letter == '(');
    if (depth == 0) break;
  }
  return absl::StrCat("static_cast<void (*)", declaration.substr(parameters), ">(&",
                      declaration.substr(0, parameters), ")");
}

Unit ToUnit(const ForeignSource& source) {
  Unit unit = {{.entry = "source", .text = source.text, .options = source.options}};
  for (const std::string& entry : source.entries) unit.kernels.push_back(AddressOf(entry));
  return unit;
}

absl::Status AddHeaderFolders(const Compiler& compiler, std::vector<std::string>& options) {
  ASSIGN_OR_RETURN(const std::vector<std::string> folders, compiler.HeaderFolders());
  for (const std::string& folder : folders) options.push_back("-I" + folder);
  return absl::OkStatus();
}

absl::Status IncludesChanged() {
  return Invalid(
      "a file that the source includes has changed while its kernels were in use; "
      "create them again");
}

}  // namespace

ForeignBinaries::ForeignBinaries(const ForeignSource& source, const KernelTableOptions& options)
    : as_written_(ToUnit(source)),
      nvrtc_library_(options.nvrtc_library),
      dump_directory_(cache::OptionOrEnvironment(options.dump_directory, "SHAPEVM_DUMP_DIR")),
      log_(options.log),
      cache_(options.cache, options.log) {}

absl::StatusOr<const CompiledUnit*> ForeignBinaries::AsWritten(const Platform& platform) {
  return Find(platform, Tiling::kAsWritten, 0, as_written_);
}

absl::StatusOr<ForeignBinaries::Found> ForeignBinaries::Retiled(const Platform& platform,
                                                                size_t entry, Tiling tiling,
                                                                int64_t max_threads) {
  ASSIGN_OR_RETURN(const CompiledUnit* original, AsWritten(platform));
  const std::string& symbol = original->symbols[entry];
  RETURN_IF_ERROR(CheckRetilable(Ptx(original->ptx).HabitsOf(symbol), tiling));

  Found found;
  if (IsFolded(tiling)) {
    ASSIGN_OR_RETURN(KernelSignature signature, ReadSignature(original->ptx, symbol));
    signature.max_threads = max_threads;
    ASSIGN_OR_RETURN(found.unit,
                     Find(platform, tiling, entry, Folded(as_written_, tiling, entry, signature)));
    found.symbol = found.unit->symbols[0];
  } else {
    ASSIGN_OR_RETURN(found.unit, Find(platform, tiling, 0, Swapped(as_written_, tiling)));
    found.symbol = found.unit->symbols[entry];
  }
  RETURN_IF_ERROR(CheckRetiled(Ptx(found.unit->ptx).HabitsOf(found.symbol), tiling));
  return found;
}

KernelStats ForeignBinaries::stats() const {
  const std::lock_guard lock(stats_mutex_);
  return stats_;
}

absl::StatusOr<const CompiledUnit*> ForeignBinaries::Find(const Platform& platform, Tiling tiling,
                                                          size_t entry, Unit unit) {
  const std::lock_guard lock(units_mutex_);
  const std::tuple key(platform, tiling, entry);
  if (const auto known = units_.find(key); known != units_.end()) return &known->second;

  const Compiler compiler(platform.architecture, {nvrtc_library_, platform.driver_version});
  RETURN_IF_ERROR(AddHeaderFolders(compiler, unit.source.options));
  ASSIGN_OR_RETURN(const IncludesDigest includes, DigestIncludes(compiler));
  if (includes_.contains(platform) && includes_[platform] != includes.files)
    return IncludesChanged();

  const std::string name =
      absl::StrCat(KernelName(as_written_.source), " ", DescribeTiling(tiling));
  if (!dump_directory_.empty() && tiling == Tiling::kAsWritten) {
    const absl::Status dumped = DumpSource(as_written_.source, dump_directory_);
    if (!dumped.ok()) Log(LogLevel::kWarning, std::string(dumped.message()));
  }
  ASSIGN_OR_RETURN(CompiledUnit compiled, FindOrCompile(compiler, unit, includes, name));
  includes_[platform] = includes.files;
  return &units_.emplace(key, std::move(compiled)).first->second;
}

absl::StatusOr<CompiledUnit> ForeignBinaries::FindOrCompile(const Compiler& compiler,
                                                            const Unit& unit,
                                                            const IncludesDigest& includes,
                                                            const std::string& name) {
  ASSIGN_OR_RETURN(const std::string identity, compiler.Identity());
  const std::string key =
      absl::StrCat(identity, "\nincludes ", includes.files, "\n", unit.source.Key(),
                   absl::StrJoin(unit.kernels, std::string(1, '\0')));
  const bool is_cacheable = includes.unresolved.empty();
  const absl::StatusOr<std::string> stored =
      is_cacheable ? cache_.Get(key)
                   : absl::NotFoundError(absl::StrCat(
                         "it is never cached, since only the compiler can tell which file ",
                         includes.unresolved, " names"));
  absl::StatusOr<CompiledUnit> cached =
      stored.ok() ? UnpackUnit(*stored, unit.kernels.size()) : stored.status();
  if (cached.ok()) {
    Log(LogLevel::kInfo,
        absl::StrCat("cache hit for ", name, ": same source and headers, ", identity));
    const std::lock_guard lock(stats_mutex_);
    ++stats_.cache_hits;
    return cached;
  }

  const auto start = std::chrono::steady_clock::now();
  ASSIGN_OR_RETURN(CompiledUnit compiled, compiler.CompileUnit(unit));
  const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
  // NVRTC read the files after we did, and the key must be of what it read.
  ASSIGN_OR_RETURN(const IncludesDigest includes_now, DigestIncludes(compiler));
  if (includes_now.files != includes.files) return IncludesChanged();
  if (is_cacheable) cache_.Put(key, PackUnit(compiled));

  Log(LogLevel::kInfo,
      absl::StrFormat("compiled %s in %.0f ms: %s", name, time.count(), cached.status().message()));
  const std::lock_guard lock(stats_mutex_);
  ++stats_.compiled;
  stats_.compile_ms += time.count();
  return compiled;
}

absl::StatusOr<IncludesDigest> ForeignBinaries::DigestIncludes(const Compiler& compiler) const {
  std::vector<std::string> options = as_written_.source.options;
  RETURN_IF_ERROR(AddHeaderFolders(compiler, options));
  return DigestOfIncludes(as_written_.source.text, options);
}

void ForeignBinaries::Log(LogLevel level, const std::string& message) const {
  if (log_) log_(level, message);
}

}  // namespace shapevm::jit
