// Computes a warp's collectives, once all of its lanes have arrived.
#pragma once

#include <array>

#include "tests/emulator/device/abi.h"

namespace shapevm::emulator {

// Each lane's operands, of the type that the collective takes.
using WarpOperands = std::array<void*, kWarpSize>;

void Complete(Collective collective, const WarpOperands& lanes);

const char* NameOf(Collective collective);

}  // namespace shapevm::emulator
