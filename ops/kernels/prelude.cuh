// What every kernel starts from. The source defines Index, as i32 or i64, before it includes this.
#pragma once

#include "ops/kernels/dequantize.cuh"
#include "ops/kernels/scalar.cuh"

constexpr int kWarpSize = 32;

// The logical blocks that one launch covers, as jit/launch/gate.h folds them.
struct Window {
  u64 first;
  u64 end;

  DEVICE u64 Block() const {
    return first + blockIdx.x + gridDim.x * (blockIdx.y + u64(gridDim.y) * blockIdx.z);
  }
};

// Every kernel calls this before it touches anything but constants.
DEVICE void PdlWaitAndLaunchDependents() {
  PdlWait();
  PdlLaunchDependents();
}

DEVICE int Thread() { return threadIdx.x; }
DEVICE int Lane() { return threadIdx.x % kWarpSize; }
DEVICE int Quad() { return Lane() / 4; }
DEVICE int QuadLane() { return Lane() % 4; }
DEVICE int Warp() { return threadIdx.x / kWarpSize; }

// The block's shared memory, for which the host must have asked.
template <typename Kernel, typename Layout>
DEVICE Layout& SharedAs() {
  static_assert(sizeof(Layout) <= Kernel::kSharedBytes);
  return *reinterpret_cast<Layout*>(SharedBytes());
}

// A tag that picks one of a series of hooks.
template <int kNumber>
struct Pass {};

// Division of indices that are not negative, by a constant or by a Divisor.

DEVICE Index Quotient(Index a, Index b) { return Word<Index>(a) / Word<Index>(b); }
DEVICE Index Modulo(Index a, Index b) { return Word<Index>(a) % Word<Index>(b); }

// A value above 1, with the multiplier and the shift that divide by it.
struct Divisor {
  Word<Index> value;
  Word<Index> multiplier;
  Word<Index> shift;
};

DEVICE Index Quotient(Index a, const Divisor& b) {
  return MultiplyHigh(Word<Index>(a), b.multiplier) >> b.shift;
}
DEVICE Index Modulo(Index a, const Divisor& b) { return a - Quotient(a, b) * b.value; }

// Host memory in which a kernel reports an index out of range. A size of 0 means no fault.
struct alignas(16) Fault {
  i64 index;
  i64 size;
};

// Always gives a valid index, since an illegal address would end CUDA for the whole process.
DEVICE Index CheckIndex(i64 index, Index size, bool matters, bool from_end, Fault* fault) {
  const i64 wrapped = from_end && index < 0 ? index + size : index;
  if (u64(wrapped) < u64(size)) return Index(wrapped);
  if (matters) *fault = {index, size};
  return 0;
}

// Whether any launch writes the memory that is loaded.
enum Mutability { kVariable, kConstant };

template <Mutability kMutability, typename T>
DEVICE T LoadScalar(const T* from, bool guard = true) {
  T value = {};
  if (guard) LoadReadOnly<sizeof(T), kMutability == kConstant>(&value, from);
  return value;
}

// `from` is aligned to kAccessBytes, as is `to` below.
template <Mutability kMutability, int kSize, int kAccessBytes, typename T>
DEVICE Vector<T, kSize> LoadVector(const T* from, bool guard = true) {
  Vector<T, kSize> values = {};
  if constexpr (kAccessBytes == sizeof values) {  // A loop of one step takes longer to compile.
    // Whole words, since the compiler would take guarded halves apart and pack them again.
    If<kAccessBytes % 4 == 0, Vector<u32, (kAccessBytes + 3) / 4>, Vector<T, kSize>> words = {};
    if (guard) LoadReadOnly<kAccessBytes, kMutability == kConstant>(&words, from);
    values = Bitcast<Vector<T, kSize>>(words);
  } else {
#pragma unroll
    for (int i = 0; i < kSize; i += kAccessBytes / sizeof(T)) {
      if (guard) LoadReadOnly<kAccessBytes, kMutability == kConstant>(&values[i], from + i);
    }
  }
  return values;
}

template <typename Half>
DEVICE u32 Pack(f32 low, f32 high) {
  return kSame<Half, f16> ? PackF16(low, high) : PackBF16(low, high);
}

template <typename Half, int kSize>
DEVICE Vector<Half, kSize> Narrow(const Vector<f32, kSize>& values) {
  Vector<u32, kSize / 2> words;
#pragma unroll
  for (int i = 0; i < kSize / 2; ++i) words[i] = Pack<Half>(values[2 * i], values[2 * i + 1]);
  return Bitcast<Vector<Half, kSize>>(words);
}

template <int kAccessBytes, int kSize, typename T>
DEVICE void StoreVector(T* to, const Vector<T, kSize>& values) {
  using Access = If<kAccessBytes % 4 != 0, Vector<T, kAccessBytes / sizeof(T)>,
                    Vector<u32, (kAccessBytes + 3) / 4>>;
  if constexpr (kAccessBytes == sizeof values) {
    *reinterpret_cast<Access*>(to) = reinterpret_cast<const Access&>(values);
  } else {
#pragma unroll
    for (int i = 0; i < kSize; i += kAccessBytes / sizeof(T)) {
      *reinterpret_cast<Access*>(to + i) = reinterpret_cast<const Access&>(values[i]);
    }
  }
}

// Applies a shuffle of one word to a value of any size.
template <typename T, typename ShuffleOne>
DEVICE T ShuffleWords(T value, ShuffleOne shuffle_one) {
  if constexpr (sizeof(T) < 4) {
    return T(shuffle_one(u32(value)));
  } else {
    auto words = Bitcast<Vector<u32, sizeof(T) / 4>>(value);
#pragma unroll
    for (int i = 0; i < sizeof(T) / 4; ++i) words[i] = shuffle_one(words[i]);
    return Bitcast<T>(words);
  }
}

template <typename T>
DEVICE T Shuffle(T value, int lane) {
  return ShuffleWords(value, [=](u32 word) { return ShuffleWord(word, lane); });
}

template <typename T>
DEVICE T ShuffleXor(T value, int mask) {
  return ShuffleWords(value, [=](u32 word) { return ShuffleWordXor(word, mask); });
}

template <typename T>
DEVICE T ShuffleUp(T value, int distance) {
  return ShuffleWords(value, [=](u32 word) { return ShuffleWordUp(word, distance); });
}
