#include "bindings/c/kernels.h"

#include <algorithm>
#include <filesystem>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "bindings/c/boundary.h"
#include "bindings/c/options.h"
#include "vm/format/program.h"

namespace shapevm::c {
namespace {

absl::StatusOr<std::vector<std::string>> ReadStrings(const char* name, const char* const* strings,
                                                     size_t count) {
  RETURN_IF_ERROR(Require({{name, strings, count}}));
  std::vector<std::string> copies;
  for (size_t i = 0; i < count; ++i) {
    if (strings[i] == nullptr || *strings[i] == '\0') return Invalid(name, "[", i, "] is empty");
    copies.emplace_back(strings[i]);
  }
  return copies;
}

bool IsDefinition(absl::string_view constant) {
  const size_t end = constant.find('=');
  return end != 0 && end != absl::string_view::npos && !absl::ascii_isdigit(constant[0]) &&
         std::ranges::all_of(constant.substr(0, end), [](char letter) {
           return absl::ascii_isalnum(letter) || letter == '_';
         });
}

absl::StatusOr<jit::ForeignSource> ToForeignSource(const svm_source& given) {
  RETURN_IF_ERROR(Require({{"text", given.text}}));
  jit::ForeignSource source = {given.text};
  ASSIGN_OR_RETURN(source.entries, ReadStrings("entries", given.entries, given.entry_count));
  if (source.entries.empty()) return Invalid("entry_count is 0; name the kernels to compile");
  ASSIGN_OR_RETURN(source.options, ReadStrings("options", given.options, given.option_count));

  ASSIGN_OR_RETURN(const auto folders,
                   ReadStrings("include_dirs", given.include_dirs, given.include_dir_count));
  for (const std::string& folder : folders) {
    // Absolute, since the working folder may change before a later form is compiled.
    source.options.push_back("-I" + std::filesystem::absolute(folder).string());
  }
  ASSIGN_OR_RETURN(const auto constants,
                   ReadStrings("constants", given.constants, given.constant_count));
  for (const std::string& constant : constants) {
    if (!IsDefinition(constant)) {
      return Invalid("the constant ", vm::Quote(constant), " is not of the form NAME=VALUE");
    }
    source.options.push_back("-D" + constant);
  }
  return source;
}

absl::StatusOr<jit::ForeignOptions> ToForeignOptions(const svm_runtime_options* options) {
  ASSIGN_OR_RETURN(const auto given, ReadStruct("svm_runtime_options", options));
  ASSIGN_OR_RETURN(RuntimeOptions all, ToRuntimeOptions(given));
  return jit::ForeignOptions{std::move(all.driver_library), std::move(all.kernels),
                             all.plan.limits};
}

// Only drivers from CUDA 12.3 can tell.
std::string FunctionName(const jit::Driver& driver, CUfunction function) {
  const char* name = nullptr;
  return driver.FuncGetName(&name, function).ok() ? name : absl::StrCat("0x", absl::Hex(function));
}

}  // namespace

absl::Status CheckEntry(const svm_kernels& kernels, size_t entry) {
  const size_t count = kernels.kernels->entries().size();
  if (entry < count) return absl::OkStatus();
  return Invalid("entry ", entry, " does not exist: there are ", count);
}

jit::ForeignLaunch ToForeignLaunch(const svm_launch& launch, const std::string& kernel) {
  return {.geometry = {kernel, std::to_array(launch.grid), std::to_array(launch.block),
                       launch.shared_bytes},
          .cluster = std::to_array(launch.cluster),
          .cooperative = launch.cooperative,
          .independent_threads = launch.independent_threads};
}

}  // namespace shapevm::c

using namespace shapevm;     // NOLINT(google-build-using-namespace): the C API is global.
using namespace shapevm::c;  // NOLINT(google-build-using-namespace)

svm_error* svm_kernels_create(const svm_source* source, const svm_runtime_options* options,
                              svm_kernels** kernels) {
  return Guard([&]() -> absl::Status {
    RETURN_IF_ERROR(Require({{"source", source}, {"kernels", kernels}}));
    ASSIGN_OR_RETURN(const auto given, ReadStruct("svm_source", source));
    ASSIGN_OR_RETURN(const jit::ForeignSource own_source, ToForeignSource(given));
    ASSIGN_OR_RETURN(const jit::ForeignOptions own_options, ToForeignOptions(options));
    *kernels = new svm_kernels{std::make_shared<jit::ForeignKernels>(own_source, own_options)};
    return absl::OkStatus();
  });
}

void svm_kernels_destroy(svm_kernels* kernels) { delete kernels; }

svm_error* svm_kernels_compile(svm_kernels* kernels, int32_t architecture, size_t entry,
                               svm_cubin* cubin) {
  return Guard([&]() -> absl::Status {
    RETURN_IF_ERROR(Require({{"kernels", kernels}, {"cubin", cubin}}));
    RETURN_IF_ERROR(CheckEntry(*kernels, entry));
    if (architecture < jit::kOldestArchitecture) {
      return Invalid("architecture is ", architecture, "; expected ", jit::kOldestArchitecture,
                     " or more, such as 90 for sm_90");
    }
    ASSIGN_OR_RETURN(const jit::CompiledUnit* unit,
                     kernels->kernels->binaries().AsWritten({architecture}));
    const svm_cubin found = {.data = unit->cubin.data(),
                             .size = unit->cubin.size(),
                             .symbol = unit->symbols[entry].c_str()};
    return WriteStruct("svm_cubin", &found, sizeof found, cubin);
  });
}

svm_error* svm_kernels_launch(svm_kernels* kernels, size_t entry, const svm_launch* launch,
                              void* const* arguments, size_t argument_count, void* stream) {
  return Guard([&]() -> absl::Status {
    RETURN_IF_ERROR(Require(
        {{"kernels", kernels}, {"launch", launch}, {"arguments", arguments, argument_count}}));
    RETURN_IF_ERROR(CheckEntry(*kernels, entry));
    for (size_t i = 0; i < argument_count; ++i) {
      if (arguments[i] == nullptr) return Invalid("arguments[", i, "] is NULL; point to its value");
    }
    ASSIGN_OR_RETURN(const auto given, ReadStruct("svm_launch", launch));
    jit::ForeignKernels& own = *kernels->kernels;
    return own
        .Launch(entry, ToForeignLaunch(given, own.entries()[entry]), {arguments, argument_count},
                static_cast<CUstream>(stream))
        .status();
  });
}

svm_error* svm_kernels_stats(const svm_kernels* kernels, svm_kernel_stats* stats) {
  return Guard([&]() -> absl::Status {
    RETURN_IF_ERROR(Require({{"kernels", kernels}, {"stats", stats}}));
    const jit::KernelStats binaries = kernels->kernels->binaries().stats();
    const jit::LaunchCounts counts = kernels->kernels->counts();
    const svm_kernel_stats all = {.compiles = binaries.compiled,
                                  .cache_hits = binaries.cache_hits,
                                  .compile_ms = binaries.compile_ms,
                                  .launches = counts.launches,
                                  .launches_retiled = counts.retiled};
    return WriteStruct("svm_kernel_stats", &all, sizeof all, stats);
  });
}

svm_error* svm_launch_check(void* function, const svm_launch* launch,
                            const svm_runtime_options* options) {
  return Guard([&]() -> absl::Status {
    RETURN_IF_ERROR(Require({{"function", function}, {"launch", launch}}));
    ASSIGN_OR_RETURN(const auto given, ReadStruct("svm_launch", launch));
    ASSIGN_OR_RETURN(const jit::ForeignOptions own_options, ToForeignOptions(options));
    ASSIGN_OR_RETURN(const jit::Driver* driver, jit::Driver::Load(own_options.driver_library));
    RETURN_IF_ERROR(jit::CurrentContextId(*driver).status());
    auto* const handle = static_cast<CUfunction>(function);
    ASSIGN_OR_RETURN(const auto theirs, jit::ForeignFunction::Inspect(*driver, handle));
    ASSIGN_OR_RETURN(const jit::Target target, LowerLimits(theirs.device(), own_options.limits));
    return theirs.Check(ToForeignLaunch(given, FunctionName(*driver, handle)), target);
  });
}
