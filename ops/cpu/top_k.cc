// Finds the best elements of each row.
#include <algorithm>
#include <bit>
#include <cmath>
#include <tuple>
#include <vector>

#include "ops/cpu/elements.h"
#include "ops/cpu/primitives.h"
#include "ops/cpu/walk.h"

namespace shapevm::cpu {
namespace {

constexpr uint64_t kSignBit = uint64_t{1} << 63;

// Keys ascend as their values do.
uint64_t Key(uint64_t value) { return value; }
uint64_t Key(int64_t value) { return static_cast<uint64_t>(value) ^ kSignBit; }
uint64_t Key(double value) {
  if (std::isnan(value)) return ~uint64_t{0};
  const auto bits = std::bit_cast<uint64_t>(value + 0.0);  // Adding 0 turns -0 into 0.
  const uint64_t all_if_negative = -(bits >> 63);
  return bits ^ (all_if_negative | kSignBit);
}

// The better of two candidates compares less.
struct Candidate {
  uint64_t key;
  int64_t position;
  bool operator<(const Candidate& other) const {
    return std::tie(key, position) < std::tie(other.key, other.position);
  }
};

// Keeps the k best of the candidates that it is offered in order of position, in linear time.
class Selection {
 public:
  explicit Selection(int64_t k) : k_(k) {}

  void Clear() {
    kept_.clear();
    pruned_ = false;
  }

  void Offer(Candidate candidate) {
    if (pruned_ && candidate.key >= worst_key_) return;
    kept_.push_back(candidate);
    if (std::ssize(kept_) == 2 * k_) Prune();
  }

  // Best first. Requires k offers.
  const std::vector<Candidate>& Sorted() {
    Prune();
    std::sort(kept_.begin(), kept_.end());
    return kept_;
  }

 private:
  void Prune() {
    std::nth_element(kept_.begin(), kept_.begin() + (k_ - 1), kept_.end());
    kept_.resize(k_);
    worst_key_ = kept_.back().key;
    pruned_ = true;
  }

  int64_t k_;
  std::vector<Candidate> kept_;
  bool pruned_ = false;
  uint64_t worst_key_ = 0;
};

void LoadKeys(const Tensor& x, Run run, int64_t count, uint64_t* keys) {
  WithWideType(x.dtype, [&]<typename T>(T) {
    Chunk<T> values;
    Load(x, run, count, values.data());
    for (int64_t i = 0; i < count; ++i) keys[i] = Key(values[i]);
  });
}

}  // namespace

void TopK(const primitive::TopK& top_k, const Tensor& x, const Tensor& result) {
  const int64_t length = x.shape()[top_k.axis];
  const int64_t stride = x.view.strides[top_k.axis];
  const uint64_t flip = top_k.largest ? ~uint64_t{0} : 0;
  Selection selection(result.shape()[top_k.axis]);
  ForEachRow(x.view, result.view, top_k.axis, [&](int64_t x_row, int64_t result_offset) {
    selection.Clear();
    Chunk<uint64_t> keys;
    for (int64_t done = 0; done < length; done += kMaxRun) {
      const int64_t count = std::min(kMaxRun, length - done);
      LoadKeys(x, {x_row + done * stride, stride}, count, keys.data());
      for (int64_t i = 0; i < count; ++i) selection.Offer({keys[i] ^ flip, done + i});
    }
    for (const Candidate& candidate : selection.Sorted()) {
      Base<int64_t>(result)[result_offset] = candidate.position;
      result_offset += result.view.strides[top_k.axis];
    }
  });
}

}  // namespace shapevm::cpu
