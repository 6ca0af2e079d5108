// vmcache: inspects and tidies the kernel cache.
#include <cstdint>
#include <optional>
#include <string>

#include "absl/strings/numbers.h"
#include "base/status.h"
#include "cache/cache.h"
#include "tools/command_line.h"

namespace shapevm::tools {
namespace {

struct CacheFlags {
  std::string command;
  std::string directory;
  std::optional<int64_t> max_bytes;
  std::optional<int64_t> max_entries;
};

void AddCacheFlags(CommandLine& command_line, CacheFlags& flags) {
  command_line.Add("COMMAND", "WORD",
                   "stats: print the cache's folder, size and bounds\n"
                   "verify: check every entry; exit 1 on damage\n"
                   "prune: remove damaged entries, and any over the bounds\n"
                   "clear: remove every entry",
                   [&flags](const std::string& word) {
                     flags.command = word;
                     const bool is_known =
                         word == "stats" || word == "verify" || word == "prune" || word == "clear";
                     return is_known ? absl::OkStatus()
                                     : Invalid("expected stats, verify, prune or clear");
                   });
  command_line.Add("--cache-dir", "DIR", "Default: SHAPEVM_CACHE_DIR, or ~/.cache/shapevm",
                   StoreText(&flags.directory));
  command_line.Add("--max-bytes", "BYTES", "The bytes that prune keeps",
                   [&flags](const std::string& text) {
                     return StoreBytes(&flags.max_bytes.emplace(), /*minimum=*/0)(text);
                   });
  command_line.Add("--max-entries", "N", "The entries that prune keeps",
                   [&flags](const std::string& text) {
                     int64_t& count = flags.max_entries.emplace();
                     if (absl::SimpleAtoi(text, &count) && count >= 0) return absl::OkStatus();
                     return Invalid("expected a whole number from 0 up");
                   });
}

absl::Status Validate(const CacheFlags& flags) {
  if (flags.command == "prune" || (!flags.max_bytes && !flags.max_entries)) return absl::OkStatus();
  return Invalid("only prune takes --max-bytes and --max-entries");
}

absl::Status PrintStats(const cache::Cache& cache) {
  ASSIGN_OR_RETURN(const cache::Report report, cache.Stats());
  Print(absl::StrCat("folder: ", report.directory, "\nentries: ", report.usage.entries, " of ",
                     cache.bounds().entries, "\nbytes: ", report.usage.bytes, " of ",
                     cache.bounds().bytes, "\n"));
  return absl::OkStatus();
}

absl::Status Verify(const cache::Cache& cache) {
  ASSIGN_OR_RETURN(const cache::Report report, cache.Verify());
  for (const std::string& damage : report.damaged) Print(damage + "\n");
  Print(
      absl::StrCat("entries: ", report.usage.entries, "\ndamaged: ", report.damaged.size(), "\n"));
  if (report.damaged.empty()) return absl::OkStatus();
  return absl::DataLossError(
      "the cache has damaged entries; runs replace them, and `vmcache prune` removes them");
}

absl::Status Run(const CacheFlags& flags) {
  cache::Options options = {.directory = flags.directory, .max_bytes = flags.max_bytes};
  options.max_entries = flags.max_entries.value_or(options.max_entries);
  const cache::Cache cache(options, [](LogLevel /*level*/, const std::string& message) {
    Notify("warning: " + message);
  });
  if (flags.command == "stats") return PrintStats(cache);
  if (flags.command == "verify") return Verify(cache);
  ASSIGN_OR_RETURN(const cache::Usage removed,
                   flags.command == "prune" ? cache.Prune() : cache.Clear());
  Print(
      absl::StrCat("entries removed: ", removed.entries, "\nbytes removed: ", removed.bytes, "\n"));
  return absl::OkStatus();
}

}  // namespace
}  // namespace shapevm::tools

int main(int argc, char** argv) {
  namespace tools = shapevm::tools;
  tools::CacheFlags flags;
  tools::CommandLine command_line("vmcache", "Inspects and tidies ShapeVM's kernel cache.");
  tools::AddCacheFlags(command_line, flags);
  return command_line.Main(
      argc, argv, [&] { return tools::Validate(flags); }, [&] { return tools::Run(flags); });
}
