#include "jit/driver/context.h"

#include <array>

namespace shapevm::jit {
namespace {

absl::StatusOr<Target> QueryTarget(const Driver& driver, CUdevice device) {
  absl::Status status;
  const auto query = [&](CUdevice_attribute attribute) {
    int value = 0;
    status.Update(driver.DeviceGetAttribute(&value, attribute, device));
    return value;
  };
  // The driver has no attribute for parameter bytes; every version takes Target's default.
  const Target target = {
      .architecture = 10 * query(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                      query(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
      .sm_count = query(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
      .max_grid = {query(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X),
                   query(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y),
                   query(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z)},
      .max_block = {query(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X),
                    query(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y),
                    query(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z)},
      .max_threads_per_block = query(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK),
      .max_shared_bytes = query(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
      .shared_bytes_per_sm = query(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
      .threads_per_sm = query(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR),
      .registers_per_sm = query(CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR),
      .l2_bytes = query(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE),
      .has_clusters = query(CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH) != 0,
  };
  RETURN_IF_ERROR(status);
  return target;
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Context>> Context::Open(int ordinal,
                                                             const std::string& driver_library) {
  ASSIGN_OR_RETURN(const Driver* driver, Driver::Load(driver_library));
  int count = 0;
  RETURN_IF_ERROR(driver->DeviceGetCount(&count));
  if (ordinal < 0 || ordinal >= count) {
    return absl::UnavailableError(absl::StrCat("there is no CUDA device ", ordinal,
                                               ": the driver finds ", count,
                                               "; check nvidia-smi and CUDA_VISIBLE_DEVICES"));
  }

  std::shared_ptr<Context> context(new Context(*driver, ordinal));
  RETURN_IF_ERROR(driver->DeviceGet(&context->device_, ordinal));
  std::array<char, 256> name{};
  RETURN_IF_ERROR(driver->DeviceGetName(name.data(), name.size() - 1, context->device_));
  context->name_ = name.data();
  ASSIGN_OR_RETURN(context->target_, QueryTarget(*driver, context->device_));
  if (context->target_.architecture < kOldestArchitecture) {
    return absl::UnavailableError(absl::StrCat(
        "CUDA device ", ordinal, " (", context->name_, ") is sm_", context->target_.architecture,
        ", and the oldest supported is sm_", kOldestArchitecture));
  }
  RETURN_IF_ERROR(driver->DevicePrimaryCtxRetain(&context->handle_, context->device_));
  return context;
}

absl::StatusOr<Target> CurrentTarget(const Driver& driver) {
  CUdevice device = 0;
  RETURN_IF_ERROR(driver.CtxGetDevice(&device));
  return QueryTarget(driver, device);
}

Context::~Context() {
  if (handle_ != nullptr) driver_.DevicePrimaryCtxRelease(device_).IgnoreError();
}

}  // namespace shapevm::jit
