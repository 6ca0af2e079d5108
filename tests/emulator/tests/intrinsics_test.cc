// Pins what the intrinsics compute. These tests run on a GPU too, which holds the emulator to it.
#include <Eigen/Core>
#include <bit>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "tests/emulator/device/half.h"
#include "tests/emulator/tests/fixture.h"

namespace shapevm::emulator {
namespace {

using testing::Each;
using testing::ElementsAre;

using IntrinsicsTest = DeviceTest;

TEST_F(IntrinsicsTest, ParametersOfAnyTypeReachEveryThread) {
  struct Pair {
    double scale;
    CUdeviceptr out;
  };
  CUfunction kernel = Compile(R"(
    namespace batch {
    constexpr int kThreads = 32;
    struct Pair { f64 scale; f64* out; };
    extern "C" __global__ void __launch_bounds__((kThreads * 2), 2)
    kernel(i8 bias,  // Leaves padding.
           const __grid_constant__ Pair pair) {
      const int i = blockIdx.x * blockDim.x + threadIdx.x;
      pair.out[i] = fma(f64(i), pair.scale, f64(bias)) + gridDim.x;
    }
    })");
  const CUdeviceptr out = Allocate(7 * 64 * sizeof(double));
  ASSERT_EQ(Launch(kernel, {.blocks = 7, .threads = 64}, int8_t{-3}, Pair{0.5, out}), CUDA_SUCCESS);
  const std::vector<double> values = Download<double>(out, 7 * 64);
  for (int i = 0; i < values.size(); ++i) ASSERT_EQ(values[i], i * 0.5 - 3 + 7);
}

TEST_F(IntrinsicsTest, CollectivesStayWithinTheirWarp) {
  const std::vector<uint32_t> words = RunBody(R"(
    u32* out = words + 6 * thread;
    out[0] = ShuffleWord(thread, thread + 5);
    out[1] = ShuffleWordXor(thread, 3);
    out[2] = ShuffleWordUp(thread, 2);
    out[3] = Ballot(thread % 32 < 3 + thread / 32);
    out[4] = WarpMax(thread);
    out[5] = WarpSum(thread);)",
                                              {.threads = 96}, 6 * 96);
  for (int thread = 0; thread < 96; ++thread) {
    const int first = thread / 32 * 32;
    EXPECT_THAT(
        std::vector(&words[6 * thread], &words[6 * thread] + 6),
        ElementsAre(first + (thread + 5) % 32, thread ^ 3, thread - first < 2 ? thread : thread - 2,
                    (8 << thread / 32) - 1, first + 31, 32 * first + 496));
  }
}

TEST_F(IntrinsicsTest, ExitedWarpsCountAsArrived) {
  EXPECT_THAT(RunBody(R"(
    if (thread >= 64) return;
    shared[thread] = thread;
    SyncBlock();
    words[blockIdx.x * 64 + thread] = shared[63 - thread] + thread;)",
                      {.blocks = 3, .threads = 256, .shared_bytes = 256}, 3 * 64),
              Each(63));
}

TEST_F(IntrinsicsTest, BlocksThatWaitOnLowerTicketsFinish) {
  EXPECT_EQ(RunBody(R"(
    if (thread != 0) return;
    u64* chain = reinterpret_cast<u64*>(words);
    const u64 ticket = AtomicAdd(chain, u64(1)) + 1;
    u64 sum = 0;
    while (ticket > 1 && sum == 0) sum = LoadRelaxed(chain + ticket - 1);
    StoreRelaxed(chain + ticket, sum + ticket);)",
                    {.blocks = 100}, 202)[200],
            5050);
}

TEST_F(IntrinsicsTest, FloatsKeepTheirCorners) {
  EXPECT_THAT(RunBody(R"(
    f32* out = reinterpret_cast<f32*>(words);
    const f32 zero = out[8];
    const f32 nan = zero / zero;
    out[0] = MaxOrNan(-zero, zero);
    out[1] = MinOrNan(zero, -zero);
    out[2] = Canonical(MaxOrNan(1, nan));
    out[3] = Canonical(-zero);
    words[4] = RoundToF16(65520 + zero).bits;
    words[5] = RoundToF16(nan).bits;
    words[6] = RoundToBF16(1.01171875f + zero).bits;
    out[7] = Widen(f16{u16(1 + zero)});)",
                      {}, 9),
              ElementsAre(0, 0x80000000, 0x7fffffff, 0, 0x7c00, 0x7fff, 0x3f82, 0x33800000, 0));
}

TEST_F(IntrinsicsTest, MathComesInBothPrecisions) {
  EXPECT_THAT(RunBody(R"(
    const f32 two = 2 + words[4];
    static_assert(kSame<decltype(pow(two, two)), f32>);
    words[0] = rintf(1000 * expf(two));
    words[1] = rintf(1000 * erff(two));
    words[2] = rint(pow(f64(two), 20.0));
    words[3] = fmod(f64(two) * 50, 7.0);)",
                      {.threads = 1}, 5),
              ElementsAre(7389, 995, 1 << 20, 2, 0));
}

// Multiplies small integers, which every type holds exactly.
class MatrixTest : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (IsSkipped()) return;
    int major = 0;
    cuda_->DeviceGetAttribute.raw()(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0);
    if (major < 8) GTEST_SKIP() << "needs sm_80";
  }

  // The body finds A(row, k) and B(k, column), and adds their product to `sums`.
  void ExpectProduct(int depth, const std::string& body) {
    const std::vector<uint32_t> words = RunBody(absl::StrCat(R"(
      const auto A = [](int row, int k) { return f32((row * 7 + k * 3) % 11 - 5); };
      const auto B = [](int k, int column) { return f32((k * 5 + column * 2) % 13 - 6); };
      const int group = thread / 4;
      const int place = thread % 4;
      f32 sums[4] = {1000, 1000, 1000, 1000};)",
                                                             body, R"(
      for (int i = 0; i < 4; ++i) words[(group + i / 2 * 8) * 8 + place * 2 + i % 2] = sums[i];)"),
                                                {.shared_bytes = 1024}, 16 * 8);
    for (int i = 0; i < 16 * 8; ++i) {
      int expected = 1000;
      for (int k = 0; k < depth; ++k) {
        expected += ((i / 8 * 7 + k * 3) % 11 - 5) * ((k * 5 + i % 8 * 2) % 13 - 6);
      }
      ASSERT_EQ(words[i], expected) << "element " << i;
    }
  }
};

TEST_F(MatrixTest, LoadedFragmentsOfHalvesMultiply) {
  for (const char* type :
       {"using Half = f16; const auto Round = [](f32 x) { return RoundToF16(x); };",
        "using Half = bf16; const auto Round = [](f32 x) { return RoundToBF16(x); };"}) {
    ExpectProduct(16, absl::StrCat(type, R"(
      Half* left = reinterpret_cast<Half*>(shared);
      Half* right = left + 256;
      for (int i = thread; i < 256; i += 32) left[i] = Round(A(i / 16, i % 16));
      for (int i = thread; i < 256; i += 32) right[i] = Round(B(i / 8, i % 8));
      SyncWarp();
      u32 a[4];
      u32 b[4];
      LdMatrix<false>(a, left + thread % 16 * 16 + thread / 16 * 8);
      LdMatrix<true>(b, right + thread * 8);
      MmaSync<Half>(sums, a, b[0], b[1]);)"));
  }
}

TEST_F(MatrixTest, Tf32FragmentsMultiply) {
  ExpectProduct(8, R"(
    u32 a[4];
    for (int i = 0; i < 4; ++i) a[i] = RoundToTf32(A(group + i % 2 * 8, place + i / 2 * 4));
    MmaSyncTf32(sums, a, RoundToTf32(B(place, group)), RoundToTf32(B(place + 4, group)));)");
}

TEST(HalfTest, ConversionsMatchEigenAtEveryRoundingBoundary) {
  for (uint32_t bits = 0; bits < 0x10000; ++bits) {
    const float wide = std::bit_cast<Eigen::half>(static_cast<uint16_t>(bits));
    if (std::isnan(wide)) {
      ASSERT_TRUE(std::isnan(WidenF16(bits)));
      continue;
    }
    ASSERT_EQ(BitsOf(WidenF16(bits)), BitsOf(wide));
    if (std::isinf(wide)) continue;
    const float next = std::bit_cast<Eigen::half>(static_cast<uint16_t>(bits + 1));
    const float tie = std::isinf(next) ? std::copysign(65520.0f, wide) : (wide + next) / 2;
    for (const float value : {wide, FloatOf(BitsOf(tie) - 1), tie, FloatOf(BitsOf(tie) + 1)}) {
      ASSERT_EQ(NarrowToF16(value), std::bit_cast<uint16_t>(Eigen::half(value))) << value;
      ASSERT_EQ(NarrowToBF16(value), std::bit_cast<uint16_t>(Eigen::bfloat16(value))) << value;
    }
  }
}

}  // namespace
}  // namespace shapevm::emulator
