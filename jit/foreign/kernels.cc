#include "jit/foreign/kernels.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "base/math.h"
#include "base/status.h"
#include "jit/driver/context.h"

namespace shapevm::jit {
namespace {

constexpr int64_t kThreadsPerWarp = 32;

}  // namespace

// A launch that does not fit.
struct ForeignKernels::Request {
  size_t entry;
  const ForeignLaunch& launch;
  absl::Span<void* const> arguments;
  CUstream stream;
  const Target& target;
  int64_t max_threads;  // Of the kernel as written.
  const absl::Status& excess;

  absl::Status Refusal(absl::string_view why, absl::StatusCode code = kOverLimit) const {
    return {code, absl::StrCat(excess.message(), ", and it cannot be re-tiled: ", why)};
  }
};

ForeignKernels::ForeignKernels(const ForeignSource& source, const ForeignOptions& options)
    : entries_(source.entries), options_(options), binaries_(source, options.compiling) {}

ForeignKernels::~ForeignKernels() {
  if (libraries_.empty()) return;
  const Driver& driver = *driver_;
  const RelaxedCapture relaxed(driver);
  for (const auto& [unit, library] : libraries_) {
    if (library != nullptr) driver.LibraryUnload(library).IgnoreError();
  }
}

absl::StatusOr<absl::Span<const int64_t>> ForeignKernels::ParameterBytes(size_t entry) {
  ASSIGN_OR_RETURN(const Loaded* loaded, Find(entry));
  return absl::MakeConstSpan(loaded->parameter_bytes);
}

absl::StatusOr<LaunchCounts> ForeignKernels::Launch(size_t entry, const ForeignLaunch& launch,
                                                    absl::Span<void* const> arguments,
                                                    CUstream stream, const Limits& limits) {
  const Geometry& geometry = launch.geometry;
  RETURN_IF_ERROR(CheckWellFormed(geometry));
  ASSIGN_OR_RETURN(const Loaded* loaded, Find(entry));
  if (arguments.size() != loaded->parameter_bytes.size()) {
    return Invalid("kernel \"", geometry.kernel, "\" takes ", loaded->parameter_bytes.size(),
                   " arguments, got ", arguments.size());
  }
  if (Product(geometry.grid) == 0) return LaunchCounts{};

  ASSIGN_OR_RETURN(const Target target, LowerLimits(loaded->target, limits));
  const ForeignFunction& function = loaded->function;
  const absl::Status block = function.CheckBlock(geometry, target);
  const absl::Status excess = block.ok() ? CheckGrid(geometry, target) : block;
  LaunchCounts counts = {.launches = 1};
  if (excess.ok()) {
    RETURN_IF_ERROR(function.Launch(launch, target, arguments.data(), stream));
  } else {
    ASSIGN_OR_RETURN(
        counts, Retile({entry, launch, arguments, stream, target, function.max_threads(), excess},
                       /*split=*/!block.ok()));
    retiled_ += counts.retiled;
  }
  launches_ += counts.launches;
  return counts;
}

absl::StatusOr<LaunchCounts> ForeignKernels::Retile(const Request& request, bool split) {
  const ForeignLaunch& launch = request.launch;
  if (launch.cooperative) return request.Refusal("the launch is cooperative");
  if (launch.has_cluster() && launch.cluster != Dim3{1, 1, 1}) {
    return request.Refusal("the launch has clusters");
  }
  if (split && !launch.independent_threads) {
    return request.Refusal("its threads are not declared independent");
  }
  if (std::ranges::max(launch.geometry.grid) > std::numeric_limits<uint32_t>::max() ||
      Product(launch.geometry.block) > std::numeric_limits<int32_t>::max()) {
    return request.Refusal("its coordinates need more than 32 bits");
  }
  if (split) return Fold(request, split);

  for (const auto& [axis, tiling] : {std::pair(1, Tiling::kSwapY), std::pair(2, Tiling::kSwapZ)}) {
    ForeignLaunch swapped = {launch.geometry};
    std::swap(swapped.geometry.grid[0], swapped.geometry.grid[axis]);
    if (!CheckGrid(swapped.geometry, request.target).ok()) continue;
    ASSIGN_OR_RETURN(const Loaded* loaded, Find(request.entry, tiling, &request));
    // It may need more registers than it did as written. A folded kernel is held to its block.
    if (!loaded->function.CheckBlock(swapped.geometry, request.target).ok()) break;
    RETURN_IF_ERROR(
        loaded->function.Launch(swapped, request.target, request.arguments.data(), request.stream));
    return LaunchCounts{1, 1};
  }
  return Fold(request, split);
}

absl::StatusOr<LaunchCounts> ForeignKernels::Fold(const Request& request, bool split) {
  const Target& target = request.target;
  ForeignLaunch physical = {request.launch.geometry};
  Geometry& geometry = physical.geometry;
  FoldLayout layout{};
  std::ranges::copy(geometry.grid, layout.grid);
  std::ranges::copy(geometry.block, layout.block);
  if (split) {
    const int64_t threads = Product(geometry.block);
    int64_t part =
        std::min({request.max_threads, target.max_threads_per_block, target.max_block[0]});
    if (part > kThreadsPerWarp) part -= part % kThreadsPerWarp;  // Warps stay as they were.
    layout.threads_per_part = std::min(part, threads);
    layout.parts = CeilDiv(threads, part);
    geometry.block = {layout.threads_per_part, 1, 1};
    geometry.grid[0] *= layout.parts;
  }
  ASSIGN_OR_RETURN(const Clearance clearance, Gate(geometry, target));
  ASSIGN_OR_RETURN(const Loaded* loaded,
                   Find(request.entry, split ? Tiling::kSplit : Tiling::kFolded, &request));

  absl::InlinedVector<void*, 16> arguments = {&layout};
  arguments.insert(arguments.end(), request.arguments.begin(), request.arguments.end());
  for (const Piece& piece : clearance.pieces()) {
    layout.window = piece.window;
    geometry.grid = piece.grid;
    RETURN_IF_ERROR(loaded->function.Launch(physical, target, arguments.data(), request.stream));
  }
  return LaunchCounts{std::ssize(clearance.pieces()), 1};
}

absl::StatusOr<const ForeignKernels::Loaded*> ForeignKernels::Find(size_t entry, Tiling tiling,
                                                                   const Request* request) {
  if (driver_ == nullptr) {
    ASSIGN_OR_RETURN(driver_, Driver::Load(options_.driver_library));
  }
  ASSIGN_OR_RETURN(const uint64_t context, CurrentContextId(*driver_));
  const std::tuple key(context, entry, tiling);
  {
    const std::lock_guard lock(loaded_mutex_);
    if (const auto known = loaded_.find(key); known != loaded_.end()) return &known->second;
  }
  ASSIGN_OR_RETURN(Loaded loaded, Load(entry, tiling, request));
  const std::lock_guard lock(loaded_mutex_);
  return &loaded_.emplace(key, std::move(loaded)).first->second;
}

absl::StatusOr<ForeignKernels::Loaded> ForeignKernels::Load(size_t entry, Tiling tiling,
                                                            const Request* request) {
  const Driver& driver = *driver_;
  const RelaxedCapture relaxed(driver);
  ASSIGN_OR_RETURN(const Target device, CurrentTarget(driver));
  ASSIGN_OR_RETURN(const Target target, LowerLimits(device, options_.limits));
  const Platform platform = {device.architecture, driver.version};

  ASSIGN_OR_RETURN(const CompiledUnit* as_written, binaries_.AsWritten(platform));
  ForeignBinaries::Found found = {as_written, as_written->symbols[entry]};
  ASSIGN_OR_RETURN(KernelSignature signature, ReadSignature(as_written->ptx, found.symbol));
  if (request != nullptr) {
    auto retiled = binaries_.Retiled(platform, entry, tiling, request->max_threads);
    if (!retiled.ok()) return request->Refusal(retiled.status().message(), retiled.status().code());
    found = *std::move(retiled);
    if (const LogSink& log = options_.compiling.log) {
      log(LogLevel::kInfo, absl::StrCat("re-tiled ", request->excess.message(), "; it runs ",
                                        DescribeTiling(tiling)));
    }
  }

  const std::lock_guard lock(libraries_mutex_);
  CUlibrary& library = libraries_[found.unit];
  if (library == nullptr) {
    CUlibrary made = nullptr;
    RETURN_IF_ERROR(driver.LibraryLoadData(&made, found.unit->cubin.data(), nullptr, nullptr, 0,
                                           nullptr, nullptr, 0));
    library = made;
  }
  CUkernel kernel = nullptr;
  CUfunction handle = nullptr;
  RETURN_IF_ERROR(driver.LibraryGetKernel(&kernel, library, found.symbol.c_str()));
  RETURN_IF_ERROR(driver.KernelGetFunction(&handle, kernel));
  ASSIGN_OR_RETURN(const ForeignFunction function, ForeignFunction::Adopt(driver, handle));
  return Loaded{function, target, std::move(signature.parameter_bytes)};
}

}  // namespace shapevm::jit
