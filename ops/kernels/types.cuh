// Element types and their traits, since kernels include no standard header.
#pragma once

#define DEVICE __device__ __forceinline__

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

// Halves are only stored. Arithmetic widens them to f32.
struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};

template <typename A, typename B>
constexpr bool kSame = false;
template <typename A>
constexpr bool kSame<A, A> = true;

template <bool kCondition, typename Then, typename Else>
struct Choice {
  using Type = Then;
};
template <typename Then, typename Else>
struct Choice<false, Then, Else> {
  using Type = Else;
};
template <bool kCondition, typename Then, typename Else>
using If = typename Choice<kCondition, Then, Else>::Type;

template <typename T>
constexpr bool kIsHalf = kSame<T, f16> || kSame<T, bf16>;
template <typename T>
constexpr bool kIsFloat = kSame<T, f32> || kSame<T, f64>;
template <typename T>
constexpr bool kIsSigned = kSame<T, i8> || kSame<T, i16> || kSame<T, i32> || kSame<T, i64>;

// The unsigned type that fills whole registers and holds a T.
template <typename T>
using Word = If<sizeof(T) <= 4, u32, u64>;

// Neighboring elements, aligned so that they move in as few instructions as possible.
template <typename T, int kSize>
struct alignas(sizeof(T) * kSize < 16 ? sizeof(T) * kSize : 16) Vector {
  T items[kSize];

  DEVICE T& operator[](int i) { return items[i]; }
  DEVICE const T& operator[](int i) const { return items[i]; }
};
