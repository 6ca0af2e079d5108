// Stands in for ops/kernels/intrinsics.cuh, which says what each function means.
#pragma once

#include "ops/kernels/types.cuh"
#include "tests/emulator/device/half.h"

namespace emulator = shapevm::emulator;

namespace shapevm::emulator {

inline u32 Exchange(Collective collective, u32 word, int source_lane = 0) {
  WordOperands operands = {word, source_lane};
  emulator_machine.services.join_warp(collective, &operands);
  return operands.word;
}

inline void CheckAligned(const void* address, int bytes, const char* file, int line) {
  if ((reinterpret_cast<u64>(address) & (bytes - 1)) == 0) return;
  emulator_machine.services.misaligned(address, bytes, file, line);
}

}  // namespace shapevm::emulator

// Default arguments that give a fault its place in the kernel's source.
#define EMULATOR_CALL_SITE const char *file = __builtin_FILE(), int line = __builtin_LINE()

// Barriers and shared memory.

inline void SyncBlock(EMULATOR_CALL_SITE) { emulator_machine.services.sync_block(file, line); }

inline void SyncWarp() {
  emulator_machine.services.join_warp(emulator::Collective::kSyncWarp, nullptr);
}

inline u8* SharedBytes() { return emulator_machine.shared; }

// Warp collectives.

inline u32 ShuffleWord(u32 word, int lane) {
  return emulator::Exchange(emulator::Collective::kShuffle, word, lane);
}

inline u32 ShuffleWordXor(u32 word, int mask) {
  return ShuffleWord(word, emulator_machine.lane ^ mask);
}

inline u32 ShuffleWordUp(u32 word, int distance) {
  const int lane = emulator_machine.lane;
  return ShuffleWord(word, lane < distance ? lane : lane - distance);
}

inline u32 Ballot(bool vote) { return emulator::Exchange(emulator::Collective::kBallot, vote); }
inline u32 WarpMax(u32 word) { return emulator::Exchange(emulator::Collective::kMax, word); }
inline u32 WarpSum(u32 word) { return emulator::Exchange(emulator::Collective::kSum, word); }

// Bits.

inline int PopCount(u32 word) { return __builtin_popcount(word); }
inline u32 PermuteBytes(u32 low, u32 high, u32 places) {
  const u64 bytes = u64(high) << 32 | low;
  u32 word = 0;
  for (int i = 0; i < 4; ++i) word |= u32(u8(bytes >> 8 * (places >> 4 * i & 7))) << 8 * i;
  return word;
}
inline u32 MultiplyHigh(u32 a, u32 b) { return u64(a) * b >> 32; }
inline u64 MultiplyHigh(u64 a, u64 b) { return static_cast<unsigned __int128>(a) * b >> 64; }

// Global memory. One thread runs at a time, so plain accesses are atomic and ordered.

template <int kBytes, bool kIsConstant = false>
inline void LoadReadOnly(void* to, const void* from, EMULATOR_CALL_SITE) {
  static_assert(kBytes == 1 || kBytes == 2 || kBytes == 4 || kBytes == 8 || kBytes == 16);
  emulator::CheckAligned(from, kBytes, file, line);
  __builtin_memcpy(to, from, kBytes);
}

inline u64 LoadRelaxed(const u64* from) {
  emulator_machine.services.poll();
  return *from;
}

inline void StoreRelaxed(u64* to, u64 word) { *to = word; }

inline u32 LoadAcquire(const u32* from) {
  emulator_machine.services.poll();
  return *from;
}

inline void IncrementRelease(u32* at) { ++*at; }

template <typename T>
inline T AtomicExchange(T* at, T value) {
  const T old = *at;
  *at = value;
  return old;
}

template <typename T>
inline T AtomicAdd(T* at, T value) {
  return AtomicExchange<T>(at, *at + value);
}

template <typename T>
inline T AtomicMax(T* at, T value) {
  return AtomicExchange(at, *at < value ? value : *at);
}

template <typename T>
inline T AtomicCompareExchange(T* at, T expected, T value) {
  return AtomicExchange(at, *at == expected ? value : *at);
}

// cp.async. Until its wait, a copy's destination holds poison.

template <int kBytes, bool kRepeats = false>
inline void CpAsync(void* shared, const void* global, bool valid, EMULATOR_CALL_SITE) {
  static_assert(kBytes == 4 || kBytes == 8 || kBytes == 16);
  emulator::CheckAligned(shared, kBytes, file, line);
  if (valid) emulator::CheckAligned(global, kBytes, file, line);
  emulator_machine.services.copy_async(shared, valid ? global : nullptr, kBytes);
}

inline void CpAsyncCommit() { emulator_machine.services.commit_copies(); }

template <int kPending>
inline void CpAsyncWait() {
  emulator_machine.services.wait_for_copies(kPending);
}

// Programmatic dependent launch. Launches never overlap here.

inline void PrefetchL2(const void*) {}

inline void PdlWait() {}
inline void PdlLaunchDependents() {}

// Floats.

inline f32 Widen(f16 value) { return emulator::WidenF16(value.bits); }
inline f16 RoundToF16(f32 value) { return {emulator::NarrowToF16(value)}; }
inline bf16 RoundToBF16(f32 value) { return {emulator::NarrowToBF16(value)}; }

inline u32 PackF16(f32 low, f32 high) {
  return RoundToF16(low).bits | u32(RoundToF16(high).bits) << 16;
}

inline u32 AddAndMultiplyF16Pairs(u32 a, u32 b, u32 c) {
  const auto half = [&](int shift) {
    const f16 sum = RoundToF16(Widen(f16{u16(a >> shift)}) + Widen(f16{u16(b >> shift)}));
    return Widen(sum) * Widen(f16{u16(c >> shift)});
  };
  return PackF16(half(0), half(16));
}

inline u32 PackBF16(f32 low, f32 high) {
  return RoundToBF16(low).bits | u32(RoundToBF16(high).bits) << 16;
}

// Ties round away from zero.
inline u32 RoundToTf32(f32 value) {
  return (value != value ? 0x7fffffff : emulator::BitsOf(value) + 0x1000) & 0xffffe000;
}

inline f32 Canonical(f32 value) {
  return value != value ? emulator::FloatOf(0x7fffffff) : value + 0.0f;
}

// The product is exact in f64.
inline f32 MultiplyAddTowardZero(f32 a, f32 b, f32 c) {
  const f64 exact = f64(a) * b + c;
  if (exact != exact) return emulator::FloatOf(0x7fffffff);
  const f32 nearest = f32(exact);
  return emulator::FloatOf(emulator::BitsOf(nearest) -
                           (__builtin_fabs(nearest) > __builtin_fabs(exact)));
}

inline f32 MaxOrNan(f32 a, f32 b) {
  if (a != a || b != b) return emulator::FloatOf(0x7fffffff);
  if (a == b) return emulator::FloatOf(emulator::BitsOf(a) & emulator::BitsOf(b));
  return a > b ? a : b;
}

inline f32 MinOrNan(f32 a, f32 b) {
  if (a != a || b != b) return emulator::FloatOf(0x7fffffff);
  if (a == b) return emulator::FloatOf(emulator::BitsOf(a) | emulator::BitsOf(b));
  return a < b ? a : b;
}

inline f32 FastExp2(f32 value) { return exp2f(value); }
inline f32 FastReciprocal(f32 value) { return 1 / value; }

// Tensor cores.

template <bool kTranspose>
inline void LdMatrix(u32 (&to)[4], const void* row, EMULATOR_CALL_SITE) {
  emulator::CheckAligned(row, 16, file, line);
  emulator::LoadMatricesOperands operands = {to, row};
  emulator_machine.services.join_warp(kTranspose ? emulator::Collective::kLoadMatricesTransposed
                                                 : emulator::Collective::kLoadMatrices,
                                      &operands);
}

template <typename Half>
inline void MmaSync(f32 (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  emulator::MultiplyOperands operands = {sums, a, {b0, b1}};
  emulator_machine.services.join_warp(
      kSame<Half, f16> ? emulator::Collective::kMultiplyF16 : emulator::Collective::kMultiplyBF16,
      &operands);
}

inline void MmaSyncTf32(f32 (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  emulator::MultiplyOperands operands = {sums, a, {b0, b1}};
  emulator_machine.services.join_warp(emulator::Collective::kMultiplyTf32, &operands);
}

// An sm_86 has no clusters, so a kernel that uses these fails to load.

void ClusterArrive();
void ClusterArriveRelaxed();
void ClusterWait();

template <typename T>
T* MapSharedRank(T* shared, int rank);
