// The Device that runs regions on a GPU, and remembers their plans.
#include <algorithm>
#include <functional>

#include "base/status.h"
#include "ops/plan/prepare.h"

namespace shapevm {
namespace {

constexpr size_t kMaxPlans = 256;

// All that a plan depends on. A weight's address stays its own while a plan for it exists.
struct PlanKey {
  std::shared_ptr<const Region> region;
  std::vector<int64_t> words;

  bool operator==(const PlanKey& other) const {
    return words == other.words && (region == other.region || *region == *other.region);
  }

  template <typename H>
  friend H AbslHashValue(H state, const PlanKey& key) {
    return H::combine(std::move(state), key.region->hash(), key.words);
  }
};

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(std::unique_ptr<Workspace> workspace) : workspace_(std::move(workspace)) {}

  std::string Describe() const override {
    const jit::Context& context = *workspace_->runtime().context();
    return absl::StrCat("cuda:", context.ordinal(), " (", context.name(), ")");
  }

  absl::Status BeginCall(std::optional<void*> stream) override {
    stats_ = {};
    return workspace_->BeginCall(stream);
  }
  absl::Status EndCall() override { return workspace_->EndCall(); }
  absl::Status Wait() override { return workspace_->Wait(); }

  absl::StatusOr<Tensor> Allocate(DType dtype, const Shape& shape) override {
    ASSIGN_OR_RETURN(jit::DeviceMemory memory,
                     workspace_->Allocate(ElementCount(shape) * SizeOf(dtype)));
    return OnDevice(std::move(memory), dtype, View::Contiguous(shape));
  }

  // A weight stays on the host until a plan says in which form the device needs it.
  absl::StatusOr<Tensor> Import(const Tensor& tensor) override {
    if (tensor.buffer->on_device || IsWeight(tensor)) return tensor;
    return workspace_->Upload(tensor);
  }

  absl::Status Read(const Tensor& tensor, void* destination) override {
    if (!tensor.buffer->on_device) {
      std::copy_n(tensor.data(), SpanBytes(tensor), static_cast<std::byte*>(destination));
      return absl::OkStatus();
    }
    RETURN_IF_ERROR(workspace_->Wait());
    return workspace_->stream().CopyToHost(destination, tensor.data(), SpanBytes(tensor));
  }

  absl::Status Run(const std::shared_ptr<const Region>& region, absl::Span<const Tensor> inputs,
                   absl::Span<const Tensor> outputs) override {
    if (latest_ == nullptr || region != key_.region || !IsLatest(inputs, outputs)) {
      latest_ = nullptr;
      ASSIGN_OR_RETURN(PreparedRegion * prepared, Find(region, inputs, outputs));
      Bind(*prepared, inputs, outputs);
      latest_ = &prepared->plan;
    }
    LoadedPlan& plan = *latest_;
    stats_.launches += plan.launch_count();
    stats_.launches_retiled += plan.retiled_count();
    return workspace_->Run(plan);
  }

  DeviceStats Stats() const override {
    const jit::KernelStats kernels = workspace_->runtime().kernels().stats();
    return {kernels.compiled, kernels.cache_hits,      kernels.compile_ms,
            stats_.launches,  stats_.launches_retiled, workspace_->peak_bytes()};
  }

 private:
  struct Entry {
    PreparedRegion prepared;
    std::vector<std::shared_ptr<const Buffer>> weights;  // Keeps the key's addresses taken.
    uint64_t last_use;
  };

  // Where a tensor lies. The region knows its type and shape.
  struct Place {
    const std::byte* memory;
    int64_t offset;
    Dims strides;

    bool Holds(const Tensor& tensor) const {
      if (memory != tensor.buffer->data || offset != tensor.view.offset) return false;
      int64_t difference = 0;  // A call of memcmp would take longer.
      for (size_t i = 0; i < strides.size(); ++i) difference |= strides[i] ^ tensor.view.strides[i];
      return difference == 0;
    }
  };

  bool IsLatest(absl::Span<const Tensor> inputs, absl::Span<const Tensor> outputs) const {
    const auto holds = std::mem_fn(&Place::Holds);
    const auto first_output = places_.begin() + std::ssize(inputs);
    return std::equal(places_.begin(), first_output, inputs.begin(), holds) &&
           std::equal(first_output, places_.end(), outputs.begin(), holds);
  }

  void Bind(PreparedRegion& prepared, absl::Span<const Tensor> inputs,
            absl::Span<const Tensor> outputs) {
    LoadedPlan& plan = prepared.plan;
    for (const auto& [base, input] : prepared.inputs) plan.Bind(base, inputs[input].data());
    for (size_t i = 0; i < outputs.size(); ++i) {
      plan.Bind(prepared.first_output + i, outputs[i].data());
    }
    places_.clear();
    for (const auto& tensors : {inputs, outputs}) {
      for (const Tensor& tensor : tensors) {
        places_.push_back({tensor.buffer->data, tensor.view.offset, tensor.view.strides});
      }
    }
  }

  // Fills key_ without allocating, since every warm call comes through here.
  void MakeKey(const std::shared_ptr<const Region>& region, absl::Span<const Tensor> inputs,
               absl::Span<const Tensor> outputs) {
    const auto address = [](const Tensor& tensor) {
      return reinterpret_cast<intptr_t>(tensor.data());
    };
    key_.region = region;
    key_.words.clear();
    variable_inputs_.clear();
    for (const Tensor& input : inputs) {
      key_.words.push_back(IsWeight(input) ? address(input) : address(input) % Slot::kMaxAlignment);
      for (const int64_t stride : input.view.strides) key_.words.push_back(stride);
      if (!IsWeight(input)) variable_inputs_.push_back(input.data());
    }
    for (const Tensor& output : outputs) {
      key_.words.push_back(address(output) % Slot::kMaxAlignment);
      const auto tied = std::ranges::find(variable_inputs_, output.data());
      key_.words.push_back(tied - variable_inputs_.begin());
    }
  }

  absl::StatusOr<PreparedRegion*> Find(const std::shared_ptr<const Region>& region,
                                       absl::Span<const Tensor> inputs,
                                       absl::Span<const Tensor> outputs) {
    MakeKey(region, inputs, outputs);
    auto found = plans_.find(key_);
    if (found == plans_.end()) {
      ASSIGN_OR_RETURN(PreparedRegion prepared, Prepare(*workspace_, *region, inputs, outputs));
      Entry entry{std::move(prepared)};
      for (const Tensor& input : inputs) {
        if (IsWeight(input)) entry.weights.push_back(input.buffer);
      }
      if (plans_.size() == kMaxPlans) RETURN_IF_ERROR(EvictOldest());
      found = plans_.emplace(key_, std::move(entry)).first;
    }
    found->second.last_use = ++clock_;
    return &found->second.prepared;
  }

  absl::Status EvictOldest() {
    RETURN_IF_ERROR(workspace_->stream().Synchronize());
    plans_.erase(
        std::ranges::min_element(plans_, {}, [](auto& entry) { return entry.second.last_use; }));
    return absl::OkStatus();
  }

  absl::flat_hash_map<PlanKey, Entry> plans_;
  std::unique_ptr<Workspace> workspace_;  // After the plans, since it waits for them as it goes.
  PlanKey key_;
  std::vector<const std::byte*> variable_inputs_;
  LoadedPlan* latest_ = nullptr;  // That of key_, bound to the tensors at places_.
  std::vector<Place> places_;
  uint64_t clock_ = 0;
  DeviceStats stats_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> MakeCudaDevice(std::shared_ptr<Runtime> runtime,
                                                       int64_t memory_limit) {
  ASSIGN_OR_RETURN(auto workspace, Workspace::Create(std::move(runtime), memory_limit));
  return std::make_unique<CudaDevice>(std::move(workspace));
}

}  // namespace shapevm
