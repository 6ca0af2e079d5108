// Joins updates into the elements that their indices name. A thread takes one update.
//
// Where updates may meet and no atomic will do, three launches keep the result independent of
// timing: the first clears the heads of the elements concerned, the second enters each update
// there, and in the third one thread per element applies them. Updates are numbered from 1, so 0 is
// none.
#pragma once

#include "ops/kernels/combiners.cuh"

enum class Step { kDirect, kAtomic, kClear, kEnter, kApply };

template <typename Combiner, typename T>
DEVICE void JoinAtomically(T* at, T value) {
  if constexpr (kSame<Combiner, SumOf<T>>) {
    AtomicAdd(reinterpret_cast<Wrapping<T>*>(at), Wrapping<T>(value));
  } else {
    Word<T> expected = 0;
    while (true) {
      const Word<T> joined = Bitcast<Word<T>>(Combiner::Join(Bitcast<T>(expected), value));
      const Word<T> found = AtomicCompareExchange(reinterpret_cast<Word<T>*>(at), expected, joined);
      if (found == expected) return;
      expected = found;
    }
  }
}

// Sorts a linked list of updates by number, one bit at a time, and returns its new head.
template <typename Number>
DEVICE Number SortList(Number head, Number* next, Number highest) {
  if (next[head] == 0) return head;
  for (Number bit = 1; bit <= highest; bit *= 2) {
    Number clear = 0;
    Number set = 0;
    Number* clear_end = &clear;
    Number* set_end = &set;
    for (Number number = head; number != 0; number = next[number]) {
      Number*& end = number & bit ? set_end : clear_end;
      *end = number;
      end = &next[number];
    }
    *set_end = 0;
    *clear_end = set;
    head = clear;
  }
  return head;
}

// `which` picks the hooks.
template <typename Kernel, typename Which>
DEVICE void Update(const Kernel& kernel, Index block, Which which) {
  using Combiner = typename Kernel::Combiner;
  using Value = typename Combiner::Value;
  using Stored = typename Kernel::Stored;
  using Number = typename Kernel::Number;
  constexpr bool kReplaces = kSame<Combiner, ReplaceOf<Value>>;

  const Index column = block * Kernel::kThreads + Thread();
  if (column >= kernel.columns) return;
  const Number number = column + 1;
  Index index;
  Stored update;
  kernel.Load(column, which, index, update);
  if (index < 0) return;  // It was out of range, which Load has reported.
  Stored& element = kernel.Elements(which)[index];

  if constexpr (Kernel::kStep == Step::kDirect) {
    element = Cast<Stored>(Combiner::Join(Cast<Value>(element), Cast<Value>(update)));
  } else if constexpr (Kernel::kStep == Step::kAtomic) {
    JoinAtomically<Combiner>(&element, update);
  } else if constexpr (Kernel::kStep == Step::kClear) {
    kernel.heads[index] = 0;
  } else if constexpr (Kernel::kStep == Step::kEnter && kReplaces) {
    AtomicMax(&kernel.heads[index], number);
  } else if constexpr (Kernel::kStep == Step::kEnter) {
    kernel.next[number] = AtomicExchange(&kernel.heads[index], number);
  } else if constexpr (kReplaces) {
    if (kernel.heads[index] == number) element = update;
  } else if (kernel.heads[index] == number) {
    Value total = Cast<Value>(element);
    Number each = kIsFloat<Value> ? SortList<Number>(number, kernel.next, kernel.columns) : number;
    for (; each != 0; each = kernel.next[each]) {
      kernel.Load(each - 1, which, index, update);
      total = Combiner::Join(total, Cast<Value>(update));
    }
    element = Cast<Stored>(total);
  }
}

// Blocks take turns at a pair of scatters.
template <typename Kernel>
DEVICE void Scatter(const Kernel& kernel, Index block) {
  constexpr int kUpdates = Kernel::kUpdates;
  PdlWaitAndLaunchDependents();
  if (Modulo(block, kUpdates) == 0) {
    Update(kernel, Quotient(block, kUpdates), Pass<0>{});
  } else {
    Update(kernel, Quotient(block, kUpdates), Pass<kUpdates - 1>{});
  }
}
