#include "vm/execution/replay_cache.h"

#include <utility>

#include "absl/cleanup/cleanup.h"
#include "base/status.h"

namespace shapevm::vm {
namespace {

// The tensor still points to its buffer, but no longer keeps it alive.
void Disown(Tensor& tensor) { tensor.buffer = {std::shared_ptr<void>(), tensor.buffer.get()}; }

}  // namespace

absl::Status PreparedCall::Prepare(Device& device) {
  std::vector<Tensor> inputs(replay_.inputs.size());
  std::vector<size_t> variables;
  for (size_t input = 0; input < inputs.size(); ++input) {
    const Tensor* tensor = std::get_if<Tensor>(&replay_.inputs[input]);
    if (tensor != nullptr && tensor->buffer->constant) {
      ASSIGN_OR_RETURN(inputs[input], device.Import(*tensor));
    } else {
      variables.push_back(input);
    }
  }
  inputs_ = std::move(inputs);
  variables_ = std::move(variables);
  prepared_ = true;
  return absl::OkStatus();
}

absl::Status PreparedCall::Run(Device& device, absl::Span<const Tensor> arguments,
                               absl::Span<const Tensor> targets) {
  if (!prepared_) RETURN_IF_ERROR(Prepare(device));
  const absl::Cleanup let_go = [&] {
    for (const size_t input : variables_) Disown(inputs_[input]);
    for (Tensor& output : outputs_) Disown(output);
  };
  read_in_place_ = true;
  for (const size_t input : variables_) {
    const int* argument = std::get_if<int>(&replay_.inputs[input]);
    const Tensor& source =
        argument ? arguments[*argument] : std::get<Tensor>(replay_.inputs[input]);
    ASSIGN_OR_RETURN(inputs_[input], device.Import(source));
    read_in_place_ &= inputs_[input].buffer == source.buffer;
  }
  outputs_.clear();
  for (const int output : replay_.outputs) outputs_.push_back(targets[output]);
  return RunAgain(device);
}

absl::Status PreparedCall::RunAgain(Device& device) const {
  return device.Run(replay_.region, inputs_, outputs_);
}

void ReplayCache::Sign(int function, absl::Span<const Tensor> inputs, Signature& signature) {
  constexpr int64_t kAbsent = -1;
  signature.assign(1, function);
  for (const Tensor& input : inputs) {
    if (input.buffer == nullptr) {
      signature.push_back(kAbsent);
      continue;
    }
    signature.push_back(std::ssize(input.shape()) * kDTypeCount + static_cast<int>(input.dtype));
    signature.insert(signature.end(), input.shape().begin(), input.shape().end());
  }
}

PreparedCall* ReplayCache::Find(const Signature& signature) {
  const auto found = index_.find(signature);
  if (found == index_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found->second);
  return &found->second->call;
}

void ReplayCache::Insert(const Signature& signature, PreparedCall call) {
  entries_.push_front({signature, std::move(call)});
  node_count_ += entries_.front().call.node_count();
  index_.emplace(entries_.front().signature, entries_.begin());
  while (std::ssize(entries_) > kMaxEntries || node_count_ > kMaxNodes) {
    node_count_ -= entries_.back().call.node_count();
    index_.erase(entries_.back().signature);
    entries_.pop_back();
  }
}

}  // namespace shapevm::vm
