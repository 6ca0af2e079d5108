#include "ops/cuda/loaded_plan.h"

#include <cstring>

#include "base/status.h"
#include "ops/cuda/peaks.h"

namespace shapevm {
namespace {

// Up to here, plain launches take the host no longer than a graph, and follow each other sooner.
constexpr int64_t kMaxPlainLaunches = 2;

}  // namespace

absl::StatusOr<LoadedPlan> LoadedPlan::Create(
    std::shared_ptr<const jit::Context> context, Plan plan, const Stage& stage,
    absl::Span<const std::shared_ptr<const jit::Kernel>> kernels, jit::DeviceMemory literals) {
  LoadedPlan loaded;
  loaded.bases_.resize(Plan::kFirstInput + stage.inputs.size() + stage.region.outputs().size());
  for (size_t i = 0; i < stage.inputs.size(); ++i) {
    if (stage.boundary.inputs[i].constant) continue;
    loaded.variables_.emplace_back(Plan::kFirstInput + i, stage.inputs[i]);
  }
  loaded.is_exact_ = plan.is_exact;
  loaded.arena_bytes_ = plan.arena_bytes;
  for (size_t i = 0; i < plan.launches.size(); ++i) {
    PlannedLaunch& launch = plan.launches[i];
    const int64_t pieces = std::ssize(launch.clearance.pieces());
    loaded.launch_count_ += pieces;
    if (!launch.retile_reason.empty()) loaded.retiled_count_ += pieces;
    for (size_t pointer = 0; pointer < launch.addresses.size(); ++pointer) {
      const auto [base, offset] = launch.addresses[pointer];
      loaded.bases_[base].uses.push_back({i, pointer, offset});
    }
    ASSIGN_OR_RETURN(auto kernel,
                     jit::ClearedKernel::Create(kernels[i], std::move(launch.clearance)));
    loaded.launches_.push_back({std::move(kernel), std::move(launch.arguments),
                                std::move(launch.tensor_maps), std::move(launch.work),
                                launch.is_concurrent});
  }
  loaded.Bind(Plan::kLiterals, literals.get());
  loaded.Hold(std::move(literals));
  loaded.context_ = std::move(context);
  return loaded;
}

void LoadedPlan::Bind(size_t base, void* address) {
  if (std::exchange(bases_[base].address, address) == address) return;
  for (const Use& use : bases_[base].uses) {
    Launch& launch = launches_[use.launch];
    const void* pointer = static_cast<std::byte*>(address) + use.offset;
    std::memcpy(&launch.arguments[use.pointer * sizeof(pointer)], &pointer, sizeof(pointer));
    if (!std::exchange(launch.stale, true)) stale_.push_back(use.launch);
  }
}

void LoadedPlan::Bind(Tensors inputs, Tensors outputs) {
  for (const auto& [base, input] : variables_) Bind(base, inputs[input].data());
  size_t base = bases_.size() - outputs.size();
  for (const Tensor& output : outputs) Bind(base++, output.data());
}

absl::Status LoadedPlan::EncodeTensorMaps(Launch& launch) const {
  size_t position =
      launch.arguments.size() - launch.tensor_maps.size() * jit::TensorMapRecipe::kBytes;
  for (const TensorMap& map : launch.tensor_maps) {
    std::byte* pointer = nullptr;
    std::memcpy(&pointer, &launch.arguments[map.pointer * sizeof(pointer)], sizeof(pointer));
    RETURN_IF_ERROR(jit::EncodeTensorMap(*context_, map.recipe, pointer + map.offset,
                                         &launch.arguments[position]));
    position += jit::TensorMapRecipe::kBytes;
  }
  return absl::OkStatus();
}

absl::Status LoadedPlan::Refresh() {
  for (; !stale_.empty(); stale_.pop_back()) {
    Launch& launch = launches_[stale_.back()];
    RETURN_IF_ERROR(EncodeTensorMaps(launch));
    if (graph_) RETURN_IF_ERROR(graph_->Update(stale_.back(), launch.arguments));
    launch.stale = false;
  }
  return absl::OkStatus();
}

absl::Status LoadedPlan::BuildGraph() {
  std::vector<jit::Graph::Step> steps;
  steps.reserve(launches_.size());
  for (const Launch& launch : launches_)
    steps.push_back(
        {&launch.kernel, launch.arguments, jit::Start::kProgrammatic, launch.is_concurrent});
  absl::StatusOr<jit::Graph> graph = jit::Graph::Create(context_, steps);
  // Plain launches need no memory, and the next run tries again.
  if (absl::IsResourceExhausted(graph.status())) return absl::OkStatus();
  ASSIGN_OR_RETURN(graph_, std::move(graph));
  return absl::OkStatus();
}

absl::Status LoadedPlan::StartLaunch(const jit::Stream& stream, const Launch& launch,
                                     jit::Start when, Retrier retry) {
  const auto start = [&] { return stream.Launch(launch.kernel, launch.arguments, when); };
  // Of a launch in pieces, the first may have written in place when another fails.
  return launch.kernel.clearance().pieces().size() > 1 ? start() : retry(start);
}

absl::Status LoadedPlan::Run(const jit::Stream& stream, Retrier retry) {
  RETURN_IF_ERROR(Refresh());
  if (std::exchange(has_run_, true) && launch_count_ > kMaxPlainLaunches) {
    if (!graph_) RETURN_IF_ERROR(BuildGraph());
    if (graph_) return retry([&] { return graph_->Launch(stream); });
  }
  for (const Launch& launch : launches_) {
    RETURN_IF_ERROR(StartLaunch(stream, launch, jit::Start::kProgrammatic, retry));
  }
  return absl::OkStatus();
}

// The plan's own graph cannot be launched into a capture, and stays stale until the next Run.
absl::Status LoadedPlan::Capture(const jit::Stream& stream) {
  was_captured_ = true;
  for (const size_t launch : stale_) RETURN_IF_ERROR(EncodeTensorMaps(launches_[launch]));
  // In a graph, PDL needs a kernel before it, and a driver that has programmatic edges.
  jit::Start when = jit::Start::kAfterPrevious;
  for (const Launch& launch : launches_) {
    RETURN_IF_ERROR(stream.Launch(launch.kernel, launch.arguments, when));
    if (context_->driver().GraphAddDependencies.available()) when = jit::Start::kProgrammatic;
  }
  return absl::OkStatus();
}

absl::Status LoadedPlan::Trace(const jit::Stream& stream, const TraceSink& sink, Retrier retry) {
  RETURN_IF_ERROR(Refresh());
  ASSIGN_OR_RETURN(const Peaks peaks, Peaks::Of(*context_));
  std::vector<jit::Event> marks;
  for (size_t i = 0; i <= launches_.size(); ++i) {
    ASSIGN_OR_RETURN(jit::Event mark, jit::Event::Create(context_, jit::Event::Use::kTiming));
    marks.push_back(std::move(mark));
  }
  RETURN_IF_ERROR(stream.Synchronize());
  double start_us = NowMicroseconds();
  RETURN_IF_ERROR(stream.Record(marks[0]));
  for (size_t i = 0; i < launches_.size(); ++i) {
    RETURN_IF_ERROR(StartLaunch(stream, launches_[i], jit::Start::kAfterPrevious, retry));
    RETURN_IF_ERROR(stream.Record(marks[i + 1]));
  }
  for (size_t i = 0; i < launches_.size(); ++i) {
    ASSIGN_OR_RETURN(const double milliseconds, marks[i + 1].MillisecondsSince(marks[i]));
    const Work& work = launches_[i].work;
    sink({TraceEvent::Kind::kKernel,
          absl::StrCat(launches_[i].kernel.clearance().geometry().kernel, " ", work.summary),
          start_us, milliseconds * 1e3, work.bytes, work.flops, peaks.bytes_per_second,
          peaks.FlopsPerSecond(work.unit)});
    start_us += milliseconds * 1e3;
  }
  return absl::OkStatus();
}

}  // namespace shapevm
