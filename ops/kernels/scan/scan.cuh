// Running sums and products. A team scans one tile of its rows in registers, and where a row has
// several tiles they form a chain, with decoupled look-back. Each element is read and written once.
#pragma once

#include "ops/kernels/combiners.cuh"
#include "ops/kernels/scan/look_back.cuh"
#include "ops/kernels/team.cuh"

// A thread holds kItems neighboring columns in each of kChunks chunks. Within a chunk, a warp's
// threads lie side by side, and a warp's chunks follow one another.
template <typename Kernel>
class TileScan {
 public:
  DEVICE TileScan(const Kernel& kernel, Index block) : kernel_(kernel) {
    if constexpr (Kernel::kChained) {
      // Tiles are handed out as blocks start, so a block only ever waits for ones that are running.
      Index& ticket = SharedAs<Kernel, Shared>().ticket;
      if (Thread() == 0) ticket = AtomicAdd<u64>(kernel.statuses, 1);
      SyncBlock();
      block = ticket;
    }
    tile_ = Quotient(block, kernel.row_blocks);
    first_row_ = Modulo(block, kernel.row_blocks) * Team::kRowsPerBlock;
    const int warp = Team::ColumnThread() / kColumnLanes;
    first_column_ =
        ((tile_ * Team::kWarps + warp) * kChunks * kColumnLanes + ColumnLane()) * kItems;
  }

  DEVICE void Run() {
    Load();
    T totals[kRows];
#pragma unroll
    for (int row = 0; row < kRows; ++row) totals[row] = ScanWarp(row);
    if constexpr (Team::kWarps > 1 || Kernel::kChained) AddEarlierWarps(totals);
    Store();
  }

 private:
  using Team = ::Team<Kernel>;
  using Combiner = typename Kernel::Combiner;
  using T = typename Combiner::Value;
  static constexpr int kRows = Team::kRows;
  static constexpr int kChunks = Kernel::kChunks;
  static constexpr int kItems = Kernel::kItems;
  static constexpr int kColumnLanes = Team::kLanes / Team::kRowThreads;
  static constexpr int kTeamRows = Team::kRowThreads * kRows;

  struct Shared {
    Index ticket;
    T before_tile[kTeamRows];
    T of_warps[Kernel::kThreads / kWarpSize][kTeamRows];
  };

  static DEVICE int ColumnLane() { return Team::ColumnThread() % kColumnLanes; }
  DEVICE Index Column(int chunk, int i) const {
    return first_column_ + chunk * kColumnLanes * kItems + i;
  }

  // Columns past the end repeat the last. Nothing that is stored depends on them.
  DEVICE void Load() {
    const Index row = Min<Index>(first_row_ + Team::Row(), kernel_.rows - kRows);
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
#pragma unroll
      for (int i = 0; i < kItems; i += Team::kColumns) {
        Vector<T, Kernel::kVector> values;
        kernel_.Load(row, Min<Index>(Column(chunk, i), kernel_.columns - Team::kColumns), values);
#pragma unroll
        for (int j = 0; j < Kernel::kVector; ++j)
          items_[j % kRows][chunk][i + j / kRows] = values[j];
      }
    }
  }

  // Scans each chunk, finds what precedes it within the warp, and returns the warp's total.
  DEVICE T ScanWarp(int row) {
    T total = Combiner::Identity();
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      T(&items)[kItems] = items_[row][chunk];
#pragma unroll
      for (int i = 1; i < kItems; ++i) items[i] = Combiner::Join(items[i - 1], items[i]);
      T through = items[kItems - 1];
      before_[row][chunk] = total;
      if constexpr (kColumnLanes > 1) {
#pragma unroll
        for (int distance = 1; distance < kColumnLanes; distance *= 2) {
          const T earlier = ShuffleUp(through, distance * Team::kRowThreads);
          if (ColumnLane() >= distance) through = Combiner::Join(earlier, through);
        }
        const T earlier = ShuffleUp(through, Team::kRowThreads);
        if (ColumnLane() > 0) before_[row][chunk] = Combiner::Join(total, earlier);
        through = Shuffle(through, Lane() + (kColumnLanes - 1 - ColumnLane()) * Team::kRowThreads);
      }
      total = Combiner::Join(total, through);
    }
    return total;
  }

  static DEVICE T TotalOfWarps(int count, int team_row) {
    T total = Combiner::Identity();
#pragma unroll
    for (int warp = 0; warp < Team::kWarps; ++warp) {
      const T next = SharedAs<Kernel, Shared>().of_warps[Team::FirstWarp() + warp][team_row];
      if (warp < count) total = Combiner::Join(total, next);
    }
    return total;
  }

  DEVICE void AddEarlierWarps(const T (&totals)[kRows]) {
    Shared& shared = SharedAs<Kernel, Shared>();
    const int first = Team::RowThread() * kRows;
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      if (ColumnLane() == 0) shared.of_warps[Warp()][first + row] = totals[row];
    }
    SyncBlock();
    if constexpr (Kernel::kChained) FindEarlierTiles();

#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      T earlier = TotalOfWarps(Warp() - Team::FirstWarp(), first + row);
      if constexpr (Kernel::kChained)
        earlier = Combiner::Join(shared.before_tile[first + row], earlier);
#pragma unroll
      for (int chunk = 0; chunk < kChunks; ++chunk) {
        before_[row][chunk] = Combiner::Join(earlier, before_[row][chunk]);
      }
    }
  }

  // In a chain, the block is one team.
  DEVICE void FindEarlierTiles() const {
    constexpr int kLanes =
        Kernel::kThreads / kTeamRows < kWarpSize ? Kernel::kThreads / kTeamRows : kWarpSize;
    const int row = Thread() / kLanes;
    if (row < kTeamRows) {
      auto* chain = reinterpret_cast<TileStatus<T>*>(kernel_.statuses + 1) +
                    (first_row_ + row) * kernel_.tiles;
      const T before = LookBack<Combiner, kLanes>(chain, tile_, TotalOfWarps(Team::kWarps, row));
      if (Thread() % kLanes == 0) SharedAs<Kernel, Shared>().before_tile[row] = before;
    }
    SyncBlock();
  }

  DEVICE T Result(int row, int chunk, int i) const {
    const int last = i - Kernel::kExclusive;
    return last < 0 ? before_[row][chunk]
                    : Combiner::Join(before_[row][chunk], items_[row][chunk][last]);
  }

  DEVICE void Store() const {
    const Index row = first_row_ + Team::Row();
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
#pragma unroll
      for (int i = 0; i < kItems; i += Team::kColumns) {
        Vector<T, Kernel::kVector> values;
#pragma unroll
        for (int j = 0; j < Kernel::kVector; ++j)
          values[j] = Result(j % kRows, chunk, i + j / kRows);
        const Index column = Column(chunk, i);
        if (row < kernel_.rows && column < kernel_.columns) kernel_.Store(row, column, values);
      }
    }
  }

  const Kernel& kernel_;
  Index tile_;
  Index first_row_;  // Of the block.
  Index first_column_;
  T items_[kRows][kChunks][kItems];
  T before_[kRows][kChunks];
};

template <typename Kernel>
DEVICE void Scan(const Kernel& kernel, Index block) {
  TileScan<Kernel>(kernel, block).Run();
}
