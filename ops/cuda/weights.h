// Device copies of constants, plain or folded, which the executors of one runtime share.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "jit/driver/memory.h"
#include "ops/ir/region.h"
#include "ops/ir/tensor.h"

namespace shapevm {

// What a weight is made from.
struct Recipe {
  std::shared_ptr<const Region> fold;  // Null for a plain copy of the one source.
  std::vector<Tensor> sources;
  int64_t bytes;

  bool operator==(const Recipe& other) const;

  template <typename H>
  friend H AbslHashValue(H state, const Recipe& recipe) {
    for (const Tensor& source : recipe.sources) state = H::combine(std::move(state), source.data());
    return H::combine(std::move(state), recipe.fold ? recipe.fold->hash() : 0);
  }
};

// Thread safe. A weight lives as long as some plan holds it.
class Weights {
 public:
  // Fills `memory` as recipe number `index` says.
  using Make = absl::FunctionRef<absl::Status(size_t index, void* memory)>;

  // Memory for each recipe, or null where it has not been made.
  std::vector<jit::DeviceMemory> Find(absl::Span<const Recipe> recipes);

  // Memory for each recipe. The missing ones are made together: `allocate` gives one block for
  // them all, `make` starts each, and `finish` waits, so that any stream may read them afterwards.
  absl::StatusOr<std::vector<jit::DeviceMemory>> Acquire(
      absl::Span<const Recipe> recipes,
      absl::FunctionRef<absl::StatusOr<jit::DeviceMemory>(int64_t bytes)> allocate, Make make,
      absl::FunctionRef<absl::Status()> finish);

  int64_t bytes() const { return *bytes_; }

 private:
  class Block;

  std::vector<jit::DeviceMemory> FindLocked(absl::Span<const Recipe> recipes) const;

  std::mutex mutex_;
  absl::flat_hash_map<Recipe, std::weak_ptr<void>> weights_;
  std::shared_ptr<std::atomic<int64_t>> bytes_ = std::make_shared<std::atomic<int64_t>>(0);
};

}  // namespace shapevm
