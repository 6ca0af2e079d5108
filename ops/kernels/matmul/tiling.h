// Chooses a matmul's core and tiles.
#pragma once

#include <vector>

#include "ops/kernels/matmul/operand.h"

namespace shapevm {

// A matmul, and how its operands lie in memory.
struct Product {
  Product(const Job& job, const family::Matmul& matmul, bool is_3xtf32 = false);

  // Tensor cores can transpose only halves.
  static bool IsKMajor(const Operand& operand) {
    return operand.along_inner || !IsHalf(operand.type);
  }

  // Whether wgmma would take tf32 rows from registers, since TMA cannot load and round them.
  bool RoundsRowsLate() const { return a.type == DType::kF32 && !is_3xtf32 && !a.MayUseTma(); }

  // Declares the sizes and constants that TileOrigin needs.
  void DeclareTiles(Emitter& emitter, int64_t rows, int64_t columns, int64_t inner) const;

  Stores Results(const Job& job) const;

  const family::Matmul& sizes;
  Operand a;
  Operand b;
  bool is_3xtf32;  // See tf32x3.cuh.
};

// The sizes that a cost model ranks tilings for.
struct Workload {
  int64_t batches;
  int64_t rows;
  int64_t columns;
  int64_t inner;
  std::optional<int> splits;  // If split-K is settled.

  bool operator==(const Workload&) const = default;
};

struct MatmulTiling {
  Core core;
  int threads;
  int tile_rows;
  int tile_columns;
  int tile_inner;
  int stages = 2;
  int64_t shared_bytes = 0;
  int blocks_per_sm = 0;
  int splits = 1;  // For split-K: within a cluster for wgmma, and else through memory.

  // What a thread sums on the scalar cores, and a warp with mma.sync.
  int part_rows = 0;
  int part_columns = 0;

  // For wgmma.
  int producer_registers = 0;  // Of a thread, or 0 if all have as many.
  int consumer_registers = 0;
  int segments_ahead = 0;

  double time = 0;             // As the core's cost model has it, in that model's unit.
  bool only_if_timed = false;  // The cost model may not choose it.

  // Among the tilings with the same core and split-K.
  TilingId Id() const;

  // Of a family::Matmul or a Workload.
  auto Tiles(const auto& sizes) const {
    return sizes.batches * CeilDiv(sizes.rows, tile_rows) * CeilDiv(sizes.columns, tile_columns);
  }
};

struct MatmulTilings {
  MatmulTiling chosen;
  std::vector<TilingId> best;  // As in Kernel. All give the same bits.
};

MatmulTilings TileMatmul(const Job& job, const Product& product);

// The SMs that clusters of this size can fill. Large ones leave some of each GPC unused.
inline int64_t UsableSms(const jit::Target& target, int cluster) {
  return cluster > 2 ? target.sm_count * 7 / 8 : target.sm_count;
}

// In hopper_tiling.cc: each tiling that fits, with its time.
std::vector<MatmulTiling> WgmmaTilings(const Job& job, const Product& product,
                                       const Workload& workload);

}  // namespace shapevm
