// Checks a launch as the real driver does, and runs its blocks one at a time in a random order.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "tests/emulator/block.h"
#include "tests/emulator/memory.h"
#include "tests/emulator/module.h"
#include "tests/emulator/settings.h"

namespace shapevm::emulator {

struct Launch {
  std::shared_ptr<const Function> function;
  Dim3 grid;
  Dim3 block;
  unsigned shared_bytes;
  std::vector<std::vector<uint8_t>> parameters;
};

// Checks the geometry against the device and the function, and copies the parameters' values.
CUresult PrepareLaunch(const Settings& settings, void** parameters, Launch& launch);

class Processor {
 public:
  explicit Processor(uint32_t seed) : random_(seed) {}

  // A fault in the kernel is explained on stderr, in terms of `memory`, and returned.
  CUresult Run(const Launch& launch, const Memory& memory);

 private:
  Random random_;
  StackPool stacks_;
};

}  // namespace shapevm::emulator
