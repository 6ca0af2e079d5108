#include "bindings/onnxruntime/caller.h"

#include <algorithm>
#include <span>
#include <string>
#include <utility>

namespace shapevm::ort {
namespace {

std::span<const int64_t> ShapeOf(const svm_view& view) {
  return {view.shape, static_cast<size_t>(view.rank)};
}

bool HaveSameShape(const svm_view& a, const svm_view& b) {
  return std::ranges::equal(ShapeOf(a), ShapeOf(b));
}

bool HaveSamePlace(const svm_view& a, const svm_view& b) {
  return a.data == b.data && a.memory == b.memory && a.ordinal == b.ordinal;
}

bool Fits(const svm_parameter* parameter, const svm_view& view) {
  const int32_t rank = svm_parameter_rank(parameter);
  if (rank >= 0 && rank != view.rank) return false;
  for (int32_t axis = 0; axis < rank; ++axis) {
    const int64_t size = svm_parameter_size(parameter, axis);
    if (size != SVM_OPEN && size != view.shape[axis]) return false;
  }
  return true;
}

}  // namespace

Caller::Caller(const svm::Runtime& runtime, const svm::Module& module)
    : executor_(svm::Executor::Create(runtime, module)),
      function_(module.FindFunction()),
      inputs_(svm_function_input_count(function_)),
      input_handles_(inputs_.size()),
      output_handles_(svm_function_output_count(function_)) {
  for (size_t i = 0; i < output_handles_.size(); ++i) {
    outputs_.push_back({svm_parameter_dtype(svm_function_output(function_, i))});
  }
}

bool Caller::BindInputs(OrtKernelContext* context) {
  context_ = context;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const auto* value = Get<const OrtValue*>(Api().KernelContext_GetInput, context, i);
    const TensorType type = TypeOf(value);
    svm_view view = Locate(value);
    view.rank = static_cast<int32_t>(type.shape.size());
    view.shape = type.shape.data();
    const bool keeps_shape = inputs_[i] && HaveSameShape(inputs_[i].view(), view);
    if (keeps_shape && HaveSamePlace(inputs_[i].view(), view)) continue;

    const svm_parameter* parameter = svm_function_input(function_, i);
    if (!Fits(parameter, view)) return false;
    knows_output_shapes_ &= keeps_shape;
    std::ranges::fill(output_handles_, nullptr);  // One may have been this input's.
    view.dtype = svm_parameter_dtype(parameter);
    inputs_[i] = svm::Tensor::Wrap(view);
    input_handles_[i] = inputs_[i].get();
  }
  return true;
}

void Caller::Run(std::optional<void*> stream) {
  const svm_run_options options = {.stream = stream.value_or(nullptr),
                                   .use_stream = stream.has_value()};
  if (!knows_output_shapes_) return RunAndPlaceOutputs(options);
  BindOutputs();
  executor_.Run(function_, input_handles_, output_handles_, options);
}

svm_view Caller::Allocate(size_t index) const {
  const auto& [dtype, shape, tensor] = outputs_[index];
  svm_view view = Locate(
      Get<OrtValue*>(Api().KernelContext_GetOutput, context_, index, shape.data(), shape.size()));
  view.dtype = dtype;
  view.rank = static_cast<int32_t>(shape.size());
  view.shape = shape.data();
  return view;
}

void Caller::BindOutputs() {
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const svm_view view = Allocate(i);
    svm_tensor*& handle = output_handles_[i];
    if (handle != nullptr && HaveSamePlace(*svm_tensor_view(handle), view)) continue;
    const auto tied = std::ranges::find_if(inputs_, [&](const svm::Tensor& input) {
      const svm_view& other = input.view();
      return HaveSamePlace(other, view) && other.dtype == view.dtype && HaveSameShape(other, view);
    });
    const bool is_tied = tied != inputs_.end() && std::ranges::count(outputs_[i].shape, 0) == 0;
    outputs_[i].tensor = is_tied ? svm::Tensor() : svm::Tensor::Wrap(view);
    handle = is_tied ? tied->get() : outputs_[i].tensor.get();
  }
}

void Caller::RunAndPlaceOutputs(svm_run_options options) {
  options.place_output = Place;
  options.place_output_context = this;
  const int64_t replays = executor_.Stats().replays;
  try {
    executor_.Run(function_, input_handles_, {}, options);
  } catch (const svm::Error&) {
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
    throw;
  }
  // A replay reads no tensor on the host, so no size can have come from one.
  knows_output_shapes_ = executor_.Stats().replays > replays;
}

bool Caller::Place(void* self, size_t index, svm_view* view) noexcept {
  auto& caller = *static_cast<Caller*>(self);
  try {
    Output& output = caller.outputs_[index];
    if (view->dtype != output.dtype) {
      const std::string name = svm_parameter_name(svm_function_output(caller.function_, index));
      throw svm::Error(SVM_ERROR_INVALID,
                       "output \"" + name + "\" has another type than the model declares");
    }
    output.shape.assign(view->shape, view->shape + view->rank);
    const svm_view place = caller.Allocate(index);
    view->data = place.data;
    view->memory = place.memory;
    view->ordinal = place.ordinal;
    return true;
  } catch (...) {
    caller.failure_ = std::current_exception();
    return false;
  }
}

}  // namespace shapevm::ort
