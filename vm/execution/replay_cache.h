// Remembers the calls that were one region, so that the next like them needs no interpreting.
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "ops/ir/device.h"
#include "ops/ir/recorder.h"
#include "vm/execution/call.h"

namespace shapevm::vm {

// A Replay that keeps its constants imported, so that a run touches only the caller's tensors.
class PreparedCall {
 public:
  PreparedCall(Replay replay, std::vector<TensorType> output_types)
      : replay_(std::move(replay)), output_types_(std::move(output_types)) {}

  absl::Span<const TensorType> output_types() const { return output_types_; }
  int64_t node_count() const { return std::ssize(replay_.region->nodes()); }
  int64_t draws() const { return replay_.draws; }

  // `targets` are on the device, one per output. No tensor of the caller's is held afterwards.
  absl::Status Run(Device& device, absl::Span<const Tensor> arguments,
                   absl::Span<const Tensor> targets);

  // Whether the latest Run read its arguments where they lay, with no copy.
  bool read_in_place() const { return read_in_place_; }

  // The latest Run once more. It must have read in place, and its buffers must still exist.
  absl::Status RunAgain(Device& device) const;

 private:
  // Waits for the first run, since many signatures never come again.
  absl::Status Prepare(Device& device);

  Replay replay_;
  std::vector<TensorType> output_types_;
  bool prepared_ = false;
  std::vector<Tensor> inputs_;
  std::vector<size_t> variables_;  // The inputs that each run imports anew.
  std::vector<Tensor> outputs_;
  bool read_in_place_ = false;
};

// Evicts the least recently used.
class ReplayCache {
 public:
  static constexpr int64_t kMaxEntries = 1024;
  static constexpr int64_t kMaxNodes = 1 << 18;  // Of all regions together: about 70 MB.

  // The function, and each input's type and shape or its absence.
  using Signature = std::vector<int64_t>;
  static void Sign(int function, absl::Span<const Tensor> inputs, Signature& signature);

  // Null, or valid until the next Insert.
  PreparedCall* Find(const Signature& signature);

  // The signature must be new.
  void Insert(const Signature& signature, PreparedCall call);

 private:
  struct Entry {
    Signature signature;
    PreparedCall call;
  };

  std::list<Entry> entries_;  // The most recent first.
  absl::flat_hash_map<absl::Span<const int64_t>, std::list<Entry>::iterator> index_;
  int64_t node_count_ = 0;
};

}  // namespace shapevm::vm
