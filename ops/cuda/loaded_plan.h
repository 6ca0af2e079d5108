// A plan whose kernels are on the GPU, ready to run again and again.
#pragma once

#include <memory>
#include <string>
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
  // the plan's. `symbols` are those of its open sizes, if it has any.
  static absl::StatusOr<LoadedPlan> Create(
      std::shared_ptr<const jit::Context> context, Plan plan, const Stage& stage,
      std::shared_ptr<Symbols> symbols,
      absl::Span<const std::shared_ptr<const jit::Kernel>> kernels, jit::DeviceMemory literals);

  // Whether it serves these values of its symbols. Nothing else may follow a refusal, and only
  // Resize may follow a change.
  bool MoveTo(absl::Span<const int64_t> sizes) { return !symbols_ || symbols_->MoveTo(sizes); }
  std::string Objection() { return symbols_ ? symbols_->Objection() : ""; }

  // Whether planning at the symbols' values would give no better tilings.
  bool IsTiledWell() { return !symbols_ || (!has_stand_ins_ && symbols_->ArePreferred()); }

  // Brings the arguments and the grids to the symbols' values.
  absl::Status Resize();

  Size arena_bytes() const { return arena_bytes_; }
  int64_t launch_count() const { return launch_count_; }  // Each piece counts.
  int64_t retiled_count() const { return retiled_count_; }
  bool is_exact() const { return is_exact_; }
  bool has_stand_ins() const { return has_stand_ins_; }
  bool was_captured() const { return was_captured_; }

  // Costs next to nothing if the address is the one that the base already has.
  void Bind(size_t base, void* address);

  // Binds the region's outputs, and those of its inputs that are not weights.
  void Bind(Tensors inputs, Tensors outputs);

  // Keeps the memory that bases point to, such as the weights'.
  void Hold(jit::DeviceMemory memory) { held_.push_back(std::move(memory)); }

  // Calls its argument, and may call it again if it fails.
  using Retrier = absl::FunctionRef<absl::Status(absl::FunctionRef<absl::Status()> start)>;

  // From the second run on, a plan of several launches is a graph, or a few.
  absl::Status Run(const jit::Stream& stream, Retrier retry);

  // For a stream that is capturing a graph, which takes its own copy of the arguments.
  absl::Status Capture(const jit::Stream& stream);

  // Times each launch, and waits for them all.
  absl::Status Trace(const jit::Stream& stream, const TraceSink& sink, Retrier retry);

 private:
  struct Map {
    TensorMap map;
    bool is_open;
    const std::byte* encoded_for = nullptr;  // Null if it must be encoded again.
  };

  struct Launch {
    jit::ClearedKernel kernel;
    Size blocks;
    std::vector<std::byte> arguments;
    std::vector<Field> open_fields;
    std::vector<Map> tensor_maps;
    Work work;
    bool is_concurrent;
    jit::Start start;
    bool stale = false;  // Whether its tensor maps and its graph node lag behind the rest.
  };

  // The graph of some of the launches.
  struct Part {
    size_t first;
    size_t end;
    jit::Graph graph;
  };

  // A pointer among a launch's arguments.
  struct Use {
    size_t launch;
    size_t pointer;
    Size offset;
  };

  struct Base {
    void* address = nullptr;
    std::vector<Use> uses;
  };

  LoadedPlan() = default;

  void WritePointers(const Base& base);
  void MarkStale(Launch& launch);
  absl::Status EncodeTensorMaps(Launch& launch) const;
  absl::Status EncodeAllTensorMaps();
  absl::Status BuildGraphs();
  absl::Status Refresh(Part& part);
  static absl::Status StartLaunch(const jit::Stream& stream, const Launch& launch, jit::Start when,
                                  Retrier retry);

  std::shared_ptr<const jit::Context> context_;
  std::shared_ptr<Symbols> symbols_;
  Dims sizes_;  // Their values at the latest Resize.
  std::vector<Launch> launches_;
  std::vector<Base> bases_;
  std::vector<std::pair<size_t, int>> variables_;  // A base, and its input of the region.
  std::vector<jit::DeviceMemory> held_;
  Size arena_bytes_;
  int64_t launch_count_ = 0;
  int64_t retiled_count_ = 0;
  bool is_exact_ = true;
  bool has_stand_ins_ = false;
  bool is_pinned_ = false;

  bool has_run_ = false;
  bool was_captured_ = false;
  std::vector<Part> parts_;
  int64_t stale_count_ = 0;
};

}  // namespace shapevm
