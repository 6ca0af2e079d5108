#include "ops/cuda/weights.h"

#include <algorithm>

#include "base/math.h"
#include "base/status.h"
#include "ops/plan/arena.h"

namespace shapevm {

bool Recipe::operator==(const Recipe& other) const {
  const auto same = [](const Tensor& a, const Tensor& b) {
    return a.buffer == b.buffer && a.dtype == b.dtype && a.view == b.view;
  };
  const bool same_fold = fold && other.fold ? *fold == *other.fold : fold == other.fold;
  return same_fold && std::ranges::equal(sources, other.sources, same);
}

// Counts its bytes while it lives.
class Weights::Block {
 public:
  Block(jit::DeviceMemory memory, int64_t bytes, std::shared_ptr<std::atomic<int64_t>> total)
      : memory_(std::move(memory)), bytes_(bytes), total_(std::move(total)) {
    *total_ += bytes_;
  }
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block() { *total_ -= bytes_; }

  void* At(int64_t offset) const { return static_cast<std::byte*>(memory_.get()) + offset; }

 private:
  jit::DeviceMemory memory_;
  int64_t bytes_;
  std::shared_ptr<std::atomic<int64_t>> total_;
};

std::vector<jit::DeviceMemory> Weights::FindLocked(absl::Span<const Recipe> recipes) const {
  std::vector<jit::DeviceMemory> found;
  found.reserve(recipes.size());
  for (const Recipe& recipe : recipes) {
    const auto entry = weights_.find(recipe);
    found.push_back(entry == weights_.end() ? nullptr : entry->second.lock());
  }
  return found;
}

std::vector<jit::DeviceMemory> Weights::Find(absl::Span<const Recipe> recipes) {
  const std::lock_guard lock(mutex_);
  return FindLocked(recipes);
}

absl::StatusOr<std::vector<jit::DeviceMemory>> Weights::Acquire(
    absl::Span<const Recipe> recipes,
    absl::FunctionRef<absl::StatusOr<jit::DeviceMemory>(int64_t bytes)> allocate, Make make,
    absl::FunctionRef<absl::Status()> finish) {
  const std::lock_guard lock(mutex_);
  std::vector<jit::DeviceMemory> found = FindLocked(recipes);
  std::vector<std::pair<size_t, int64_t>> missing;  // A recipe's number and its offset.
  int64_t bytes = 0;
  for (size_t i = 0; i < recipes.size(); ++i) {
    if (found[i]) continue;
    missing.emplace_back(i, bytes);
    bytes += RoundUp(recipes[i].bytes, kArenaAlignment);
  }
  if (missing.empty()) return found;

  absl::erase_if(weights_, [](const auto& entry) { return entry.second.expired(); });
  ASSIGN_OR_RETURN(jit::DeviceMemory memory, allocate(bytes));
  const auto block = std::make_shared<Block>(std::move(memory), bytes, bytes_);
  absl::Status status;
  for (const auto& [i, offset] : missing) {
    found[i] = jit::DeviceMemory(block, block->At(offset));
    if (status.ok()) status = make(i, found[i].get());
  }
  status.Update(finish());  // After a failure too: the block must outlast the work on it.
  RETURN_IF_ERROR(status);
  for (const auto& [i, offset] : missing) weights_[recipes[i]] = found[i];
  return found;
}

}  // namespace shapevm
