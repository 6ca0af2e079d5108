#include "ops/kernels/attention/tiling.h"

#include <algorithm>

#include "base/math.h"

namespace shapevm {
namespace {

// Joining the parts takes a launch, which is as long as this many keys take.
constexpr int64_t kMinKeysToSplit = 512;

}  // namespace

int64_t AttentionTiling::SharedBytes() const {
  const int64_t depth = RoundUp(tile_depth, 64);
  const int64_t barriers = uses_tma() ? 32 : 0;
  return barriers +
         2 * (tile_rows * depth + (depth + RoundUp(tile_columns, 64)) * buffers() * tile_keys);
}

AttentionTiling TileAttention(const Job& job, const family::Attention& attention) {
  const jit::Target& target = job.target;
  const Core core = BestCore(job, job.group.exprs[attention.q].type);
  const bool is_wgmma = core == Core::kWgmma;
  AttentionTiling tiling{
      .core = core,
      .tile_depth = static_cast<int>(RoundUp(attention.depth, 16)),
      .tile_columns = static_cast<int>(RoundUp(attention.columns, is_wgmma ? 64 : 32))};

  // Taller tiles load the keys less often, but only long rows of keys make that matter.
  const auto blocks = [&](int rows) { return attention.batches * CeilDiv(attention.rows, rows); };
  const bool is_large =
      is_wgmma && attention.rows > 64 && attention.keys > 256 && blocks(128) >= target.sm_count;
  tiling.tile_rows = std::min(is_large ? 128 : 64, job.Threads(256) / kWarpSize * 16);

  const bool splits =
      attention.keys >= kMinKeysToSplit && 4 * blocks(tiling.tile_rows) <= target.sm_count;
  const int most_keys = tiling.tile_columns <= (is_wgmma ? 128 : 64) && !splits ? 128 : 64;
  tiling.tile_keys = std::clamp(PowerOfTwoAbove(attention.keys), 16, most_keys);
  while (true) {
    const int64_t tiles = CeilDiv(attention.keys, tiling.tile_keys);
    const int64_t parts =
        splits ? std::min(tiles, 2 * target.sm_count / blocks(tiling.tile_rows)) : 1;
    tiling.part_keys = CeilDiv(tiles, parts) * tiling.tile_keys;
    tiling.parts = CeilDiv(attention.keys, tiling.part_keys);
    if (tiling.SharedBytes() <= target.max_shared_bytes ||
        tiling.tile_rows + tiling.tile_keys == 32)
      return tiling;
    (tiling.tile_keys >= tiling.tile_rows ? tiling.tile_keys : tiling.tile_rows) /= 2;
  }
}

}  // namespace shapevm
