// Runs a row program: one pass over the columns for each reduction, and a last one that stores.
//
// A row whose columns fit in its team's registers is loaded once, and its values are carried from
// pass to pass. A long row may be split into parts. Those are either the blocks of a cluster, or
// independent blocks, and then each pass is a launch that leaves partial totals in memory.
#pragma once

#include "ops/kernels/combiners.cuh"
#include "ops/kernels/team.cuh"

template <typename Kernel>
class RowProgram {
 public:
  DEVICE RowProgram(const Kernel& kernel, Index block) : kernel_(kernel) {
    // A cluster's blocks are neighbors. Otherwise neighbors share a part, and so DRAM pages.
    const Index parts = Kernel::kInCluster ? Kernel::kClusterSize : 1;
    const Index row_block = Modulo(Quotient(block, parts), kernel.row_blocks);
    part_ = Kernel::kInCluster ? Modulo(block, parts) : Quotient(block, kernel.row_blocks);
    const Index row = row_block * Team::kRowsPerBlock + Team::Row();
    owns_row_ = row < kernel.rows;
    row_ = Min<Index>(row, kernel.rows - kRows);
  }

  DEVICE void Run() {
    // A norm is short and mostly precedes a matmul, which then has longer to load its weights.
    if constexpr (Kernel::kStoresElements) PdlLaunchDependents();
    if constexpr (Kernel::kFetches) {
      ForEachVector([&](Index column, bool, int i) { kernel_.Fetch(row_, column, carried_[i]); });
    }
    PdlWaitAndLaunchDependents();
    Reduce<0>();
    if constexpr (Kernel::kInCluster) ClusterArrive();
    if constexpr (Kernel::kLastPass == Kernel::kReductions) Store();
    if constexpr (Kernel::kInCluster) ClusterWait();  // Peers may still be reading our totals.
  }

 private:
  using Team = ::Team<Kernel>;
  static constexpr int kRows = Team::kRows;
  static constexpr int kColumns = Team::kColumns;
  static constexpr int kRunVectors = Kernel::kRunVectors;
  static constexpr int kVectors = Kernel::kChunks * kRunVectors;  // That a thread loads at once.
  static constexpr int kStride = Kernel::kColumnThreads * kRunVectors * kColumns;

  // Room for any combiner's state.
  using Cell = Vector<u32, Kernel::kStateBytes / 4>;
  struct Shared {
    Cell of_block[Kernel::kReductions];
    Cell of_warps[2][Kernel::kThreads / kWarpSize][Team::kRowThreads][kRows];
  };

  template <typename State>
  static DEVICE State& As(Cell& cell) {
    static_assert(sizeof(State) <= sizeof(Cell));
    return reinterpret_cast<State&>(cell);
  }

  // Calls visit(column, is_real, number) for each of this thread's vectors. One past the end
  // repeats the last column instead of branching, so that all loads overlap.
  template <typename Visit>
  DEVICE void ForEachVector(Visit visit) {
    const Index begin = part_ * kernel_.part_columns;
    const Index end = Min<Index>(begin + kernel_.part_columns, kernel_.columns);
    Index first = begin;
    do {
#pragma unroll
      for (int i = 0; i < kVectors; ++i) {
        const Index column = first + i / kRunVectors * kStride +
                             (Team::ColumnThread() * kRunVectors + i % kRunVectors) * kColumns;
        visit(Min<Index>(column, kernel_.columns - kColumns), column < end, i);
      }
      first += Kernel::kChunks * kStride;
    } while (!Kernel::kResident && first < end);
  }

  template <int kPass>
  DEVICE void Reduce() {
    if constexpr (kPass < Kernel::kReductions && kPass <= Kernel::kLastPass) {
      using Combiner = decltype(kernel_.CombinerOf(Pass<kPass>{}));
      typename Combiner::State states[kRows];
#pragma unroll
      for (int i = 0; i < kRows; ++i) states[i] = Combiner::Identity();

      if constexpr (kPass < Kernel::kFirstPass) {
        ReadPartials<kPass, Combiner>(states);
      } else {
        Accumulate<kPass, Combiner>(states);
      }
      JoinTeam<kPass, Combiner>(states);
      if constexpr (Kernel::kInCluster) JoinCluster<kPass, Combiner>(states[0]);

#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        totals_.Of(Pass<kPass>{})[i] = Combiner::Result(states[i]);
        if constexpr (kPass == Kernel::kLastPass) {
          if (Leads()) As<typename Combiner::State>(Partial(kPass, part_, i)) = states[i];
        }
      }
      Reduce<kPass + 1>();
    }
  }

  template <int kPass, typename Combiner>
  DEVICE void Accumulate(typename Combiner::State (&states)[kRows]) {
    typename Combiner::State runs[kRows];
    ForEachVector([&](Index column, bool is_real, int number) {
      Vector<typename Combiner::Value, Kernel::kVector> values;
      kernel_.Load(row_, column, Pass<kPass>{}, totals_, carried_[number], values);
      const bool starts_run = number % kRunVectors == 0;
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        if (starts_run) runs[i] = Combiner::Identity();
        auto state = Combiner::Lift(values[i], column);
        if (!starts_run) state = Combiner::Join(runs[i], state);
#pragma unroll
        for (int j = 1; j < kColumns; ++j) {
          state = Combiner::Join(state, Combiner::Lift(values[j], column + j));
        }
        runs[i] = is_real ? state : runs[i];
        if ((number + 1) % kRunVectors == 0) states[i] = Combiner::Join(states[i], runs[i]);
      }
    });
  }

  DEVICE Cell& Partial(int pass, Index part, int i) const {
    Cell* partials = reinterpret_cast<Cell*>(kernel_.partials);
    return partials[(pass * kernel_.parts + part) * kernel_.rows + row_ + i];
  }

  template <int kPass, typename Combiner>
  DEVICE void ReadPartials(typename Combiner::State (&states)[kRows]) const {
#pragma unroll 4
    for (Index part = Team::ColumnThread(); part < kernel_.parts; part += Kernel::kColumnThreads) {
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        states[i] =
            Combiner::Join(states[i], As<typename Combiner::State>(Partial(kPass, part, i)));
      }
    }
  }

  // Butterflies leave the very same bits in every lane.
  template <typename Combiner, int kFirst, int kEnd>
  static DEVICE void JoinLanes(typename Combiner::State& state) {
#pragma unroll
    for (int mask = kFirst; mask < kEnd; mask *= 2) {
      state = Combiner::Join(state, ShuffleXor(state, mask));
    }
  }

  template <int kPass, typename Combiner>
  static DEVICE void JoinTeam(typename Combiner::State (&states)[kRows]) {
    using State = typename Combiner::State;
    constexpr int kRowThreads = Team::kRowThreads;
#pragma unroll
    for (int i = 0; i < kRows; ++i) JoinLanes<Combiner, kRowThreads, Team::kLanes>(states[i]);
    if constexpr (Team::kWarps > 1) {
      // Passes alternate between two buffers, and so need one barrier each.
      auto& cells = SharedAs<Kernel, Shared>().of_warps[kPass % 2];
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        if (Lane() < kRowThreads) As<State>(cells[Warp()][Lane()][i]) = states[i];
      }
      SyncBlock();

      // The lanes that share a row divide the warps' totals among them.
      constexpr int kReaders =
          kWarpSize / kRowThreads < Team::kWarps ? kWarpSize / kRowThreads : Team::kWarps;
      const int first = Team::FirstWarp() + Lane() / kRowThreads % kReaders;
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        states[i] = As<State>(cells[first][Team::RowThread()][i]);
#pragma unroll
        for (int warp = kReaders; warp < Team::kWarps; warp += kReaders) {
          states[i] =
              Combiner::Join(states[i], As<State>(cells[first + warp][Team::RowThread()][i]));
        }
        JoinLanes<Combiner, kRowThreads, kRowThreads * kReaders>(states[i]);
      }
    }
  }

  // A cluster works on a single row.
  template <int kPass, typename Combiner>
  static DEVICE void JoinCluster(typename Combiner::State& state) {
    auto& own = As<typename Combiner::State>(SharedAs<Kernel, Shared>().of_block[kPass]);
    if (Thread() == 0) own = state;
    ClusterArrive();
    ClusterWait();
    state = *MapSharedRank(&own, Lane() % Kernel::kClusterSize);
    JoinLanes<Combiner, 1, Kernel::kClusterSize>(state);
  }

  DEVICE void Store() {
    if (Leads() && part_ == 0) kernel_.StoreRow(row_, totals_);
    if constexpr (Kernel::kStoresElements) {
      ForEachVector([&](Index column, bool is_real, int i) {
        if (is_real && owns_row_) kernel_.Store(row_, column, totals_, carried_[i]);
      });
    }
  }

  DEVICE bool Leads() const { return owns_row_ && Team::ColumnThread() == 0; }

  const Kernel& kernel_;
  Index row_;
  Index part_;
  bool owns_row_;  // If not, the thread shadows the last row to keep its warp whole.
  typename Kernel::Totals totals_;
  typename Kernel::Carried carried_[kVectors];
};

template <typename Kernel>
DEVICE void Reduce(const Kernel& kernel, Index block) {
  RowProgram<Kernel>(kernel, block).Run();
}
