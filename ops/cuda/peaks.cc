#include "ops/cuda/peaks.h"

namespace shapevm {

absl::StatusOr<Peaks> Peaks::Of(const jit::Context& context) {
  const jit::Driver& driver = context.driver();
  CUdevice device = 0;
  int memory_khz = 0;
  int bus_bits = 0;
  int sm_khz = 0;
  RETURN_IF_ERROR(driver.DeviceGet(&device, context.ordinal()));
  RETURN_IF_ERROR(
      driver.DeviceGetAttribute(&memory_khz, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, device));
  RETURN_IF_ERROR(
      driver.DeviceGetAttribute(&bus_bits, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, device));
  RETURN_IF_ERROR(driver.DeviceGetAttribute(&sm_khz, CU_DEVICE_ATTRIBUTE_CLOCK_RATE, device));
  const jit::Target& target = context.target();
  // Memory moves data on both edges of its clock.
  return Peaks{2e3 * memory_khz * bus_bits / 8, 1e3 * sm_khz * static_cast<double>(target.sm_count),
               target.architecture};
}

double Peaks::FlopsPerSecond(Unit unit) const {
  if (unit == Unit::kScalar) return sm_cycles_per_second * (architecture <= 80 ? 128 : 256);
  double half_flops_per_cycle = 1024;
  if (architecture == 80) half_flops_per_cycle = 2048;
  if (architecture == 90) half_flops_per_cycle = 4096;
  if (architecture / 10 == 10) half_flops_per_cycle = 8192;
  return sm_cycles_per_second * half_flops_per_cycle / (unit == Unit::kTf32 ? 2 : 1);
}

}  // namespace shapevm
