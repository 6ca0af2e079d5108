// Inspects and tidies the kernel cache.

#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <string>

#include "absl/strings/str_format.h"
#include "cache/cache.h"

namespace shapevm {
namespace {

constexpr int kFailed = 1;
constexpr int kWrongUsage = 2;

int Fail(absl::string_view message) {
  absl::FPrintF(stderr, "vmcache: %s\n", message);
  return kFailed;
}

int PrintStats(const cache::Cache& cache) {
  const absl::StatusOr<cache::Report> report = cache.Stats();
  if (!report.ok()) return Fail(report.status().message());
  absl::PrintF("folder: %s\nentries: %d of %d\nbytes: %d of %d\n", report->directory,
               report->usage.entries, cache.bounds().entries, report->usage.bytes,
               cache.bounds().bytes);
  return 0;
}

int Verify(const cache::Cache& cache) {
  const absl::StatusOr<cache::Report> report = cache.Verify();
  if (!report.ok()) return Fail(report.status().message());
  for (const std::string& damage : report->damaged) absl::PrintF("%s\n", damage);
  absl::PrintF("entries: %d\ndamaged: %d\n", report->usage.entries, report->damaged.size());
  if (report->damaged.empty()) return 0;
  return Fail("the cache has damaged entries; runs replace them, and `vmcache prune` removes them");
}

int PrintRemoved(const absl::StatusOr<cache::Usage>& removed) {
  if (!removed.ok()) return Fail(removed.status().message());
  absl::PrintF("entries removed: %d\nbytes removed: %d\n", removed->entries, removed->bytes);
  return 0;
}

int Main(int argc, char** argv) {
  cache::Options options;
  CLI::App app("Inspects and tidies ShapeVM's kernel cache.", "vmcache");
  app.require_subcommand(1);
  const CLI::App* stats = app.add_subcommand("stats", "Print the cache's folder, size and bounds");
  const CLI::App* verify = app.add_subcommand("verify", "Check every entry; exit 1 on damage");
  CLI::App* prune = app.add_subcommand("prune", "Remove damaged entries, and any over the bounds");
  app.add_subcommand("clear", "Remove every entry");

  const auto add_folder_option = [&](CLI::App* command) {
    command->add_option("--cache-dir", options.directory,
                        "The cache's folder (default: SHAPEVM_CACHE_DIR, or ~/.cache/shapevm)");
  };
  add_folder_option(&app);
  for (CLI::App* command : app.get_subcommands({})) add_folder_option(command);
  const CLI::Range count(int64_t{0}, INT64_MAX, "COUNT");
  prune->add_option("--max-bytes", options.max_bytes, "Bytes to keep")->check(count);
  prune->add_option("--max-entries", options.max_entries, "Entries to keep")->check(count);

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kWrongUsage;
  }

  const cache::Cache cache(options, [](LogLevel /*level*/, const std::string& message) {
    absl::FPrintF(stderr, "vmcache: warning: %s\n", message);
  });
  if (stats->parsed()) return PrintStats(cache);
  if (verify->parsed()) return Verify(cache);
  return PrintRemoved(prune->parsed() ? cache.Prune() : cache.Clear());
}

}  // namespace
}  // namespace shapevm

int main(int argc, char** argv) {
  std::signal(SIGPIPE, SIG_IGN);
  try {
    return shapevm::Main(argc, argv);
  } catch (const std::exception& error) {
    return shapevm::Fail(error.what());
  }
}
