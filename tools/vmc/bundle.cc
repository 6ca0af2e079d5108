#include "tools/vmc/bundle.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "absl/strings/str_split.h"
#include "base/parallel.h"
#include "base/status.h"
#include "bindings/c/options.h"
#include "jit/compile/bundle_writer.h"
#include "jit/compile/precompiler.h"
#include "ops/kernels/headers.h"
#include "ops/plan/precompile.h"
#include "tools/vmc/call.h"
#include "tools/vmc/progress.h"
#include "tools/vmc/sweep.h"

namespace shapevm::tools {
namespace {

std::string Plural(int64_t count, absl::string_view noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

// Plans every call of the sweeps.
class Surveyor {
 public:
  Surveyor(const std::shared_ptr<const vm::Module>& module, const Sweeps& sweeps,
           KernelSurvey& survey)
      : module_(module), sweeps_(sweeps), survey_(survey) {
    for (const Sweep& sweep : sweeps.sweeps) starts_.push_back(starts_.back() + sweep.size());
  }

  int64_t call_count() const { return starts_.back(); }

  // Returns why each function that could not be planned was not.
  absl::StatusOr<std::vector<absl::Status>> Run() {
    RETURN_IF_ERROR(PlanAll());
    std::vector<absl::Status> failures = sweeps_.skipped;
    for (const auto& [index, refusals] : refusals_) {
      const Sweep& sweep = sweeps_.sweeps[index];
      if (sweeps_.is_callee[sweep.function()]) continue;  // Its callers bring its kernels.
      if (refusals.count == sweep.size() || absl::IsFailedPrecondition(refusals.first)) {
        failures.push_back(refusals.first);
      } else {
        Notify(absl::StrCat("left out ", refusals.count, " of ", Plural(sweep.size(), "call"),
                            ", which would fail, as does ", refusals.first.message()));
      }
    }
    return failures;
  }

 private:
  // The calls of one sweep that failed.
  struct Refusals {
    int64_t count = 0;
    int64_t first_rank = INT64_MAX;
    absl::Status first;
  };

  absl::Status PlanAll() {
    ProgressBar progress("planning", call_count());
    return ParallelTry(call_count(), CpuQuota(), [&](size_t number) {
      absl::Status status = Plan(static_cast<int64_t>(number));
      progress.Advance();
      return status;
    });
  }

  absl::Status Plan(int64_t number) {
    const size_t index = std::ranges::upper_bound(starts_, number) - starts_.begin() - 1;
    const Sweep& sweep = sweeps_.sweeps[index];
    ASSIGN_OR_RETURN(const Sweep::Call call, sweep.At(number - starts_[index]));
    const auto make = [&](std::unique_ptr<Device> device, const std::function<void()>& on_restart) {
      return CallDry(module_, sweep.function(), call.inputs, sweep.ties(), std::move(device),
                     {.on_restart = on_restart});
    };
    const absl::Status status = survey_.Add({number, sweep.has_ranges(), call.counts}, make);
    if (status.ok()) return absl::OkStatus();

    const std::lock_guard lock(mutex_);
    Refusals& refusals = refusals_[index];
    ++refusals.count;
    // What cannot be guessed matters more than a shape that the program refuses.
    const int64_t rank = absl::IsFailedPrecondition(status) ? number - call_count() : number;
    if (rank < refusals.first_rank) {
      refusals.first_rank = rank;
      refusals.first = Annotate(status, Describe(sweep, call));
    }
    return absl::OkStatus();
  }

  // "main(x=[3,4])", with the first few inputs.
  std::string Describe(const Sweep& sweep, const Sweep::Call& call) const {
    constexpr size_t kListed = 3;
    std::string inputs;
    for (const InputShape& input : absl::MakeSpan(call.inputs).subspan(0, kListed)) {
      if (!input.actual) continue;
      absl::StrAppend(&inputs, inputs.empty() ? "" : ", ", input.name, "=",
                      DescribeSizes(*input.actual));
    }
    return absl::StrCat(module_->functions()[sweep.function()].name, "(", inputs,
                        call.inputs.size() > kListed ? ", ...)" : ")");
  }

  const std::shared_ptr<const vm::Module>& module_;
  const Sweeps& sweeps_;
  KernelSurvey& survey_;
  std::vector<int64_t> starts_ = {0};  // The number of each sweep's first call, and then the total.
  std::mutex mutex_;
  std::map<size_t, Refusals> refusals_;  // By sweep.
};

absl::StatusOr<jit::Precompiled> CompileInto(jit::BundleWriter& writer,
                                             absl::Span<const jit::KernelSource> sources,
                                             int architecture,
                                             const jit::KernelTableOptions& options) {
  ProgressBar progress("compiling", std::ssize(sources));
  return jit::Precompile(sources, architecture, options,
                         [&](const jit::KernelSource& source, const jit::Binary& binary) {
                           progress.Advance();
                           return writer.Add(source, binary);
                         });
}

void NotifyOfEach(absl::Span<const absl::Status> failures) {
  for (const absl::Status& failure : failures) {
    for (const absl::string_view line : absl::StrSplit(failure.message(), '\n')) Notify(line);
  }
}

}  // namespace

absl::Status WriteBundle(const std::shared_ptr<const vm::Module>& module, const ModelFlags& model,
                         const BundleFlags& flags, const jit::Target& card) {
  svm_runtime_options given = model.options;
  given.cache_dir = flags.cache_dir.c_str();
  given.log = [](void* /*context*/, svm_log_level /*level*/, const char* text) { Notify(text); };
  ASSIGN_OR_RETURN(const RuntimeOptions options, c::ToRuntimeOptions(given));
  ASSIGN_OR_RETURN(const jit::Target target, jit::LowerLimits(card, options.plan.limits));
  ASSIGN_OR_RETURN(const Sweeps sweeps, ChooseSweeps(*module, model, flags.counts));
  ASSIGN_OR_RETURN(auto writer, jit::BundleWriter::Create(flags.path, target, KernelHeaders()));

  KernelSurvey survey(target, options.plan);
  Surveyor surveyor(module, sweeps, survey);
  ASSIGN_OR_RETURN(const std::vector<absl::Status> unplanned, surveyor.Run());
  const std::vector<jit::KernelSource> sources = std::move(survey).Take();
  if (!unplanned.empty() && std::ssize(unplanned) == sweeps.entry_count) return unplanned.front();
  NotifyOfEach(unplanned);

  ASSIGN_OR_RETURN(const jit::Precompiled done,
                   CompileInto(writer, sources, target.architecture, options.kernels));
  NotifyOfEach(done.failures);
  RETURN_IF_ERROR(std::move(writer).Finish());
  Notify(absl::StrCat("bundled ", Plural(done.compiled + done.cache_hits, "kernel"), " for ",
                      Plural(surveyor.call_count(), "call"), " on sm_", target.architecture, ": ",
                      done.cache_hits, " from the cache, and ", done.compiled, " from ",
                      Plural(done.compiles, "compile")));
  if (unplanned.empty() && done.failures.empty()) return absl::OkStatus();
  return absl::InternalError(absl::StrCat(
      "bundle ", Quote(flags.path), " lacks ", Plural(std::ssize(unplanned), "function"), " and ",
      Plural(std::ssize(done.failures), "kernel"), ", for the reasons above"));
}

}  // namespace shapevm::tools
