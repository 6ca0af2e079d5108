// Everything that kernels ask of the GPU beyond C++, threadIdx, blockIdx, gridDim and libm.
#pragma once

#include "ops/kernels/types.cuh"

// Barriers and shared memory.

DEVICE void SyncBlock() { __syncthreads(); }
DEVICE void SyncWarp() { __syncwarp(); }

// The block's dynamic shared memory, which is all the shared memory that a kernel has.
DEVICE u8* SharedBytes() {
  extern __shared__ __align__(1024) u8 shared_bytes[];
  return shared_bytes;
}

DEVICE u32 SharedAddress(const void* at) { return u32(__cvta_generic_to_shared(at)); }

// Programmatic dependent launch (PDL), on sm_90 and later. A kernel may start before the previous
// one has ended, and until it has waited, it may touch no global memory but constants.

DEVICE void PdlWait() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// The next kernel may start once each block of this one has said so.
DEVICE void PdlLaunchDependents() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Warp collectives. All 32 lanes take part in each.

DEVICE u32 ShuffleWord(u32 word, int lane) { return __shfl_sync(~0u, word, lane); }
DEVICE u32 ShuffleWordXor(u32 word, int mask) { return __shfl_xor_sync(~0u, word, mask); }

// Lanes below `distance` keep their own word.
DEVICE u32 ShuffleWordUp(u32 word, int distance) { return __shfl_up_sync(~0u, word, distance); }

DEVICE u32 Ballot(bool vote) { return __ballot_sync(~0u, vote); }

DEVICE u32 WarpMax(u32 word) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(~0u, word);
#else
  for (int mask = 16; mask > 0; mask /= 2) word = max(word, ShuffleWordXor(word, mask));
  return word;
#endif
}

DEVICE u32 WarpSum(u32 word) {
#if __CUDA_ARCH__ >= 800
  return __reduce_add_sync(~0u, word);
#else
  for (int mask = 16; mask > 0; mask /= 2) word += ShuffleWordXor(word, mask);
  return word;
#endif
}

// Bits.

DEVICE int PopCount(u32 word) { return __popc(word); }

// Each of the four digits of `places` numbers a byte: 0 to 3 are in `low`, and 4 to 7 in `high`.
DEVICE u32 PermuteBytes(u32 low, u32 high, u32 places) { return __byte_perm(low, high, places); }

DEVICE u32 MultiplyHigh(u32 a, u32 b) { return __umulhi(a, b); }
DEVICE u64 MultiplyHigh(u64 a, u64 b) { return __umul64hi(a, b); }

// Global memory.

// Loads 1, 2, 4, 8 or 16 bytes, aligned to their size, that nothing writes meanwhile. The
// compiler may move the load of a constant anywhere, even across PdlWait. Other loads stay
// coherent, since a chain reads what its earlier steps wrote.
template <int kBytes, bool kIsConstant = false>
DEVICE void LoadReadOnly(void* to, const void* from) {
  using Access = If<kBytes == 16, uint4,
                    If<kBytes == 8, uint2, If<kBytes == 4, u32, If<kBytes == 2, u16, u8>>>>;
  const auto* source = static_cast<const Access*>(from);
  *static_cast<Access*>(to) = kIsConstant ? __ldg(source) : *source;
}

// Starts to bring a sector into L2. That shows in no result, so it may come before PdlWait.
DEVICE void PrefetchL2(const void* at) { asm volatile("prefetch.global.L2 [%0];" ::"l"(at)); }

// Starts a cp.async of 4, 8 or 16 bytes into shared memory, or of zeros if not `valid`. What the
// block will copy again is kept in L1.
template <int kBytes, bool kRepeats = false>
DEVICE void CpAsync(void* shared, const void* global, bool valid) {
#if __CUDA_ARCH__ >= 800
  const u32 to = SharedAddress(shared);
#define SHAPEVM_CP_ASYNC(cache)                                   \
  asm volatile(                                                   \
      "{ .reg .pred zeros; setp.eq.b32 zeros, %3, 0;\n"           \
      "cp.async." cache ".shared.global [%0], [%1], %2, zeros; }" \
      :                                                           \
      : "r"(to), "l"(global), "n"(kBytes), "r"(int(valid))        \
      : "memory")
  if constexpr (kBytes == 16 && !kRepeats) {
    SHAPEVM_CP_ASYNC("cg");
  } else {
    SHAPEVM_CP_ASYNC("ca");
  }
#undef SHAPEVM_CP_ASYNC
#else
  Vector<u32, kBytes / 4> words = {};
  if (valid) LoadReadOnly<kBytes>(&words, global);
  *static_cast<decltype(words)*>(shared) = words;
#endif
}

// Closes the group of copies that this thread has started since the last call.
DEVICE void CpAsyncCommit() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all of this thread's groups but the latest kPending.
template <int kPending>
DEVICE void CpAsyncWait() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
}

// A word that blocks pass to each other while they run. It orders no other access.
DEVICE u64 LoadRelaxed(const u64* from) {
  u64 word;
  asm volatile("ld.relaxed.gpu.global.u64 %0, [%1];" : "=l"(word) : "l"(from) : "memory");
  return word;
}

DEVICE void StoreRelaxed(u64* to, u64 word) {
  asm volatile("st.relaxed.gpu.global.u64 [%0], %1;" ::"l"(to), "l"(word) : "memory");
}

// A counter by which blocks hand over their other stores.
DEVICE u32 LoadAcquire(const u32* from) {
  u32 word;
  asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(word) : "l"(from) : "memory");
  return word;
}

DEVICE void IncrementRelease(u32* at) {
  asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(at) : "memory");
}

// Atomics on global or shared memory, for the types that CUDA has them for. Each returns the old
// value.

template <typename T>
DEVICE T AtomicAdd(T* at, T value) {
  return atomicAdd(at, value);
}

template <typename T>
DEVICE T AtomicMax(T* at, T value) {
  return atomicMax(at, value);
}

template <typename T>
DEVICE T AtomicExchange(T* at, T value) {
  return atomicExch(at, value);
}

template <typename T>
DEVICE T AtomicCompareExchange(T* at, T expected, T value) {
  return atomicCAS(at, expected, value);
}

// Floats.

DEVICE f32 Widen(f16 value) {
  f32 wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
  return wide;
}

DEVICE f16 RoundToF16(f32 value) {
  f16 half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half.bits) : "f"(value));
  return half;
}

DEVICE bf16 RoundToBF16(f32 value) {
#if __CUDA_ARCH__ >= 800
  bf16 half;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(half.bits) : "f"(value));
  return half;
#else
  const u32 bits = __float_as_uint(value);
  return {u16(value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
#endif
}

// Two halves in a word.
DEVICE u32 PackF16(f32 low, f32 high) {
#if __CUDA_ARCH__ >= 800
  u32 word;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
#else
  return RoundToF16(low).bits | u32(RoundToF16(high).bits) << 16;
#endif
}

DEVICE u32 PackBF16(f32 low, f32 high) {
#if __CUDA_ARCH__ >= 800
  u32 word;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
#else
  return RoundToBF16(low).bits | u32(RoundToBF16(high).bits) << 16;
#endif
}

// (a + b) * c for each half of the words, rounded twice.
DEVICE u32 AddAndMultiplyF16Pairs(u32 a, u32 b, u32 c) {
  asm("add.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(c));
  return a;
}

// Within 2 units in the last place. What would be subnormal is 0.
DEVICE f32 FastExp2(f32 value) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

// Within 1 unit in the last place. What would be subnormal is 0.
DEVICE f32 FastReciprocal(f32 value) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

// Turns -0 into 0, and every NaN into the one whose bits are 0x7fffffff.
DEVICE f32 Canonical(f32 value) {
  asm("add.rn.f32 %0, %0, 0f00000000;" : "+f"(value));
  return value;
}

// It never overflows, and its NaN is the canonical one.
DEVICE f32 MultiplyAddTowardZero(f32 a, f32 b, f32 c) {
  asm("fma.rz.f32 %0, %1, %2, %0;" : "+f"(c) : "f"(a), "f"(b));
  return c;
}

// NaN if either operand is, and -0 is below 0.
DEVICE f32 MaxOrNan(f32 a, f32 b) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a != a || b != b ? a + b : fmaxf(a, b);
#endif
}

DEVICE f32 MinOrNan(f32 a, f32 b) {
#if __CUDA_ARCH__ >= 800
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a != a || b != b ? a + b : fminf(a, b);
#endif
}

// Tensor cores.

// Loads four 8x8 matrices of halves. Lane i names row i % 8 of matrix i / 8, in shared memory.
template <bool kTranspose>
DEVICE void LdMatrix(u32 (&to)[4], const void* row) {
  if constexpr (kTranspose) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(SharedAddress(row))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(SharedAddress(row))
                 : "memory");
  }
}

// d[16x8] += a[16x16] * b[16x8], in the fragments of mma.m16n8k16. bf16 needs sm_80.
template <typename Half>
DEVICE void MmaSync(f32 (&d)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#if __CUDA_ARCH__ >= 800
#define SHAPEVM_MMA(type)                                                    \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                       \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (kSame<Half, f16>) {
    SHAPEVM_MMA("f16");
  } else {
    SHAPEVM_MMA("bf16");
  }
#undef SHAPEVM_MMA
#else
  static_assert(kSame<Half, f16>);
  for (int half = 0; half < 2; ++half) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(half == 0 ? b0 : b1));
  }
#endif
}

// tf32 needs sm_80.
DEVICE u32 RoundToTf32(f32 value) {
  u32 rounded;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(value));
  return rounded;
}

// d[16x8] += a[16x8] * b[8x8], in the fragments of mma.m16n8k8.
DEVICE void MmaSyncTf32(f32 (&d)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// Clusters, which need sm_90.

DEVICE void ClusterArrive() { asm volatile("barrier.cluster.arrive.aligned;" ::: "memory"); }

// Orders no access to memory, and so need not wait for the thread's stores.
DEVICE void ClusterArriveRelaxed() {
  asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
}

DEVICE void ClusterWait() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }

// The same place in another block of the cluster, in distributed shared memory.
template <typename T>
DEVICE T* MapSharedRank(T* shared, int rank) {
  asm("mapa.u64 %0, %0, %1;" : "+l"(shared) : "r"(rank));
  return shared;
}
