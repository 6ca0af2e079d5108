#include "ops/ir/draws.h"

#include <unistd.h>

#include <cerrno>

#include "ops/ir/host_tensor.h"

namespace shapevm {

Draws::Draws(uint64_t seed)
    : tensor_(MakeHostTensor(DType::kU64, {kFields}, AsBytes<uint64_t>({seed, 0}))),
      has_fixed_seed_(seed != 0) {}

absl::Status Draws::Prepare(const Device& device) {
  if (device.IsCapturing()) {
    return CannotCapture("it draws random numbers, which every replay would repeat",
                         "make the noise an input");
  }
  if (has_fixed_seed_ || seeded_process_ == getpid()) return absl::OkStatus();
  if (getentropy(&fields()[kSeed], sizeof(uint64_t)) != 0) {
    return absl::ErrnoToStatus(errno, "the system gives no random seed, so the op needs its own");
  }
  seeded_process_ = getpid();
  return absl::OkStatus();
}

}  // namespace shapevm
