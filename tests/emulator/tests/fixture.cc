// Drives NVRTC and the primary context for the emulator's tests.
#include "tests/emulator/tests/fixture.h"

#include "absl/strings/str_cat.h"
#include "jit/compile/nvrtc.h"
#include "tests/emulator/control.h"
#include "tests/emulator/tests/kernel_headers.h"

namespace shapevm::emulator {
namespace {

std::string CompileImage(const jit::Nvrtc& nvrtc, const std::string& source, int architecture) {
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const auto& [name, text] : kKernelHeaders) {
    names.push_back(name);
    texts.push_back(text);
  }
  nvrtcProgram program;
  nvrtc.CreateProgram(&program, source.c_str(), "test.cu", names.size(), texts.data(),
                      names.data());
  const std::string target = absl::StrCat("--gpu-architecture=sm_", architecture);
  const char* options[] = {target.c_str(), "--std=c++17"};
  size_t size = 0;
  std::string output;
  if (nvrtc.CompileProgram(program, std::size(options), options) == NVRTC_SUCCESS) {
    nvrtc.GetCUBINSize(program, &size);
    output.resize(size);
    nvrtc.GetCUBIN(program, output.data());
  } else {
    nvrtc.GetProgramLogSize(program, &size);
    output.resize(size);
    nvrtc.GetProgramLog(program, output.data());
    ADD_FAILURE() << output;
  }
  nvrtc.DestroyProgram(&program);
  return output;
}

}  // namespace

void DeviceTest::SetUp() {
  const absl::StatusOr<const jit::Driver*> driver = jit::Driver::Load();
  if (!driver.ok() && !IsEmulated()) GTEST_SKIP() << driver.status().message();
  ASSERT_TRUE(driver.ok()) << driver.status();
  cuda_ = *driver;
  Open();
}

void DeviceTest::TearDown() {
  if (cuda_ != nullptr) Close();
}

void DeviceTest::Open() {
  CUcontext context;
  ASSERT_TRUE(cuda_->DevicePrimaryCtxRetain(&context, 0).ok());
  ASSERT_TRUE(cuda_->CtxPushCurrent(context).ok());
}

void DeviceTest::Close() {
  CUcontext context;
  EXPECT_TRUE(cuda_->CtxPopCurrent(&context).ok());
  EXPECT_TRUE(cuda_->DevicePrimaryCtxRelease(0).ok());
}

void DeviceTest::Restart() {
  Close();
  Open();
}

CUfunction DeviceTest::Compile(const std::string& source) {
  int major = 0;
  int minor = 0;
  cuda_->DeviceGetAttribute.raw()(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0);
  cuda_->DeviceGetAttribute.raw()(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0);
  const jit::Nvrtc nvrtc =
      jit::Nvrtc::Load(jit::FindNvrtc("", cuda_->version / 1000).value().path).value();
  const std::string image =
      CompileImage(nvrtc, "#include \"ops/kernels/intrinsics.cuh\"\n" + source, major * 10 + minor);
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  EXPECT_TRUE(cuda_->ModuleLoadData(&module, image.data()).ok());
  EXPECT_TRUE(cuda_->ModuleGetFunction(&function, module, "kernel").ok());
  return function;
}

CUfunction DeviceTest::CompileBody(const std::string& body) {
  return Compile(absl::StrCat(
      "extern \"C\" __global__ void __launch_bounds__(256) kernel(u32* words) {"
      "const int thread = threadIdx.x; u32* shared = reinterpret_cast<u32*>(SharedBytes());\n",
      body, "}"));
}

CUdeviceptr DeviceTest::Allocate(size_t bytes) {
  CUdeviceptr address = 0;
  EXPECT_TRUE(cuda_->MemAlloc(&address, bytes).ok());
  return address;
}

std::vector<uint32_t> DeviceTest::RunBody(const std::string& body, const Geometry& geometry,
                                          size_t count) {
  const CUdeviceptr words = Upload(std::vector<uint32_t>(count));
  EXPECT_EQ(Launch(CompileBody(body), geometry, words), CUDA_SUCCESS);
  return Download(words, count);
}

}  // namespace shapevm::emulator
