// Registers a caller's kernel as an op, and asks its callback about each call.
#include <algorithm>
#include <bit>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "bindings/c/boundary.h"
#include "bindings/c/executor.h"
#include "bindings/c/kernels.h"
#include "ops/cuda/custom_op.h"

namespace shapevm::c {
namespace {

static_assert(sizeof(svm_op_tensor::shape) == kMaxRank * sizeof(int64_t));

struct OpCallback {
  absl::StatusOr<CustomCall> operator()(absl::Span<const Tensor> operands, int result_count,
                                        size_t parameter_count) const {
    std::vector<svm_op_tensor> tensors(operands.size() + result_count, {.dtype = SVM_OPEN});
    for (size_t i = 0; i < operands.size(); ++i) {
      tensors[i].dtype = static_cast<svm_dtype>(operands[i].dtype);
      tensors[i].rank = static_cast<int32_t>(operands[i].shape().size());
      std::ranges::copy(operands[i].shape(), tensors[i].shape);
    }
    std::vector<svm_op_argument> arguments(parameter_count);
    for (int32_t i = 0; i < parameter_count; ++i) {
      arguments[i].tensor = i < tensors.size() ? i : SVM_SCALAR;
    }
    svm_launch launch = {.struct_size = sizeof launch};
    const svm_op_call shown = {.struct_size = sizeof shown,
                               .operands = tensors.data(),
                               .operand_count = operands.size(),
                               .results = tensors.data() + operands.size(),
                               .result_count = static_cast<size_t>(result_count),
                               .arguments = arguments.data(),
                               .argument_count = parameter_count,
                               .launch = &launch};
    if (const char* refusal = callback(context, &shown)) return Invalid(refusal);

    CustomCall call = {.launch = ToForeignLaunch(launch, kernel)};
    for (const svm_op_tensor& result : absl::MakeSpan(tensors).subspan(operands.size())) {
      absl::StatusOr<Tensor> described = DescribeTensor(result.dtype, result.rank, result.shape);
      if (!described.ok()) {
        return Annotate(described.status(),
                        absl::StrCat("its callback's results[", call.results.size(), "]"));
      }
      call.results.push_back(*std::move(described));
    }
    for (const svm_op_argument& argument : arguments) {
      CustomCall::Argument& own = call.arguments.emplace_back();
      own.value = std::bit_cast<uint64_t>(argument.scalar);
      if (argument.tensor != SVM_SCALAR) own.tensor = argument.tensor;
    }
    return call;
  }

  svm_op_callback callback;
  void* context;
  std::string kernel;
};

}  // namespace
}  // namespace shapevm::c

using namespace shapevm;     // NOLINT(google-build-using-namespace): the C API is global.
using namespace shapevm::c;  // NOLINT(google-build-using-namespace)

svm_error* svm_executor_register_op(svm_executor* executor, const char* name, svm_kernels* kernels,
                                    size_t entry, svm_op_callback describe, void* context) {
  return Guard([&]() -> absl::Status {
    RETURN_IF_ERROR(Require({{"executor", executor},
                             {"name", name},
                             {"kernels", kernels},
                             {"describe", reinterpret_cast<void*>(describe)}}));
    RETURN_IF_ERROR(CheckEntry(*kernels, entry));
    const OpCallback callback = {describe, context, kernels->kernels->entries()[entry]};
    return RegisterCustomOp(executor->executor.device(), name, {kernels->kernels, entry, callback});
  });
}
