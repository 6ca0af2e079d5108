// A plan whose kernels are on the GPU, ready to run again and again.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "jit/driver/memory.h"
#include "jit/launch/graph.h"
#include "ops/cuda/trace.h"
#include "ops/ir/device.h"
#include "ops/plan/plan.h"

namespace shapevm {

// For one thread at a time.
class LoadedPlan {
 public:
  // `plan` is that of `stage`, and `kernels` has one for each launch. `literals` holds a copy of
  // the plan's.
  static absl::StatusOr<LoadedPlan> Create(
      std::shared_ptr<const jit::Context> context, Plan plan, const Stage& stage,
      absl::Span<const std::shared_ptr<const jit::Kernel>> kernels, jit::DeviceMemory literals);

  int64_t arena_bytes() const { return arena_bytes_; }
  int64_t launch_count() const { return launch_count_; }  // Each piece counts.
  int64_t retiled_count() const { return retiled_count_; }
  bool is_exact() const { return is_exact_; }
  bool was_captured() const { return was_captured_; }

  // Costs next to nothing if the address is the one that the base already has.
  void Bind(size_t base, void* address);

  // Binds the region's outputs, and those of its inputs that are not weights.
  void Bind(Tensors inputs, Tensors outputs);

  // Keeps the memory that bases point to, such as the weights'.
  void Hold(jit::DeviceMemory memory) { held_.push_back(std::move(memory)); }

  // Calls its argument, and may call it again if it fails.
  using Retrier = absl::FunctionRef<absl::Status(absl::FunctionRef<absl::Status()> start)>;

  // From the second run on, a plan of several launches is one graph.
  absl::Status Run(const jit::Stream& stream, Retrier retry);

  // For a stream that is capturing a graph, which takes its own copy of the arguments.
  absl::Status Capture(const jit::Stream& stream);

  // Times each launch, and waits for them all.
  absl::Status Trace(const jit::Stream& stream, const TraceSink& sink, Retrier retry);

 private:
  struct Launch {
    jit::ClearedKernel kernel;
    std::vector<std::byte> arguments;
    std::vector<TensorMap> tensor_maps;
    Work work;
    bool is_concurrent;
    bool stale = false;  // Whether its pointers have changed since the last Refresh.
  };

  // A pointer among a launch's arguments.
  struct Use {
    size_t launch;
    size_t pointer;
    int64_t offset;
  };

  struct Base {
    void* address = nullptr;
    std::vector<Use> uses;
  };

  LoadedPlan() = default;

  // Brings tensor maps and the graph up to date with the pointers.
  absl::Status Refresh();
  absl::Status EncodeTensorMaps(Launch& launch) const;
  absl::Status BuildGraph();
  static absl::Status StartLaunch(const jit::Stream& stream, const Launch& launch, jit::Start when,
                                  Retrier retry);

  std::shared_ptr<const jit::Context> context_;
  std::vector<Launch> launches_;
  std::vector<Base> bases_;
  std::vector<std::pair<size_t, int>> variables_;  // A base, and its input of the region.
  std::vector<jit::DeviceMemory> held_;
  int64_t arena_bytes_ = 0;
  int64_t launch_count_ = 0;
  int64_t retiled_count_ = 0;
  bool is_exact_ = true;

  bool has_run_ = false;
  bool was_captured_ = false;
  std::optional<jit::Graph> graph_;
  std::vector<size_t> stale_;
};

}  // namespace shapevm
