#include "tests/jit/foreign/host.h"

#include <dlfcn.h>

#include <cstdlib>

#include "jit/driver/context.h"

namespace shapevm::test {

const char kProbe[] = R"(
  #include "coordinates.cuh"
  extern "C" __global__ void probe(unsigned* out) {
    atomicAdd(&out[BlockNumber() * blockDim.x * blockDim.y * blockDim.z + ThreadNumber()],
              1 + Mix(blockIdx) + 7 * Mix(gridDim) + 49 * Mix(threadIdx) + 343 * Mix(blockDim));
  })";

svm_kernel_stats StatsOf(const KernelsHandle& kernels) {
  svm_kernel_stats stats = {.struct_size = sizeof stats};
  EXPECT_OK(svm_kernels_stats(kernels.get(), &stats));
  return stats;
}

SourceTest::SourceTest() {
  Overwrite(folder_ + "/include/coordinates.cuh", R"(
    __device__ inline unsigned Mix(uint3 at) { return at.x + 3 * at.y + 5 * at.z; }
    __device__ __noinline__ unsigned BlockNumber() {
      return blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
    }
    __device__ __noinline__ unsigned ThreadNumber() {
      return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
    })");
}

KernelsHandle SourceTest::Create(const char* text, const Strings& entries, const Strings& constants,
                                 svm_runtime_options options) const {
  const std::string cache = folder_ + "/cache";
  const std::string include = folder_ + "/include";
  const char* include_dir = include.c_str();
  const svm_source source = {.struct_size = sizeof source,
                             .text = text,
                             .entries = entries.data(),
                             .entry_count = entries.size(),
                             .options = compile_options_.data(),
                             .option_count = compile_options_.size(),
                             .include_dirs = &include_dir,
                             .include_dir_count = 1,
                             .constants = constants.data(),
                             .constant_count = constants.size()};
  options.struct_size = sizeof options;
  options.cache_dir = cache.c_str();
  svm_kernels* kernels = nullptr;
  EXPECT_OK(svm_kernels_create(&source, &options, &kernels));
  return KernelsHandle(kernels);
}

void HostTest::SetUp() {
  const absl::StatusOr<const jit::Driver*> driver = jit::Driver::Load();
  if (!driver.ok() && std::getenv("SHAPEVM_CUDA_LIBRARY") == nullptr) {
    GTEST_SKIP() << driver.status().message();
  }
  ASSERT_CUDA(driver.status());
  driver_ = *driver;
  CUcontext primary = nullptr;
  ASSERT_CUDA(driver_->DevicePrimaryCtxRetain(&primary, 0));
  ASSERT_CUDA(driver_->CtxPushCurrent(primary));
}

void HostTest::TearDown() {
  if (driver_ == nullptr) return;
  CUcontext popped = nullptr;
  ASSERT_CUDA(driver_->CtxPopCurrent(&popped));
  ASSERT_CUDA(driver_->DevicePrimaryCtxRelease(0));
}

void* HostTest::FindEntryPoint(const char* name, int version) {
  const char* chosen = std::getenv("SHAPEVM_CUDA_LIBRARY");
  void* library = dlopen(chosen != nullptr ? chosen : "libcuda.so.1", RTLD_NOW);
  const auto find =
      reinterpret_cast<PFN_cuGetProcAddress_v12000>(dlsym(library, "cuGetProcAddress_v2"));
  void* address = nullptr;
  EXPECT_EQ(find(name, &address, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr),
            CUDA_SUCCESS);
  return address;
}

CUdeviceptr HostTest::Zeros(size_t words) const {
  CUdeviceptr address = 0;
  EXPECT_TRUE(driver_->MemAlloc(&address, 4 * words).ok());
  EXPECT_TRUE(
      driver_->MemcpyHtoDAsync(address, std::vector<uint32_t>(words).data(), 4 * words, nullptr)
          .ok());
  EXPECT_TRUE(driver_->StreamSynchronize(nullptr).ok());
  return address;
}

Words HostTest::Read(CUdeviceptr address, size_t words, CUstream stream) const {
  Words copy(words);
  EXPECT_EQ(driver_->MemcpyDtoHAsync(copy.data(), address, 4 * words, stream), absl::OkStatus());
  EXPECT_EQ(driver_->StreamSynchronize(stream), absl::OkStatus());
  return copy;
}

svm_error* HostTest::Launch(const KernelsHandle& kernels, size_t entry, svm_launch launch,
                            const std::vector<void*>& arguments, CUstream stream) {
  launch.struct_size = sizeof launch;
  return svm_kernels_launch(kernels.get(), entry, &launch, arguments.data(), arguments.size(),
                            stream);
}

bool HostTest::HasClusters() const { return jit::CurrentTarget(*driver_)->has_clusters; }

size_t ThreadCount(const svm_launch& launch) {
  size_t count = 1;
  for (int axis = 0; axis < 3; ++axis) count *= launch.grid[axis] * launch.block[axis];
  return count;
}

testing::AssertionResult IsProbed(const Words& out, const svm_launch& launch, uint32_t runs) {
  const auto mix = [](const int64_t* at) { return at[0] + 3 * at[1] + 5 * at[2]; };
  const auto mix_number = [](int64_t number, const int64_t* size) {
    return number % size[0] + 3 * (number / size[0] % size[1]) + 5 * (number / size[0] / size[1]);
  };
  const int64_t threads = launch.block[0] * launch.block[1] * launch.block[2];
  const int64_t count = ThreadCount(launch);
  for (int64_t i = 0; i < count; ++i) {
    const uint32_t expected =
        runs * (1 + mix_number(i / threads, launch.grid) + 7 * mix(launch.grid) +
                49 * mix_number(i % threads, launch.block) + 343 * mix(launch.block));
    if (out.at(i) == expected) continue;
    return testing::AssertionFailure() << "word " << i << " is " << out[i] << ", not " << expected;
  }
  return testing::AssertionSuccess();
}

}  // namespace shapevm::test
