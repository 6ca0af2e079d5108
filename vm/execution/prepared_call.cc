#include "vm/execution/prepared_call.h"

#include "base/status.h"

namespace shapevm::vm {

absl::StatusOr<bool> PreparedCall::Bind(Device& device, Tensors arguments, const Draws& draws,
                                        Tensors targets) {
  bool in_place = true;
  for (const auto [input, argument] : replay.variables) {
    const Tensor& source = argument >= 0 ? arguments[argument] : draws.tensor();
    ASSIGN_OR_RETURN(replay.inputs[input], device.Import(source));
    in_place &= replay.inputs[input].buffer == source.buffer;
  }
  outputs.clear();
  for (const int output : replay.outputs) outputs.push_back(targets[output]);
  return in_place;
}

void PreparedCall::LetGo() {
  const auto disown = [](Tensor& tensor) {
    tensor.buffer = {std::shared_ptr<void>(), tensor.buffer.get()};
  };
  for (const Replay::Variable& variable : replay.variables) disown(replay.inputs[variable.input]);
  for (Tensor& output : outputs) disown(output);
}

void Sign(int function, Tensors inputs, Signature& signature) {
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

}  // namespace shapevm::vm
