#include "jit/compiler.h"

#include <algorithm>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "base/status.h"
#include "jit/nvrtc.h"

namespace shapevm::jit {
namespace {

constexpr int kNewestMajor = 13;

std::string ArchitectureName(int architecture) {
  return absl::StrCat("sm_", architecture, architecture == 90 ? "a" : "");
}

std::vector<std::string> Options(const KernelSource& source, int architecture, int version) {
  std::vector<std::string> options = source.options;
  options.push_back("--gpu-architecture=" + ArchitectureName(architecture));
  // Skips declarations that we never use, such as textures.
  if (version >= 12040) options.emplace_back("--minimal");
  // Otherwise NVRTC loads the driver, to keep a cache of its own.
  if (version >= 12090) options.emplace_back("--no-cache");
  return options;
}

// One use of NVRTC.
class Program {
 public:
  explicit Program(const Nvrtc& nvrtc) : nvrtc_(nvrtc) {}
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program() {
    if (program_ != nullptr) nvrtc_.DestroyProgram(&program_);
  }

  absl::Status Create(const KernelSource& source) {
    std::vector<const char*> names;
    std::vector<const char*> texts;
    if (source.headers != nullptr) {
      for (const Header& header : source.headers->headers()) {
        names.push_back(header.name);
        texts.push_back(header.text);
      }
    }
    const std::string name = source.entry + ".cu";
    return Check("nvrtcCreateProgram",
                 nvrtc_.CreateProgram(&program_, source.text.c_str(), name.c_str(),
                                      static_cast<int>(names.size()), texts.data(), names.data()));
  }

  absl::Status Compile(const std::vector<std::string>& options) {
    std::vector<const char*> pointers(options.size());
    std::ranges::transform(options, pointers.begin(), &std::string::c_str);
    absl::Status status =
        Check("nvrtcCompileProgram",
              nvrtc_.CompileProgram(program_, static_cast<int>(pointers.size()), pointers.data()));
    if (status.ok()) return status;
    return {status.code(), absl::StrCat(status.message(), Log())};
  }

  absl::StatusOr<std::string> Cubin() const {
    size_t size = 0;
    RETURN_IF_ERROR(Check("nvrtcGetCUBINSize", nvrtc_.GetCUBINSize(program_, &size)));
    std::string cubin(size, '\0');
    RETURN_IF_ERROR(Check("nvrtcGetCUBIN", nvrtc_.GetCUBIN(program_, cubin.data())));
    return cubin;
  }

 private:
  absl::Status Check(absl::string_view call, nvrtcResult result) const {
    if (result == NVRTC_SUCCESS) return absl::OkStatus();
    return absl::InternalError(absl::StrCat(call, " failed with ", nvrtc_.GetErrorString(result)));
  }

  // On a line of its own, or empty.
  std::string Log() const {
    size_t size = 0;
    if (nvrtc_.GetProgramLogSize(program_, &size) != NVRTC_SUCCESS || size <= 1) return "";
    std::string log(size, '\0');
    if (nvrtc_.GetProgramLog(program_, log.data()) != NVRTC_SUCCESS) return "";
    return absl::StrCat("\n", absl::StripAsciiWhitespace(log.c_str()));
  }

  const Nvrtc& nvrtc_;
  nvrtcProgram program_ = nullptr;
};

}  // namespace

// Finds and loads NVRTC on demand. A failure is tried again the next time.
class Compiler::Library {
 public:
  explicit Library(CompilerOptions options)
      : choice_(std::move(options.library)), driver_major_(options.driver_version / 1000) {}

  absl::StatusOr<const NvrtcFile*> Find() {
    const std::lock_guard lock(file_mutex_);
    if (!file_.has_value()) {
      const int newest = driver_major_ == 0 ? kNewestMajor : std::min(driver_major_, kNewestMajor);
      ASSIGN_OR_RETURN(file_, FindNvrtc(choice_, newest));
    }
    return &*file_;
  }

  absl::StatusOr<const Nvrtc*> Load() {
    ASSIGN_OR_RETURN(const NvrtcFile* file, Find());
    const std::lock_guard lock(load_mutex_);
    if (!nvrtc_.has_value()) {
      ASSIGN_OR_RETURN(const Nvrtc nvrtc, Nvrtc::Load(file->path));
      if (driver_major_ != 0 && nvrtc.version / 1000 > driver_major_) {
        return absl::UnavailableError(absl::StrCat(
            "\"", file->path, "\" is NVRTC ", nvrtc.version / 1000, ", whose code a CUDA ",
            driver_major_, " driver cannot run; use NVRTC ", driver_major_, " or a newer driver"));
      }
      nvrtc_ = nvrtc;
    }
    return &*nvrtc_;
  }

 private:
  const std::string choice_;
  const int driver_major_;
  std::mutex file_mutex_;
  std::optional<NvrtcFile> file_;
  std::mutex load_mutex_;  // A cache hit must not wait while a background compile loads NVRTC.
  std::optional<Nvrtc> nvrtc_;
};

Compiler::Compiler(int architecture, CompilerOptions options)
    : architecture_(architecture), library_(std::make_unique<Library>(std::move(options))) {}

Compiler::~Compiler() = default;

absl::StatusOr<std::string> Compiler::Identity() const {
  ASSIGN_OR_RETURN(const NvrtcFile* file, library_->Find());
  return absl::StrCat("nvrtc ", file->build, " ", ArchitectureName(architecture_));
}

absl::StatusOr<std::string> Compiler::Compile(const KernelSource& source) const {
  ASSIGN_OR_RETURN(const Nvrtc* nvrtc, library_->Load());
  const auto compile = [&]() -> absl::StatusOr<std::string> {
    if (architecture_ >= 100 && nvrtc->version < 12080) {
      return absl::UnavailableError("install NVRTC 12.8 or newer");
    }
    Program program(*nvrtc);
    RETURN_IF_ERROR(program.Create(source));
    RETURN_IF_ERROR(program.Compile(Options(source, architecture_, nvrtc->version)));
    return program.Cubin();
  };
  absl::StatusOr<std::string> cubin = compile();
  if (cubin.ok()) return cubin;
  return Annotate(cubin.status(),
                  absl::StrCat("NVRTC ", nvrtc->version / 1000, ".", nvrtc->version % 1000 / 10,
                               " cannot compile kernel \"", source.entry, "\" for ",
                               ArchitectureName(architecture_)));
}

}  // namespace shapevm::jit
