#include "ops/cuda/plan_cache.h"

#include <algorithm>
#include <chrono>
#include <functional>

#include "base/status.h"

namespace shapevm {
namespace {

// Calls that never wait would otherwise pile retired plans up.
constexpr size_t kMaxRetired = 32;

}  // namespace

// A plan holds its literals and its folded weights. Only the one that is bound may be in use.
PlanCache::PlanCache(Workspace& workspace) : workspace_(workspace) {
  workspace_.OnFull([this] {
    while (entries_.size() > (places_.empty() ? 0 : 1)) RetireOldest();
    FreeRetired();
  });
}

absl::StatusOr<LoadedPlan*> PlanCache::Bind(int function,
                                            const std::shared_ptr<const Region>& region,
                                            absl::Span<const Tensor> inputs,
                                            absl::Span<const Tensor> outputs) {
  if (!IsLatest(region, inputs, outputs)) {
    places_.clear();
    MakeKey(region, inputs, outputs);
    if (const auto found = index_.find(key_); found != index_.end()) {
      entries_.splice(entries_.begin(), entries_, found->second);
    } else if (workspace_.capturing()) {
      return CannotCapture("no earlier call had inputs and outputs of these shapes and layouts",
                           "make one such call before the capture");
    } else {
      RETURN_IF_ERROR(workspace_.RetryIfFull([&] { return Insert(function, inputs, outputs); }));
    }
    BindLatest(inputs, outputs);
  }

  Entry& entry = entries_.front();
  if (workspace_.capturing()) {
    captured_.insert(entry.prepared);
    return &entry.prepared->plan;
  }
  if (entry.prepared->is_exact || workspace_.runtime().options().plan.form != KernelForm::kAuto)
    return &entry.prepared->plan;
  if (++entry.runs == kHotRuns) StartSpecializing(entry, BoundaryOf(inputs, outputs));
  if (TakeExact(entry, inputs)) BindLatest(inputs, outputs);
  return &entry.prepared->plan;
}

bool PlanCache::Place::Holds(const Tensor& tensor) const {
  if (memory != tensor.buffer->data || offset != tensor.view.offset) return false;
  int64_t difference = 0;  // A call of memcmp would take longer.
  for (size_t i = 0; i < strides.size(); ++i) difference |= strides[i] ^ tensor.view.strides[i];
  return difference == 0;
}

bool PlanCache::IsLatest(const std::shared_ptr<const Region>& region,
                         absl::Span<const Tensor> inputs, absl::Span<const Tensor> outputs) const {
  if (places_.empty() || region != key_.region) return false;
  const auto holds = std::mem_fn(&Place::Holds);
  const auto first_output = places_.begin() + std::ssize(inputs);
  return std::equal(places_.begin(), first_output, inputs.begin(), holds) &&
         std::equal(first_output, places_.end(), outputs.begin(), holds);
}

// Fills key_ without allocating, since every call on moved tensors comes through here.
void PlanCache::MakeKey(const std::shared_ptr<const Region>& region,
                        absl::Span<const Tensor> inputs, absl::Span<const Tensor> outputs) {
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
    key_.words.push_back(std::ranges::find(variable_inputs_, output.data()) -
                         variable_inputs_.begin());
  }
}

absl::Status PlanCache::Insert(int function, absl::Span<const Tensor> inputs,
                               absl::Span<const Tensor> outputs) {
  const KernelForm form =
      general_functions_.contains(function) ? KernelForm::kGeneral : KernelForm::kExact;
  ASSIGN_OR_RETURN(Draft draft, DraftRegion(workspace_.runtime(), *key_.region,
                                            BoundaryOf(inputs, outputs), form));
  ASSIGN_OR_RETURN(PreparedRegion prepared, Prepare(workspace_, std::move(draft), inputs));
  PreferGeneral(function);

  Entry& entry =
      entries_.emplace_front(Entry{key_, std::make_shared<PreparedRegion>(std::move(prepared))});
  for (const Tensor& input : inputs) {
    if (IsWeight(input)) entry.weights.push_back(input.buffer);
  }
  index_.emplace(key_, entries_.begin());
  launch_count_ += entry.prepared->plan.launch_count();
  return Evict();
}

void PlanCache::BindLatest(absl::Span<const Tensor> inputs, absl::Span<const Tensor> outputs) {
  PreparedRegion& prepared = *entries_.front().prepared;
  for (const auto& [base, input] : prepared.inputs) prepared.plan.Bind(base, inputs[input].data());
  for (size_t i = 0; i < outputs.size(); ++i)
    prepared.plan.Bind(prepared.first_output + i, outputs[i].data());
  places_.clear();
  for (const auto& tensors : {inputs, outputs}) {
    for (const Tensor& tensor : tensors)
      places_.push_back({tensor.buffer->data, tensor.view.offset, tensor.view.strides});
  }
}

void PlanCache::StartSpecializing(Entry& entry, const Boundary& boundary) {
  if (!Background::PrepareToCompile(workspace_.runtime().kernels().compiler()).ok()) return;
  using Task = std::packaged_task<absl::StatusOr<Draft>(const std::atomic<bool>&)>;
  const auto task =
      std::make_shared<Task>([&runtime = workspace_.runtime(), region = entry.key.region,
                              boundary](const std::atomic<bool>& cancelled) {
        return Specialize(runtime, *region, boundary, cancelled);
      });
  entry.exact = task->get_future();
  if (background_.Add([task](const std::atomic<bool>& cancelled) { (*task)(cancelled); })) return;
  entry.exact = {};
  entry.runs = 0;
}

// If anything fails, as it does where there is no NVRTC, the general plan simply stays.
bool PlanCache::TakeExact(Entry& entry, absl::Span<const Tensor> inputs) {
  if (!entry.exact.valid() ||
      entry.exact.wait_for(std::chrono::seconds(0)) != std::future_status::ready)
    return false;
  absl::StatusOr<Draft> draft = entry.exact.get();
  if (!draft.ok()) return false;
  absl::StatusOr<PreparedRegion> exact = Prepare(workspace_, *std::move(draft), inputs);
  if (!exact.ok()) return false;
  retired_.push_back(
      std::exchange(entry.prepared, std::make_shared<PreparedRegion>(*std::move(exact))));
  return true;
}

void PlanCache::RetireOldest() {
  Entry& oldest = entries_.back();
  launch_count_ -= oldest.prepared->plan.launch_count();
  index_.erase(oldest.key);
  retired_.push_back(std::move(oldest.prepared));
  entries_.pop_back();
}

absl::Status PlanCache::Evict() {
  while (std::ssize(entries_) > kMaxPlans ||
         (launch_count_ > kMaxLaunches && entries_.size() > 1)) {
    RetireOldest();
  }
  if (retired_.size() < kMaxRetired) return absl::OkStatus();
  RETURN_IF_ERROR(workspace_.stream().Synchronize());
  FreeRetired();
  return absl::OkStatus();
}

}  // namespace shapevm
