// A caller's kernel as an op that bytecode calls.
#include <algorithm>
#include <numeric>

#include "jit/driver/context.h"
#include "tests/jit/foreign/host.h"

namespace shapevm::test {
namespace {

// Its parameters are not in the order of the op's tensors.
constexpr char kBlend[] = R"(
  extern "C" __global__ void blend(float* mix, float weight, const float* a, const float* b,
                                   int* place, int first) {
    const unsigned i = blockIdx.y;
    const bool aligned = (unsigned long long)a % 256 == 0 && (unsigned long long)b % 256 == 0;
    mix[i] = aligned ? a[i] + weight * b[i] : -1;
    place[i] = first + i;
  })";

constexpr char kCallers[] = R"(
  func main(x: f32[n]) -> (y: f32[n]) {
    negated = neg(x)
    mix, place = custom(x, negated, name="blend")
    again, unused = custom(mix, mix, name="blend")
    place = cast(place, to=f32)
    y = add(again, place)
    return y
  }
  func direct(a, b) -> (mix) {
    mix, place = custom(a, b, name="blend")
    return mix
  }
  func quadruple(a) -> (mix) {
    mix, place = custom(a, a, name="blend")
    return mix
  }
  func weighted(a) -> (mix) {
    counts = range(0, 100, 1)
    b = cast(counts, to=f32)
    mix, place = custom(a, b, name="blend")
    mix, place = custom(mix, $ones, name="blend")
    return mix
  }
)";

const char* DescribeBlend(void* /*context*/, const svm_op_call* call) {
  const svm_op_tensor& a = call->operands[0];
  if (a.dtype != SVM_FLOAT32 || a.rank != 1) return "it takes vectors of float32";
  call->results[0] = call->results[1] = a;
  call->results[1].dtype = SVM_INT32;
  const svm_op_argument arguments[] = {{2}, {SVM_SCALAR, {.float32 = 3}}, {0}, {1},
                                       {3}, {SVM_SCALAR, {.integer = -7}}};
  std::ranges::copy(arguments, call->arguments);
  *call->launch = {.grid = {1, a.shape[0], 1}, .block = {1, 1, 1}};
  return nullptr;
}

class CustomOp : public DeviceTest {
 protected:
  CustomOp() {
    std::string ones = "const $ones = f32 [1";
    for (int i = 1; i < 100; ++i) ones += ", 1";
    module_ = Assemble(ones + "]\n" + kCallers);
  }

  // The executor keeps the kernels alive.
  svm_error* Register(svm_op_callback describe = DescribeBlend, void* context = nullptr) {
    const char* entry = "blend";
    const std::string cache = folder_ / "cache";
    const svm_source source = {
        .struct_size = sizeof source, .text = kBlend, .entries = &entry, .entry_count = 1};
    const svm_runtime_options options = {.struct_size = sizeof options, .cache_dir = cache.c_str()};
    svm_kernels* kernels = nullptr;
    EXPECT_OK(svm_kernels_create(&source, &options, &kernels));
    return svm_executor_register_op(executor_.get(), "blend", KernelsHandle(kernels).get(), 0,
                                    describe, context);
  }

  Floats Call(const char* name, const std::vector<const svm_tensor*>& inputs) {
    std::vector<svm_tensor*> outputs(1);
    EXPECT_OK(Run(name, inputs, outputs));
    return Download(outputs[0]);
  }

  svm_error* CallDirect(const Sizes& shape = {2}) {
    Floats numbers(2);
    const TensorHandle x = Wrap(numbers, shape);
    std::vector<svm_tensor*> outputs(1);
    return Run("direct", {x.get(), x.get()}, outputs);
  }
};

using CustomOpOnCpu = CustomOp;

TEST_P(CustomOp, RunsBetweenOtherOpsOnEveryCall) {
  ASSERT_OK(Register());
  int call = 0;
  for (const int64_t size : {5, 5, 5, 0, 65537}) {
    Floats x(size);
    std::iota(x.begin(), x.end(), ++call);
    Floats expected;
    for (int i = 0; i < size; ++i) expected.push_back(-8 * x[i] + i - 7);
    EXPECT_TRUE(Call("main", {Wrap(x, {size}).get()}) == expected) << "call " << call;
  }
  EXPECT_EQ(Stats().replays, 0);
  EXPECT_EQ(Stats().launches, 4);
  EXPECT_EQ(Stats().launches_retiled, 2);
}

TEST_P(CustomOp, OperandsArriveContiguousAndAligned) {
  ASSERT_OK(Register());
  Floats numbers(101);
  std::iota(numbers.begin(), numbers.end(), 0);
  const TensorHandle all = Upload(Wrap(numbers, {101}).get());
  svm_view view = *svm_tensor_view(all.get());
  const int64_t size = 2;
  view.shape = &size;
  view.data = static_cast<float*>(view.data) + 1;
  svm_tensor* offset = nullptr;
  ASSERT_OK(svm_tensor_wrap(&view, nullptr, nullptr, &offset));
  results_.emplace_back(offset);
  const TensorHandle strided = Wrap(numbers.data(), SVM_FLOAT32, {2}, {10});
  EXPECT_EQ(Call("direct", {offset, strided.get()}), (Floats{1, 32}));

  Floats expected;
  for (int i = 0; i < 100; ++i) expected.push_back(4 * i + 3);
  EXPECT_EQ(Call("weighted", {Wrap(numbers, {100}).get()}), expected);
}

TEST_P(CustomOp, FollowsTheCallersStreamAndMayReplaceItsInput) {
  ASSERT_OK(Register());
  const auto context = jit::Context::Open(0);
  ASSERT_CUDA(context.status());
  const jit::Driver& driver = (*context)->driver();
  jit::Handle<CUstream, &jit::Driver::StreamDestroy> stream(*context);
  ASSERT_CUDA(stream.Create(&jit::Driver::StreamCreate, CU_STREAM_NON_BLOCKING));
  Floats numbers(2);
  const TensorHandle state = Upload(Wrap(numbers, {2}).get());
  const auto address = reinterpret_cast<CUdeviceptr>(svm_tensor_view(state.get())->data);

  numbers = {1, 2};
  ASSERT_CUDA((*context)->Within(
      [&] { return driver.MemcpyHtoDAsync(address, numbers.data(), 8, stream.get()); }));
  std::vector outputs = {state.get()};
  for (int run = 0; run < 3; ++run) {
    ASSERT_OK(Run("quadruple", {state.get()}, outputs,
                  {.stream = stream.get(), .use_stream = true, .no_wait = true}));
  }
  EXPECT_EQ(Download(state.get()), (Floats{64, 128}));
}

TEST_P(CustomOp, MistakesAreNamedAndTheExecutorStaysUsable) {
  EXPECT_ERROR(CallDirect(), "custom: \"blend\" is not registered with this executor");
  void (*spoil)(const svm_op_call*) = [](const svm_op_call*) {};
  const svm_op_callback describe = [](void* context, const svm_op_call* call) {
    const char* refusal = DescribeBlend(nullptr, call);
    (*static_cast<decltype(spoil)*>(context))(call);
    return refusal;
  };
  ASSERT_OK(Register(describe, &spoil));
  EXPECT_ERROR(Register(), "\"blend\" is already registered");
  EXPECT_ERROR(CallDirect({1, 2}), "custom: \"blend\": it takes vectors of float32");

  const std::pair<decltype(spoil), const char*> cases[] = {
      {[](const svm_op_call* call) { call->results[1].dtype = SVM_OPEN; }, "results[1]"},
      {[](const svm_op_call* call) { call->results[0].shape[0] = -1; }, "results[0]"},
      {[](const svm_op_call* call) { call->arguments[0].tensor = 4; },
       "names tensor 4, but there are 4"},
      {[](const svm_op_call* call) { call->arguments[1].tensor = 0; },
       "has 4 bytes, so it cannot take a tensor"},
      {[](const svm_op_call* call) { call->launch->block[0] = 2048; }, "not declared independent"},
  };
  for (const auto& [mistake, message] : cases) {
    spoil = mistake;
    EXPECT_ERROR(CallDirect(), message);
  }
  spoil = [](const svm_op_call*) {};
  EXPECT_OK(CallDirect());
}

TEST_P(CustomOpOnCpu, IsRefused) {
  EXPECT_ERROR(Register(), "\"blend\": it needs a GPU, but the device is cpu");
  EXPECT_ERROR(CallDirect(), "\"blend\" is a CUDA kernel, so it needs a GPU");
}

INSTANTIATE_TEST_SUITE_P(On, CustomOp, testing::Values("cuda"));
INSTANTIATE_TEST_SUITE_P(On, CustomOpOnCpu, testing::Values("cpu"));

}  // namespace
}  // namespace shapevm::test
