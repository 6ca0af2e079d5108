#include "jit/launch/kernel.h"

#include <algorithm>

namespace shapevm::jit {
namespace {

constexpr int64_t kSharedBytesWithoutOptIn = 48 << 10;

absl::Status CannotLoad(const absl::Status& status, absl::string_view symbol) {
  return Annotate(status, absl::StrCat("cannot load kernel \"", symbol, "\""));
}

}  // namespace

absl::StatusOr<std::shared_ptr<const LoadedCubin>> LoadCubin(std::shared_ptr<const Context> context,
                                                             absl::string_view cubin) {
  auto loaded = std::make_shared<LoadedCubin>(std::move(context));
  RETURN_IF_ERROR(loaded->Create(&Driver::ModuleLoadData, cubin.data()));
  return loaded;
}

absl::StatusOr<std::shared_ptr<const Kernel>> Kernel::Load(std::shared_ptr<const Context> context,
                                                           absl::string_view cubin,
                                                           const std::string& symbol) {
  auto loaded = LoadCubin(std::move(context), cubin);
  if (!loaded.ok()) return CannotLoad(loaded.status(), symbol);
  return Find(*std::move(loaded), symbol);
}

absl::StatusOr<std::shared_ptr<const Kernel>> Kernel::Find(std::shared_ptr<const LoadedCubin> cubin,
                                                           const std::string& symbol) {
  std::shared_ptr<Kernel> kernel(new Kernel(std::move(cubin)));
  RETURN_IF_ERROR(CannotLoad(kernel->Initialize(symbol), symbol));
  return kernel;
}

absl::Status Kernel::Initialize(const std::string& symbol) {
  const Context& context = cubin_->context();
  RETURN_IF_ERROR(
      context.Call(&Driver::ModuleGetFunction, &function_, cubin_->get(), symbol.c_str()));
  const auto query = [&](int* value, CUfunction_attribute attribute) {
    return context.Call(&Driver::FuncGetAttribute, value, attribute, function_);
  };
  RETURN_IF_ERROR(query(&max_threads_per_block_, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK));
  return query(&static_shared_bytes_, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
}

absl::StatusOr<ClearedKernel> ClearedKernel::Create(std::shared_ptr<const Kernel> kernel,
                                                    Clearance clearance) {
  if (clearance.pieces().empty()) return ClearedKernel(std::move(kernel), std::move(clearance));
  const Geometry& geometry = clearance.geometry();
  const Context& context = kernel->cubin_->context();
  const Target& device = context.target();

  // The clearance may be for another target than the device in hand.
  Geometry physical = geometry;
  for (const Piece& piece : {clearance.pieces().front(), clearance.pieces().back()}) {
    physical.grid = piece.grid;
    ASSIGN_OR_RETURN(const Clearance on_device, Gate(physical, device));
    if (on_device.retiled()) {
      return absl::Status(kOverLimit,
                          absl::StrCat("kernel \"", geometry.kernel, "\": ", on_device.reason()));
    }
  }

  RETURN_IF_ERROR(CheckLimit(geometry, "threads per block of the compiled function",
                             geometry.block[0] * geometry.block[1] * geometry.block[2],
                             kernel->max_threads_per_block()));
  const int64_t shared_bytes = geometry.shared_bytes + kernel->static_shared_bytes();
  RETURN_IF_ERROR(CheckLimit(geometry, "static and dynamic shared memory", shared_bytes,
                             std::min(clearance.max_shared_bytes(), device.max_shared_bytes)));

  if (shared_bytes > kSharedBytesWithoutOptIn) {
    // Always to the ceiling, so that launches which share the function cannot undercut each other.
    const auto ceiling = static_cast<int>(device.max_shared_bytes - kernel->static_shared_bytes());
    RETURN_IF_ERROR(context.Call(&Driver::FuncSetAttribute, kernel->function_,
                                 CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, ceiling));
  }
  return ClearedKernel(std::move(kernel), std::move(clearance));
}

absl::Status ClearedKernel::CheckArguments(Arguments arguments) const {
  const Geometry& geometry = clearance_.geometry();
  if (!arguments.empty() && arguments.size() == geometry.argument_bytes) return absl::OkStatus();
  return Invalid("kernel \"", geometry.kernel, "\": the gate passed an argument struct of ",
                 geometry.argument_bytes, " bytes, but it is given ", arguments.size());
}

}  // namespace shapevm::jit
