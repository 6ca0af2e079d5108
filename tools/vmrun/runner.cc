#include "tools/vmrun/runner.h"

#include <algorithm>
#include <chrono>

#include "base/status.h"
#include "tools/vmrun/inputs.h"

namespace shapevm::tools {
namespace {

using Clock = std::chrono::steady_clock;

double MicrosecondsSince(Clock::time_point start) {
  return std::chrono::duration<double, std::micro>(Clock::now() - start).count();
}

double Median(std::vector<double> values) {
  const auto median = values.begin() + std::ssize(values) / 2;
  std::nth_element(values.begin(), median, values.end());
  return *median;
}

}  // namespace

absl::StatusOr<Runner> Runner::Create(const Call& call, const svm_runtime_options& options,
                                      int64_t memory_limit) {
  Runner runner(call);
  svm_runtime* runtime = nullptr;
  RETURN_IF_ERROR(ToStatus(svm_runtime_create(&options, &runtime)));
  runner.runtime_.reset(runtime);
  const svm_executor_options limits = {
      .struct_size = sizeof limits, .memory_limit = memory_limit, .seed = call.seed};
  svm_executor* executor = nullptr;
  RETURN_IF_ERROR(ToStatus(svm_executor_create(runtime, call.module.get(), &limits, &executor)));
  runner.executor_.reset(executor);
  return runner;
}

absl::StatusOr<TensorHandle> Runner::BindInput(const Array& array, bool upload) {
  ASSIGN_OR_RETURN(TensorHandle on_host, array.Wrap());
  if (!upload) return on_host;
  svm_tensor* on_device = nullptr;
  RETURN_IF_ERROR(ToStatus(svm_executor_upload(executor_.get(), on_host.get(), &on_device)));
  return TensorHandle(on_device);
}

absl::StatusOr<Runner::Arguments> Runner::Bind(Upload upload) {
  Arguments arguments;
  for (size_t i = 0; i < call_->inputs.size(); ++i) {
    svm_tensor*& input = arguments.inputs.emplace_back();
    if (!call_->inputs[i]) continue;
    const bool tied = std::find(call_->ties.begin(), call_->ties.end(), i) != call_->ties.end();
    absl::StatusOr<TensorHandle> tensor =
        BindInput(*call_->inputs[i], tied || upload == Upload::kAllInputs);
    RETURN_IF_ERROR(AnnotateInput(tensor.status(), call_->input_names[i]));
    input = arguments.owned.emplace_back(*std::move(tensor)).get();
  }
  for (const std::optional<size_t>& tie : call_->ties) {
    arguments.outputs.push_back(tie ? arguments.inputs[*tie] : nullptr);
  }
  return arguments;
}

absl::Status Runner::Start(Arguments& arguments, bool wait) {
  const svm_run_options options = {.struct_size = sizeof options, .no_wait = !wait};
  return ToStatus(svm_executor_run(executor_.get(), call_->function, arguments.inputs.data(),
                                   arguments.inputs.size(), arguments.outputs.data(),
                                   arguments.outputs.size(), &options));
}

absl::StatusOr<Array> Runner::Download(const svm_tensor* tensor) {
  const svm_view& view = *svm_tensor_view(tensor);
  ASSIGN_OR_RETURN(Array array, Array::Allocate(view.dtype, {view.shape, view.shape + view.rank}));
  RETURN_IF_ERROR(
      ToStatus(svm_executor_download(executor_.get(), tensor, array.data, array.bytes().size())));
  return array;
}

absl::StatusOr<std::vector<Array>> Runner::Run() {
  ASSIGN_OR_RETURN(Arguments arguments, Bind(Upload::kTiedInputs));
  RETURN_IF_ERROR(Start(arguments, /*wait=*/true));
  std::vector<Array> results(arguments.outputs.size());
  for (size_t i = 0; i < results.size(); ++i) {
    if (!call_->ties[i]) results[i] = Array::Adopt(TensorHandle(arguments.outputs[i]));
  }
  for (size_t i = 0; i < results.size(); ++i) {
    if (!call_->ties[i]) continue;
    ASSIGN_OR_RETURN(results[i], Download(arguments.outputs[i]));
  }
  return results;
}

absl::Status Runner::WarmUp(absl::Span<const Array> results) {
  ASSIGN_OR_RETURN(warm_, Bind(Upload::kAllInputs));
  for (size_t i = 0; i < results.size(); ++i) {
    if (call_->ties[i]) continue;
    const Sizes& shape = results[i].shape;
    RETURN_IF_ERROR(ToStatus(svm_executor_allocate(executor_.get(), results[i].dtype,
                                                   static_cast<int32_t>(shape.size()), shape.data(),
                                                   &warm_.outputs[i])));
    warm_.owned.emplace_back(warm_.outputs[i]);
  }
  constexpr int kWarmUpCalls = 3;  // A plan, then its graph, then the graph's first launch.
  for (int i = 0; i < kWarmUpCalls; ++i) RETURN_IF_ERROR(RunWarm());
  return absl::OkStatus();
}

absl::Status Runner::RunWarm() { return Start(warm_, /*wait=*/true); }

absl::StatusOr<Timing> Runner::Time(int64_t calls) {
  std::vector<double> latencies;
  for (int64_t i = 0; i < calls; ++i) {
    const Clock::time_point start = Clock::now();
    RETURN_IF_ERROR(RunWarm());
    latencies.push_back(MicrosecondsSince(start));
  }

  std::vector<double> host_times;
  for (int64_t i = 0; i < calls; ++i) {
    const Clock::time_point start = Clock::now();
    RETURN_IF_ERROR(Start(warm_, /*wait=*/false));
    host_times.push_back(MicrosecondsSince(start));
    RETURN_IF_ERROR(ToStatus(svm_executor_wait(executor_.get())));
  }

  const Clock::time_point start = Clock::now();
  for (int64_t i = 0; i < calls; ++i) RETURN_IF_ERROR(Start(warm_, /*wait=*/false));
  RETURN_IF_ERROR(ToStatus(svm_executor_wait(executor_.get())));
  const double device_us = MicrosecondsSince(start) / static_cast<double>(calls);
  return Timing{Median(std::move(latencies)), device_us, Median(std::move(host_times))};
}

absl::StatusOr<svm_stats> Runner::Stats() const {
  svm_stats stats = {.struct_size = sizeof stats};
  RETURN_IF_ERROR(ToStatus(svm_executor_stats(executor_.get(), &stats)));
  return stats;
}

absl::StatusOr<std::vector<Event>> Runner::ReadTrace() {
  std::vector<Event> events;
  const auto append = [](void* context, const svm_event* event) {
    static_cast<std::vector<Event>*>(context)->push_back({*event, event->name});
  };
  RETURN_IF_ERROR(ToStatus(svm_runtime_read_trace(runtime_.get(), append, &events)));
  return events;
}

}  // namespace shapevm::tools
