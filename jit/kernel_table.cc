#include "jit/kernel_table.h"

#include <atomic>
#include <chrono>
#include <exception>
#include <filesystem>
#include <future>
#include <mutex>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_format.h"
#include "base/file.h"
#include "cache/digest.h"
#include "cache/environment.h"
#include "jit/compiler.h"
#include "jit/parallel.h"

namespace shapevm::jit {
namespace {

using KernelOrError = absl::StatusOr<std::shared_ptr<const Kernel>>;

// A kernel that one caller has undertaken to produce, and that others may wait for.
struct Job {
  const KernelSource* source;
  std::string digest;
  std::promise<KernelOrError> result;

  // Tells apart the kernels that share an entry name, in logs and dumps alike.
  std::string Name() const { return absl::StrCat(source->entry, "-", digest.substr(0, 12)); }
};

}  // namespace

class KernelTable::State {
 public:
  State(std::shared_ptr<const Context> context, KernelTableOptions options)
      : context_(std::move(context)),
        log_(std::move(options.log)),
        on_compile_(std::move(options.on_compile)),
        dump_directory_(cache::OptionOrEnvironment(options.dump_directory, "SHAPEVM_DUMP_DIR")),
        threads_(options.compile_threads > 0 ? options.compile_threads : CpuQuota()),
        compiler_(context_->target().architecture,
                  {std::move(options.nvrtc_library), context_->driver().version}),
        cache_(options.cache,
               [this](LogLevel level, const std::string& text) { Log(level, text); }),
        compile_slots_(threads_) {}

  absl::StatusOr<std::vector<std::shared_ptr<const Kernel>>> Resolve(
      absl::Span<const KernelSource> sources) {
    std::vector<Job> jobs;
    std::vector<std::shared_future<KernelOrError>> results;
    for (const KernelSource& source : sources) {
      std::string digest = cache::Digest(source.Key());
      const std::lock_guard lock(mutex_);
      auto known = kernels_.find(digest);
      if (known == kernels_.end()) {
        Job& job = jobs.emplace_back(Job{&source, digest});
        known = kernels_.emplace(std::move(digest), job.result.get_future()).first;
      }
      results.push_back(known->second);
    }

    // A caller finishes its own jobs before it waits for another's, so waits form no cycle.
    ParallelFor(jobs.size(), threads_, [&](size_t i) { Run(jobs[i]); });

    std::vector<std::shared_ptr<const Kernel>> kernels;
    for (const std::shared_future<KernelOrError>& result : results) {
      ASSIGN_OR_RETURN(kernels.emplace_back(), result.get());
    }
    return kernels;
  }

  KernelStats stats() const {
    const std::lock_guard lock(mutex_);
    return stats_;
  }

 private:
  void Run(Job& job) {
    KernelOrError kernel;
    try {
      kernel = Produce(job);
    } catch (const std::exception& error) {  // On a helper thread it would end the process.
      kernel = absl::InternalError(error.what());
    }
    if (!kernel.ok()) {
      const std::lock_guard lock(mutex_);
      kernels_.erase(job.digest);
    }
    job.result.set_value(std::move(kernel));
  }

  KernelOrError Produce(const Job& job) {
    Dump(job);
    ASSIGN_OR_RETURN(const std::string identity, compiler_.Identity());
    const std::string key = absl::StrCat(identity, "\n", job.source->Key());
    const absl::StatusOr<std::string> cached = cache_.Get(key);
    if (!cached.ok()) return Compile(job, key, cached.status().message());

    KernelOrError kernel = Kernel::Load(context_, *cached, job.source->entry);
    if (absl::IsDataLoss(kernel.status())) return Compile(job, key, "the driver refused its entry");
    if (kernel.ok()) {
      Log(LogLevel::kInfo, absl::StrCat("cache hit for ", job.Name(), ": same source, ", identity));
      const std::lock_guard lock(mutex_);
      ++stats_.cache_hits;
    }
    return kernel;
  }

  KernelOrError Compile(const Job& job, const std::string& key, absl::string_view reason) {
    const std::lock_guard slot(compile_slots_);
    const auto start = std::chrono::steady_clock::now();
    ASSIGN_OR_RETURN(const std::string cubin, compiler_.Compile(*job.source));
    const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
    {
      const std::lock_guard lock(mutex_);
      ++stats_.compiled;
      stats_.compile_ms += time.count();
    }
    Log(LogLevel::kInfo,
        absl::StrFormat("compiled %s in %.0f ms: %s", job.Name(), time.count(), reason));
    if (on_compile_) {
      const std::lock_guard lock(log_mutex_);
      on_compile_(job.Name(), time.count());
    }

    KernelOrError kernel = Kernel::Load(context_, cubin, job.source->entry);
    if (kernel.ok()) cache_.Put(key, cubin);
    return kernel;
  }

  void Dump(const Job& job) {
    if (dump_directory_.empty()) return;
    std::error_code ignored;  // The write reports it.
    std::filesystem::create_directories(dump_directory_, ignored);
    const absl::Status status =
        WriteFile(absl::StrCat(dump_directory_, "/", job.Name(), ".cu"), {job.source->text});
    if (!status.ok() && !dump_warned_.exchange(true)) {
      Log(LogLevel::kWarning, absl::StrCat("kernel dump: ", status.message()));
    }
  }

  void Log(LogLevel level, const std::string& message) {
    const std::lock_guard lock(log_mutex_);
    if (log_) log_(level, message);
  }

  const std::shared_ptr<const Context> context_;
  const LogSink log_;
  const decltype(KernelTableOptions::on_compile) on_compile_;
  std::mutex log_mutex_;
  const std::string dump_directory_;
  std::atomic<bool> dump_warned_ = false;
  const int threads_;
  const Compiler compiler_;
  cache::Cache cache_;
  Slots compile_slots_;  // Holds concurrent callers to one quota.

  mutable std::mutex mutex_;  // Guards what follows.
  absl::flat_hash_map<std::string, std::shared_future<KernelOrError>> kernels_;
  KernelStats stats_;
};

KernelTable::KernelTable(std::shared_ptr<const Context> context, KernelTableOptions options)
    : state_(std::make_unique<State>(std::move(context), std::move(options))) {}

KernelTable::~KernelTable() = default;

absl::StatusOr<std::vector<std::shared_ptr<const Kernel>>> KernelTable::Resolve(
    absl::Span<const KernelSource> sources) {
  return state_->Resolve(sources);
}

KernelStats KernelTable::stats() const { return state_->stats(); }

}  // namespace shapevm::jit
