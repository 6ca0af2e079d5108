// The Combiners of ops/ir/scalar_op.h. Each joins States, in any order.
#pragma once

#include "ops/kernels/prelude.cuh"

// For those whose state is just a value.
template <typename T>
struct Plain {
  using Value = T;
  using State = T;
  static DEVICE T Lift(T value, Index) { return value; }
  static DEVICE T Result(T state) { return state; }
};

template <typename T>
struct SumOf : Plain<T> {
  static DEVICE T Identity() { return 0; }
  static DEVICE T Join(T a, T b) { return Add(a, b); }
};

template <typename T>
struct ProductOf : Plain<T> {
  static DEVICE T Identity() { return 1; }
  static DEVICE T Join(T a, T b) { return Mul(a, b); }
};

template <typename T>
struct MinOf : Plain<T> {
  static DEVICE T Identity() { return Highest<T>(); }
  static DEVICE T Join(T a, T b) { return Min(a, b); }
};

template <typename T>
struct MaxOf : Plain<T> {
  static DEVICE T Identity() { return Lowest<T>(); }
  static DEVICE T Join(T a, T b) { return Max(a, b); }
};

template <typename T>
struct ReplaceOf : Plain<T> {
  static DEVICE T Join(T, T later) { return later; }
};

template <typename T, bool kLargest>
struct ArgOf {
  using Value = T;
  struct State {
    T value;
    Index position;
  };

  static DEVICE State Lift(T value, Index position) { return {value, position}; }
  static DEVICE Index Result(State state) { return state.position; }
  static DEVICE State Identity() {
    return {kLargest ? Lowest<T>() : Highest<T>(), Highest<Index>()};
  }

  static DEVICE bool Beats(T a, T b) { return (kLargest ? a > b : a < b) || (a != a && b == b); }
  static DEVICE State Join(State a, State b) {
    const bool first =
        Beats(a.value, b.value) || (!Beats(b.value, a.value) && a.position < b.position);
    return first ? a : b;
  }
};

template <typename T>
using ArgMinOf = ArgOf<T, false>;
template <typename T>
using ArgMaxOf = ArgOf<T, true>;
