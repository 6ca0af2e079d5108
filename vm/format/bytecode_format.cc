#include "vm/format/bytecode_format.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace shapevm::vm::format {

uint64_t Checksum(absl::Span<const absl::string_view> pieces) {
  if (pieces.size() == 1) return XXH3_64bits(pieces[0].data(), pieces[0].size());
  XXH3_state_t state{};
  XXH3_64bits_reset(&state);
  for (const absl::string_view piece : pieces) {
    if (!piece.empty()) XXH3_64bits_update(&state, piece.data(), piece.size());
  }
  return XXH3_64bits_digest(&state);
}

}  // namespace shapevm::vm::format
