#include "jit/compile/precompiler.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <tuple>

#include "base/math.h"
#include "base/parallel.h"
#include "base/status.h"
#include "cache/environment.h"
#include "jit/compile/compiler.h"

namespace shapevm::jit {
namespace {

using Members = absl::Span<const KernelSource* const>;

// A call of NVRTC costs as much as a few small kernels. Beyond 32 of them, each takes longer again.
constexpr int64_t kMaxBatchKernels = 32;
constexpr size_t kMaxBatchBytes = 128 << 10;

absl::string_view Preamble(const KernelSource& source) {
  return absl::string_view(source.text).substr(0, source.preamble_size);
}

// Where the entry's name ends in the text, or npos if the kernel cannot join a batch.
size_t EntryEnd(const KernelSource& source) {
  const size_t line = source.text.find(absl::StrCat("\n", source.entry, "("), source.preamble_size);
  const bool can_join = source.preamble_size > 0 && line != std::string::npos;
  return can_join ? line + 1 + source.entry.size() : std::string::npos;
}

std::string MemberSuffix(size_t position) { return absl::StrCat("_", position); }

KernelSource JoinSources(Members members) {
  const KernelSource& first = *members.front();
  KernelSource batch = {"batch", std::string(Preamble(first)), first.headers, first.options};
  for (size_t i = 0; i < members.size(); ++i) {
    const absl::string_view text = members[i]->text;
    const size_t split = EntryEnd(*members[i]);
    absl::StrAppend(&batch.text, "namespace member", i, " {\n",
                    text.substr(first.preamble_size, split - first.preamble_size), MemberSuffix(i),
                    text.substr(split), "}\n");
  }
  return batch;
}

// Batches are no larger than leaves every thread a share of each kind.
std::vector<std::vector<const KernelSource*>> FormBatches(Members sources, int threads) {
  using Kind = std::tuple<absl::string_view, const HeaderSet*, std::vector<std::string>>;
  std::map<Kind, std::vector<const KernelSource*>> kinds;
  std::vector<std::vector<const KernelSource*>> batches;
  for (const KernelSource* source : sources) {
    if (EntryEnd(*source) == std::string::npos) {
      batches.push_back({source});  // First, since these take longest.
    } else {
      kinds[{Preamble(*source), source->headers, source->options}].push_back(source);
    }
  }
  for (const auto& [kind, members] : kinds) {
    const int64_t limit = std::min(kMaxBatchKernels, CeilDiv(std::ssize(members), threads));
    size_t bytes = kMaxBatchBytes;
    for (const KernelSource* member : members) {
      if (bytes + member->text.size() > kMaxBatchBytes || std::ssize(batches.back()) == limit) {
        batches.emplace_back();
        bytes = 0;
      }
      batches.back().push_back(member);
      bytes += member->text.size();
    }
  }
  return batches;
}

class Precompiler {
 public:
  Precompiler(int architecture, const KernelTableOptions& options, const BinarySink& sink)
      : threads_(options.compile_threads > 0 ? options.compile_threads : CpuQuota()),
        dump_directory_(cache::OptionOrEnvironment(options.dump_directory, "SHAPEVM_DUMP_DIR")),
        sink_(sink),
        compiler_(architecture, {options.nvrtc_library}),
        store_(options.cache, options.log) {}

  absl::StatusOr<Precompiled> Run(absl::Span<const KernelSource> sources) && {
    ASSIGN_OR_RETURN(identity_, compiler_.Identity());
    std::vector<const KernelSource*> misses;
    for (const KernelSource& source : sources) {
      if (!dump_directory_.empty()) RETURN_IF_ERROR(DumpSource(source, dump_directory_));
      if (const absl::StatusOr<Binary> cached = store_.Get(identity_, source); cached.ok()) {
        ++result_.cache_hits;
        RETURN_IF_ERROR(sink_(source, *cached));
      } else {
        misses.push_back(&source);
      }
    }
    const auto batches = FormBatches(misses, threads_);
    RETURN_IF_ERROR(
        ParallelTry(batches.size(), threads_, [&](size_t i) { return Compile(batches[i]); }));
    return std::move(result_);
  }

 private:
  // A batch that fails is halved, until each kernel at fault stands alone.
  absl::Status Compile(Members members) {
    if (members.size() == 1) return CompileAlone(*members.front());
    absl::StatusOr<std::string> bytes = compiler_.Compile(JoinSources(members));
    if (!bytes.ok()) {
      RETURN_IF_ERROR(Compile(members.first(members.size() / 2)));
      return Compile(members.subspan(members.size() / 2));
    }
    const Cubin cubin = Cubin::Own(*std::move(bytes));
    store_.PutBatch(cubin);

    // Under one lock, since the cache would make a second writer poll for its turn.
    const std::lock_guard lock(mutex_);
    ++result_.compiles;
    for (size_t i = 0; i < members.size(); ++i) {
      const Binary binary = {cubin, members[i]->entry + MemberSuffix(i)};
      store_.PutMember(identity_, *members[i], binary);
      ++result_.compiled;
      RETURN_IF_ERROR(sink_(*members[i], binary));
    }
    return absl::OkStatus();
  }

  absl::Status CompileAlone(const KernelSource& source) {
    absl::StatusOr<std::string> bytes = compiler_.Compile(source);
    if (absl::IsUnavailable(bytes.status())) return bytes.status();  // As it is for all the rest.
    const std::lock_guard lock(mutex_);
    if (!bytes.ok()) {
      result_.failures.push_back(Annotate(bytes.status(), KernelName(source)));
      return absl::OkStatus();
    }
    const Binary binary = {Cubin::Own(*std::move(bytes)), source.entry};
    store_.Put(identity_, source, binary.cubin);
    ++result_.compiles;
    ++result_.compiled;
    return sink_(source, binary);
  }

  const int threads_;
  const std::string dump_directory_;
  const BinarySink& sink_;
  const Compiler compiler_;
  std::string identity_;
  CubinStore store_;
  std::mutex mutex_;  // Guards the sink and the result.
  Precompiled result_;
};

}  // namespace

absl::StatusOr<Precompiled> Precompile(absl::Span<const KernelSource> sources, int architecture,
                                       const KernelTableOptions& options, const BinarySink& sink) {
  return Precompiler(architecture, options, sink).Run(sources);
}

}  // namespace shapevm::jit
