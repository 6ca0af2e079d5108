// What the stages of a sort share. Each turns a row into sorted runs of its best entries, and the
// last leaves a single run.
#pragma once

#include "ops/kernels/prelude.cuh"

// Maps values to unsigned keys of the same order, with NaN on top and -0 equal to 0.
template <typename Key, typename T>
DEVICE Key OrderedKey(T value) {
  constexpr Word<T> kSign = Word<T>(1) << (8 * sizeof(Word<T>) - 1);
  using Signed = If<sizeof(T) <= 4, i32, i64>;
  if constexpr (kIsFloat<T>) {
    Signed bits;
    if constexpr (kSame<T, f32>) {
      bits = Bitcast<i32>(Canonical(value));
    } else {
      bits = value != value ? Highest<i64>() : value == 0 ? 0 : Bitcast<i64>(value);
    }
    return Word<T>(bits) ^ (Word<T>(bits >> (8 * sizeof(T) - 1)) | kSign);
  } else {
    return kIsSigned<T> ? Word<T>(Signed(value)) ^ kSign : Word<T>(value);
  }
}

// An element and its column. No two of a row tie, so any sorting network is stable.
template <typename Key>
struct alignas(2 * sizeof(Key)) Entry {
  Key inverted_column;
  Key key;  // Higher is better.

  static DEVICE Entry Of(Key key, Index column) { return {~Key(column), key}; }
  DEVICE Index column() const { return Index(~inverted_column); }

  DEVICE bool Beats(Entry other) const {
    if constexpr (sizeof(Key) == 4) {
      return (u64(key) << 32 | inverted_column) > (u64(other.key) << 32 | other.inverted_column);
    } else {
      return key != other.key ? key > other.key : inverted_column > other.inverted_column;
    }
  }
};

// One row as a stage sees it. The first stage reads through the Load hook and the last writes
// through the Store hook. Between stages, entries lie in scratch memory.
template <typename Kernel>
class StageRow {
 public:
  using Key = typename Kernel::Key;
  using Entry = ::Entry<Key>;

  DEVICE StageRow(const Kernel& kernel, Index row) : kernel_(kernel), row_(row) {}

  DEVICE Entry Read(Index at) const {
    return reinterpret_cast<const Entry*>(kernel_.from)[row_ * kernel_.length + at];
  }

  // Places past the end get the worst key, and lose its ties by their place.
  DEVICE void LoadKeys(Index at, Key* keys) const {
    const Index clamped = Min<Index>(at, kernel_.length - Kernel::kVector);
    if constexpr (Kernel::kFirst) {
      Vector<typename Kernel::Value, Kernel::kVector> values;
      kernel_.Load(row_, clamped, values);
#pragma unroll
      for (int i = 0; i < Kernel::kVector; ++i) {
        keys[i] = Kernel::kLargest ? OrderedKey<Key>(values[i]) : ~OrderedKey<Key>(values[i]);
      }
    } else {
      keys[0] = Read(clamped).key;
    }
#pragma unroll
    for (int i = 0; i < Kernel::kVector; ++i) keys[i] = at < kernel_.length ? keys[i] : 0;
  }

  DEVICE void Write(Index at, Entry entry) const {
    if constexpr (Kernel::kLast) {
      kernel_.Store(row_, at, entry.column());
    } else {
      reinterpret_cast<Entry*>(kernel_.to)[row_ * kernel_.result_length + at] = entry;
    }
  }

 private:
  const Kernel& kernel_;
  Index row_;
};

// The tile of a row that a team of Kernel::kTeam neighboring threads holds, kItems to a thread.
template <typename Kernel>
struct Tile {
  static constexpr int kSize = Kernel::kTeam * Kernel::kItems;

  // Teams past the end shadow the last tile, and write nothing.
  DEVICE Tile(const Kernel& kernel, Index block) {
    const Index wanted = block * (Kernel::kThreads / Kernel::kTeam) + Team();
    const Index number = Min<Index>(wanted, kernel.rows * kernel.tiles - 1);
    row = Quotient(number, kernel.tiles);
    first = Modulo(number, kernel.tiles) * kSize;
    first_result = Modulo(number, kernel.tiles) * kernel.kept;
    kept = wanted == number ? Min<Index>(kernel.kept, kernel.length - first) : 0;
  }

  static DEVICE int Team() { return threadIdx.x / Kernel::kTeam; }
  static DEVICE int Member() { return threadIdx.x % Kernel::kTeam; }

  // A thread loads an item from its own first place in the tile, plus the item's offset.
  static DEVICE int FirstPlace() { return Member() * Kernel::kVector; }
  static DEVICE int Offset(int item) {
    return item / Kernel::kVector * Kernel::kTeam * Kernel::kVector + item % Kernel::kVector;
  }
  DEVICE Index Column(int item) const { return first + FirstPlace() + Offset(item); }

  static DEVICE void Sync() { Kernel::kTeam <= kWarpSize ? SyncWarp() : SyncBlock(); }

  Index row;
  Index first;
  Index first_result;
  int kept;
};
