// From a caller's source to a cubin: its names, its mistakes, and the cache across processes.
#include <cstdlib>
#include <filesystem>

#include "jit/compile/compiler.h"
#include "tests/emulator/control.h"
#include "tests/jit/foreign/host.h"

namespace shapevm::test {
namespace {

using testing::HasSubstr;

constexpr char kNamed[] = R"(
  extern "C" __global__ void plain(unsigned* out) { *out = BASE; }
  __global__ void twin(unsigned* out) { out[blockIdx.y] = BASE + 1; }
  __global__ void twin(float* out) { *out = 0; }
  namespace lib {
  template <typename T, int kMore> __global__ void add(T* out) { out[blockIdx.y] = BASE + kMore; }
  })";
const Strings kNames = {"plain", "_Z4twinPj", "lib::add<unsigned, 2>", "_ZN3lib3addIjLi3EEEvPT_"};

svm_error* Compile(const KernelsHandle& kernels, svm_cubin& cubin, size_t entry = 0, int sm = 86) {
  cubin.struct_size = sizeof cubin;
  return svm_kernels_compile(kernels.get(), sm, entry, &cubin);
}

TEST_F(SourceTest, CompilesOnceWithNoDriver) {
  const svm_runtime_options no_driver = {.cuda_library = "/no/driver"};
  const KernelsHandle first = Create(kNamed, kNames, {"BASE=10"}, no_driver);
  svm_cubin cubin;
  std::vector<std::string> symbols;
  for (size_t entry = 0; entry < kNames.size(); ++entry) {
    ASSERT_OK(Compile(first, cubin, entry));
    symbols.emplace_back(cubin.symbol);
  }
  EXPECT_THAT(symbols,
              testing::ElementsAre("plain", kNames[1], "_ZN3lib3addIjLi2EEEvPT_", kNames[3]));
  const std::string bytes(static_cast<const char*>(cubin.data), cubin.size);
  EXPECT_THAT(bytes, testing::AllOf(testing::StartsWith("\177ELF"), HasSubstr(kNames[3])));
  EXPECT_EQ(StatsOf(first).compiles, 1);

  const KernelsHandle second = Create(kNamed, kNames, {"BASE=10"}, no_driver);
  ASSERT_OK(Compile(second, cubin, 3));
  EXPECT_EQ(std::string(static_cast<const char*>(cubin.data), cubin.size), bytes);
  EXPECT_STREQ(cubin.symbol, kNames[3]);
  EXPECT_EQ(StatsOf(second).compiles, 0);
  EXPECT_EQ(StatsOf(second).cache_hits, 1);
}

TEST_F(SourceTest, EachPartOfASourceIsInItsKey) {
  if (emulator::IsEmulated()) GTEST_SKIP() << "it needs more than one architecture";
  const auto compiles = [&](const Strings& entries, const char* constant, int sm) {
    const KernelsHandle kernels = Create(kNamed, entries, {constant});
    svm_cubin cubin;
    EXPECT_OK(Compile(kernels, cubin, 0, sm));
    return StatsOf(kernels).compiles == 1;
  };
  EXPECT_TRUE(compiles({"plain"}, "BASE=1", 86));
  EXPECT_FALSE(compiles({"plain"}, "BASE=1", 86));
  EXPECT_TRUE(compiles({"plain"}, "BASE=2", 86));
  EXPECT_TRUE(compiles({"plain"}, "BASE=1", 90));
  EXPECT_TRUE(compiles({"lib::add<int, 1>"}, "BASE=1", 86));
  compile_options_ = {"--use_fast_math", "--gpu-architecture=sm_86"};
  EXPECT_TRUE(compiles({"plain"}, "BASE=1", 86));
}

TEST_F(SourceTest, AHeaderThatOnlyTheCompilerCanNameIsNeverCached) {
  if (emulator::IsEmulated()) GTEST_SKIP() << "the host's compiler has no __CUDA_ARCH__";
  constexpr char kByArchitecture[] = R"(
    #define NAME <sm/__CUDA_ARCH__/value>
    #include NAME
    extern "C" __global__ void plain(unsigned* out) { *out = kValue; })";
  const auto compile = [&](const char* header) {
    Overwrite(folder_ + "/include/sm/860/value", header);
    const KernelsHandle kernels = Create(kByArchitecture, {"plain"});
    svm_cubin cubin = {};
    EXPECT_OK(Compile(kernels, cubin));
    return std::string(static_cast<const char*>(cubin.data), cubin.size);
  };
  const std::string first = compile("constexpr unsigned kValue = 1;");
  EXPECT_NE(compile("constexpr unsigned kValue = 2;"), first);
}

TEST_F(SourceTest, MistakesAreNamed) {
  svm_cubin cubin;
  const ErrorHandle undefined(Compile(Create(kNamed, {"plain"}), cubin));
  EXPECT_EQ(svm_error_code(undefined.get()), SVM_ERROR_INVALID);
  EXPECT_THAT(svm_error_message(undefined.get()), HasSubstr("(2): error: identifier \"BASE\""));
  const KernelsHandle missing = Create(kNamed, {"absent"}, {"BASE=1"});
  EXPECT_ERROR(Compile(missing, cubin), "\"absent\" is undefined");
  EXPECT_ERROR(Compile(missing, cubin, 1), "entry 1 does not exist");
  EXPECT_ERROR(Compile(missing, cubin, 0, 9), "architecture is 9");
  compile_options_ = {"-arch=compute_86"};
  EXPECT_ERROR(Compile(Create(kNamed, {"plain"}, {"BASE=1"}), cubin), "no cubin");

  const char* const words[] = {"k", nullptr};
  const auto create = [](svm_source source) {
    source.struct_size = sizeof source;
    svm_kernels* kernels = nullptr;
    return svm_kernels_create(&source, nullptr, &kernels);
  };
  EXPECT_ERROR(create({}), "\"text\" is NULL");
  EXPECT_ERROR(create({.text = ""}), "entry_count is 0");
  EXPECT_ERROR(create({.text = "", .entries = words, .entry_count = 2}), "entries[1] is empty");
  EXPECT_ERROR(create({.text = "",
                       .entries = words,
                       .entry_count = 1,
                       .constants = words,
                       .constant_count = 1}),
               "NAME=VALUE");
}

using Names = HostTest;

TEST_F(Names, MangledAndTemplatedEntriesRunAndFold) {
  const KernelsHandle kernels = Create(kNamed, kNames, {"BASE=10"}, {.max_grid = {2, 2, 2}});
  CUdeviceptr out = Zeros(3);
  for (uint32_t entry = 0; entry < kNames.size(); ++entry) {
    ASSERT_OK(Launch(kernels, entry, {.grid = {1, 1, 1}, .block = {1, 1, 1}}, {&out}));
    EXPECT_EQ(Read(out, 1)[0], 10 + entry);
  }
  ASSERT_OK(Launch(kernels, 3, {.grid = {1, 3, 1}, .block = {1, 1, 1}}, {&out}));
  EXPECT_EQ(Read(out, 3), Words(3, 13));
}

// As a tensor compiler writes them: declarations first, and a row for each blockIdx.y.
constexpr char kGenerated[] = R"(
  #include <cuda/std/cstdint>
  #include <cuda_fp16.h>
  #include "outer.cuh"
  using cuda::std::int64_t;
  using cuda::std::uint32_t;

  extern "C" __global__ void __launch_bounds__(4) fill_kernel(half* __restrict__ A, int64_t n);
  extern "C" __global__ void __launch_bounds__(4) scan_kernel(half* __restrict__ A);
  extern "C" __global__ void __launch_bounds__(4) cast_kernel(half* __restrict__ A, uint32_t* B);

  extern "C" __global__ void __launch_bounds__(4) fill_kernel(half* __restrict__ A, int64_t n) {
    A[((int64_t)blockIdx.y) * 4 + threadIdx.x] = __float2half((float)(((int64_t)blockIdx.y) % n));
  }
  extern "C" __global__ void __launch_bounds__(4) scan_kernel(half* __restrict__ A) {
    __shared__ float row[4];
    row[threadIdx.x] = __half2float(A[((int)blockIdx.y) * 4 + threadIdx.x]);
    __syncthreads();
    float sum = 0;
    for (int i = 0; i <= ((int)threadIdx.x); ++i) sum += row[i];
    A[((int)blockIdx.y) * 4 + threadIdx.x] = __float2half(sum);
  }
  extern "C" __global__ void __launch_bounds__(4) cast_kernel(half* __restrict__ A, uint32_t* B) {
    const int at = ((int)blockIdx.y) * 4 + threadIdx.x;
    B[at] = (uint32_t)__half2float(A[at]) * kScale + gridDim.y;
  })";

class Generated : public HostTest {
 protected:
  void SetUp() override {
    HostTest::SetUp();
    const bool real = driver_ != nullptr && !emulator::IsEmulated();
    const jit::CompilerOptions nvrtc = {real ? "" : "libnvrtc.so.13", real ? driver_->version : 0};
    const auto folders = jit::Compiler(86, nvrtc).HeaderFolders();
    if (!folders.ok() || folders->empty()) GTEST_SKIP() << "needs CUDA's headers beside NVRTC";
  }

  svm_kernel_stats RunAndCheck(uint32_t scale) {
    constexpr uint32_t kRows = 100800;
    const KernelsHandle kernels = Create(kGenerated, {"fill_kernel", "scan_kernel", "cast_kernel"});
    const svm_launch launch = {.grid = {1, kRows, 1}, .block = {4, 1, 1}};
    CUdeviceptr halves = Zeros(kRows * 2);
    CUdeviceptr out = Zeros(kRows * 4);
    int64_t period = 251;
    EXPECT_OK(Launch(kernels, 0, launch, {&halves, &period}));
    EXPECT_OK(Launch(kernels, 1, launch, {&halves}));
    EXPECT_OK(Launch(kernels, 2, launch, {&halves, &out}));
    Words expected(kRows * 4);
    for (size_t i = 0; i < expected.size(); ++i) {
      expected[i] = i / 4 % period * (i % 4 + 1) * scale + kRows;
    }
    EXPECT_TRUE(Read(out, expected.size()) == expected);
    EXPECT_EQ(StatsOf(kernels).launches_retiled, 3);
    return StatsOf(kernels);
  }
};

TEST_F(Generated, RunsAndASecondProcessCompilesNothingAndAnEditMisses) {
  if (const char* first = std::getenv("SHAPEVM_TEST_FIRST_PROCESS")) {
    folder_ = first;
    EXPECT_EQ(RunAndCheck(3).compiles, 0);
    EXPECT_THAT(Contents("/proc/self/maps"), testing::Not(HasSubstr("nvrtc.so")));
    Overwrite(folder_ + "/second", "ran");
    return;
  }
  Overwrite(folder_ + "/include/outer.cuh", "#include \"inner.cuh\"\n");
  Overwrite(folder_ + "/include/inner.cuh", "constexpr unsigned kScale = 3;\n");
  EXPECT_EQ(RunAndCheck(3).compiles, 2);  // As written, and with x and y swapped.

  const ScopedVariable first("SHAPEVM_TEST_FIRST_PROCESS", folder_.c_str());
  const ScopedVariable shards("GTEST_TOTAL_SHARDS", nullptr);
  const ScopedVariable shard("GTEST_SHARD_INDEX", nullptr);
  const std::string self = std::filesystem::canonical("/proc/self/exe");
  EXPECT_EQ(std::system(("'" + self + "' --gtest_brief=1 --gtest_filter='Generated.*'").c_str()),
            0);
  EXPECT_EQ(Contents(folder_ + "/second"), "ran");

  Overwrite(folder_ + "/include/inner.cuh", "constexpr unsigned kScale = 5;\n");
  EXPECT_EQ(RunAndCheck(5).cache_hits, 0);
}

}  // namespace
}  // namespace shapevm::test
