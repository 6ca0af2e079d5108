#include "jit/driver.h"

#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <map>
#include <mutex>

#include "base/status.h"
#include "cache/environment.h"

namespace shapevm::jit {
namespace {

constexpr const char* kSystemDriver = "libcuda.so.1";
constexpr const char* kInstallAdvice = "install NVIDIA driver 525 or newer";

// Set in a child that was forked once a driver had been initialized.
std::atomic<bool> forked = false;

struct LoadedDrivers {
  std::mutex mutex;
  std::map<void*, Driver> by_library;
};

LoadedDrivers& Loaded() {
  static auto* const loaded =
      new LoadedDrivers;  // Leaked: the host's own statics may outlive ours.
  return *loaded;
}

absl::Status ForkError() {
  return absl::AbortedError(
      "CUDA cannot be used in a process that was forked after its parent used it; start the "
      "process with spawn or exec, or fork before the first use of the GPU");
}

absl::StatusCode CodeOf(CUresult result) {
  switch (result) {
    case CUDA_ERROR_OUT_OF_MEMORY:
      return absl::StatusCode::kResourceExhausted;
    case CUDA_ERROR_INVALID_IMAGE:
    case CUDA_ERROR_INVALID_SOURCE:
    case CUDA_ERROR_INVALID_PTX:
    case CUDA_ERROR_NO_BINARY_FOR_GPU:
    case CUDA_ERROR_NOT_FOUND:
      return absl::StatusCode::kDataLoss;
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
      return absl::StatusCode::kAborted;
    default:
      return absl::StatusCode::kInternal;
  }
}

}  // namespace

absl::Status DriverSymbol::CheckCallable() const {
  if (forked.load(std::memory_order_relaxed)) return ForkError();
  if (available()) return absl::OkStatus();
  return absl::UnimplementedError(absl::StrCat("the CUDA driver lacks ", name_, "; update it"));
}

absl::Status DriverSymbol::Failure(CUresult result) const {
  const char* name = nullptr;
  const char* description = nullptr;
  driver_->GetErrorName.raw()(result, &name);
  driver_->GetErrorString.raw()(result, &description);

  std::string message = absl::StrCat(name_, " failed with ");
  absl::StrAppend(&message, name != nullptr ? name : absl::StrCat("error ", result));
  if (description != nullptr) absl::StrAppend(&message, " (", description, ")");
  const absl::StatusCode code = CodeOf(result);
  if (code == absl::StatusCode::kAborted) {
    absl::StrAppend(&message,
                    "; the error is sticky: a kernel of this process faulted, perhaps earlier, and "
                    "the process must restart to use the GPU again");
  }
  return {code, message};
}

absl::StatusOr<const Driver*> Driver::Load(const std::string& library) {
  if (forked) return ForkError();
  std::string path = cache::OptionOrEnvironment(library, "SHAPEVM_CUDA_LIBRARY");
  if (path.empty()) path = kSystemDriver;

  LoadedDrivers& loaded = Loaded();
  const std::lock_guard lock(loaded.mutex);
  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    return absl::UnavailableError(absl::StrCat("cannot load the CUDA driver (", dlerror(), "); ",
                                               kInstallAdvice, ", or set SHAPEVM_CUDA_LIBRARY"));
  }
  const auto [position, is_new] = loaded.by_library.try_emplace(handle);
  if (!is_new) return &position->second;
  if (const absl::Status status = position->second.Initialize(handle); !status.ok()) {
    loaded.by_library.erase(position);
    return absl::UnavailableError(absl::StrCat("CUDA driver \"", path, "\": ", status.message()));
  }
  if (loaded.by_library.size() == 1) pthread_atfork(nullptr, nullptr, [] { forked = true; });
  return &position->second;
}

absl::Status Driver::Initialize(void* library) {
  // This symbol came with CUDA 12.0, the oldest that we support.
  const auto get_address =
      reinterpret_cast<PFN_cuGetProcAddress_v12000>(dlsym(library, "cuGetProcAddress_v2"));
  if (get_address == nullptr) return Invalid("it is older than CUDA 12.0; ", kInstallAdvice);

  const auto bind = [&](DriverSymbol& symbol, const char* name, int signature_version) {
    symbol.driver_ = this;
    symbol.name_ = name;
    CUdriverProcAddressQueryResult found{};
    if (get_address(name, &symbol.address_, signature_version, CU_GET_PROC_ADDRESS_LEGACY_STREAM,
                    &found) != CUDA_SUCCESS) {
      symbol.address_ = nullptr;
    }
    return symbol.available();
  };

  const char* missing = nullptr;
#define SHAPEVM_BIND(name, since) missing = bind(name, "cu" #name, since) ? missing : "cu" #name;
  SHAPEVM_DRIVER_FUNCTIONS(SHAPEVM_BIND)
#undef SHAPEVM_BIND
  if (missing != nullptr) return Invalid("it lacks ", missing, "; ", kInstallAdvice);

  RETURN_IF_ERROR(DriverGetVersion(&version));
  if (version < 12000) {
    return Invalid("it supports only CUDA ", version / 1000, ".", version % 1000 / 10, "; ",
                   kInstallAdvice);
  }

  // An older driver might answer with the older signature of the same name.
#define SHAPEVM_BIND(name, since) \
  if (!bind(name, "cu" #name, since) || version < (since)) (name).address_ = nullptr;
  SHAPEVM_OPTIONAL_DRIVER_FUNCTIONS(SHAPEVM_BIND)
#undef SHAPEVM_BIND

  const CUresult result = Init.raw()(0);
  if (result == CUDA_SUCCESS) return absl::OkStatus();
  if (result == CUDA_ERROR_NO_DEVICE) {
    return Invalid("it finds no device; check nvidia-smi and CUDA_VISIBLE_DEVICES");
  }
  if (result == CUDA_ERROR_NOT_INITIALIZED) {  // How cuInit answers if the host forked after CUDA.
    return Annotate(Init.Failure(result), "CUDA may have been used before this process forked");
  }
  return Init.Failure(result);
}

}  // namespace shapevm::jit
