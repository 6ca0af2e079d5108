// Readies an executor for given shapes, by running it on made-up inputs.
#include <memory>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "bindings/c/boundary.h"
#include "bindings/c/executor.h"
#include "bindings/c/module.h"
#include "ops/ir/host_tensor.h"

namespace shapevm::c {
namespace {

// The first run plans, and the second builds the plan's graph.
constexpr int kWarmUpRuns = 2;

class WarmUp {
 public:
  WarmUp(svm_executor* executor, const svm_function* function)
      : executor_(executor), function_(function) {}

  // Floats are zeros, and so are the other types unless `ones`.
  absl::Status SetInputs(absl::Span<const svm_view* const> views, bool ones) {
    for (const svm_view* given : views) {
      std::unique_ptr<svm_tensor>& input = inputs_.emplace_back();
      if (given == nullptr) continue;
      ASSIGN_OR_RETURN(const svm_view view, ReadStruct("svm_view", given));
      const absl::StatusOr<Tensor> type = DescribeTensor(view.dtype, view.rank, view.shape);
      RETURN_IF_ERROR(Annotate(type.status(), absl::StrCat("inputs[", inputs_.size() - 1, "]")));
      const Tensor tensor = MakeHostTensor(type->dtype, type->shape());
      for (int64_t i = 0; ones && !IsFloat(tensor.dtype) && i < tensor.count(); ++i) {
        tensor.data()[i * SizeOf(tensor.dtype)] = std::byte{1};
      }
      input = std::make_unique<svm_tensor>(tensor, 0);
    }
    return absl::OkStatus();
  }

  absl::Status SetTies(const int32_t* ties) {
    ties_.assign(c::Unwrap(function_).outputs.size(), SVM_OPEN);
    for (size_t i = 0; ties != nullptr && i < ties_.size(); ++i) {
      ties_[i] = ties[i];
      if (ties[i] == SVM_OPEN) continue;
      if (ties[i] < 0 || ties[i] >= inputs_.size() || inputs_[ties[i]] == nullptr) {
        return Invalid("ties[", i, "] is ", ties[i], "; expected -1, or an input that is given");
      }
    }
    return absl::OkStatus();
  }

  svm_error* Run(svm_run_options options) {
    options.no_wait = false;
    options.device_outputs = true;
    options.place_output = nullptr;
    for (const int32_t tie : ties_) {
      if (tie == SVM_OPEN || inputs_[tie]->view.memory == executor_->memory) continue;
      svm_tensor* copy = nullptr;
      if (svm_error* error = svm_executor_upload(executor_, inputs_[tie].get(), &copy))
        return error;
      inputs_[tie].reset(copy);
    }
    Draws& draws = executor_->executor.draws();
    const absl::Cleanup rewind = [&draws, count = draws.count()] { draws.set_count(count); };
    for (int run = 0; run < kWarmUpRuns; ++run) {
      if (svm_error* error = RunOnce(options)) return error;
    }
    return nullptr;
  }

 private:
  svm_error* RunOnce(const svm_run_options& options) {
    std::vector<const svm_tensor*> inputs(inputs_.size());
    for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = inputs_[i].get();
    std::vector<svm_tensor*> outputs(ties_.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (ties_[i] != SVM_OPEN) outputs[i] = inputs_[ties_[i]].get();
    }
    svm_error* error = svm_executor_run(executor_, function_, inputs.data(), inputs.size(),
                                        outputs.data(), outputs.size(), &options);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (ties_[i] == SVM_OPEN) svm_tensor_destroy(outputs[i]);
    }
    return error;
  }

  svm_executor* executor_;
  const svm_function* function_;
  std::vector<std::unique_ptr<svm_tensor>> inputs_;
  std::vector<int32_t> ties_;
};

}  // namespace
}  // namespace shapevm::c

using namespace shapevm::c;  // NOLINT(google-build-using-namespace): the C API is global.

svm_error* svm_executor_warm_up(svm_executor* executor, const svm_function* function,
                                const svm_view* const* inputs, size_t input_count,
                                const int32_t* ties, const svm_run_options* options) {
  svm_error* run_error = nullptr;
  svm_error* error = Guard([&]() -> absl::Status {
    RETURN_IF_ERROR(
        Require({{"executor", executor}, {"function", function}, {"inputs", inputs, input_count}}));
    ASSIGN_OR_RETURN(auto given, ReadStruct("svm_run_options", options));
    given.struct_size = sizeof given;
    // Zeros suit any index, but a mask of zeros leaves a decoder no position to write to.
    for (const bool ones : {false, true}) {
      WarmUp warm_up(executor, function);
      RETURN_IF_ERROR(warm_up.SetInputs({inputs, input_count}, ones));
      RETURN_IF_ERROR(warm_up.SetTies(ties));
      run_error = warm_up.Run(given);
      if (ones || !run_error || svm_error_code(run_error) != SVM_ERROR_OUT_OF_RANGE) break;
      svm_error_destroy(std::exchange(run_error, nullptr));
    }
    return absl::OkStatus();
  });
  return error != nullptr ? error : run_error;
}
