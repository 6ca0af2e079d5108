// Turns the signals that a kernel raises into the errors that a GPU would give.
#include "tests/emulator/launch.h"

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <numeric>

namespace shapevm::emulator {
namespace {

constexpr int kMaxParameterBytes = 4096;
constexpr size_t kSharedAlignment = 128;

std::string ToString(Dim3 value) {
  return absl::StrCat("(", value.x, ",", value.y, ",", value.z, ")");
}

uint64_t Volume(Dim3 size) { return uint64_t{size.x} * size.y * size.z; }

Dim3 ToDim3(const std::array<int, 3>& limits) {
  return {static_cast<unsigned>(limits[0]), static_cast<unsigned>(limits[1]),
          static_cast<unsigned>(limits[2])};
}

bool Fits(Dim3 size, Dim3 limit) {
  return size.x <= limit.x && size.y <= limit.y && size.z <= limit.z && Volume(size) != 0;
}

// While it lives, a signal on this thread ends the running block.
class SignalTrap {
 public:
  SignalTrap() {
    const stack_t stack = {.ss_sp = handler_stack, .ss_size = sizeof(handler_stack)};
    sigaltstack(&stack, &previous_stack_);
    struct sigaction action = {};
    action.sa_sigaction = Handle;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;  // The handler does not return.
    trapping_thread = pthread_self();
    for (const int signal : kSignals) sigaction(signal, &action, &previous_actions[signal]);
  }
  SignalTrap(const SignalTrap&) = delete;
  SignalTrap& operator=(const SignalTrap&) = delete;

  ~SignalTrap() {
    for (const int signal : kSignals) sigaction(signal, &previous_actions[signal], nullptr);
    sigaltstack(&previous_stack_, nullptr);
  }

 private:
  static constexpr int kSignals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP};

  static void Handle(int signal, siginfo_t* info, void* /*context*/) {
    if (pthread_equal(pthread_self(), trapping_thread) == 0) {
      // The host's own crash. It repeats on return, for whoever handled it before.
      sigaction(signal, &previous_actions[signal], nullptr);
    } else if (signal == SIGSEGV || signal == SIGBUS) {
      BlockRunner::Trap(CUDA_ERROR_ILLEGAL_ADDRESS, "illegal access", info->si_addr);
    } else if (signal == SIGFPE) {
      BlockRunner::Trap(CUDA_ERROR_LAUNCH_FAILED,
                        "integer division by zero, or of the minimum by -1", nullptr);
    } else {
      BlockRunner::Trap(CUDA_ERROR_ILLEGAL_INSTRUCTION, "trap", nullptr);
    }
  }

  static inline char handler_stack[64 << 10];
  static inline pthread_t trapping_thread;
  static inline struct sigaction previous_actions[NSIG];
  stack_t previous_stack_;
};

// Visits each of `count` indices once, from a random start in random steps.
class RandomWalk {
 public:
  RandomWalk(uint64_t count, Random& random)
      : count_(count), index_(random() % count), step_(random() % count) {
    while (std::gcd(step_, count) != 1) ++step_;
  }

  uint64_t Next() { return index_ = (index_ + step_) % count_; }

 private:
  uint64_t count_;
  uint64_t index_;
  uint64_t step_;
};

}  // namespace

CUresult PrepareLaunch(const Settings& settings, void** parameters, Launch& launch) {
  const Function& function = *launch.function;
  const Kernel& kernel = *function.kernel;
  const auto refuse = [&](const auto&... reason) {
    return Report(CUDA_ERROR_INVALID_VALUE, "refused to launch ", function.name, ": ", reason...);
  };
  if (const Dim3 limit = ToDim3(settings.max_grid); !Fits(launch.grid, limit)) {
    return refuse("grid ", ToString(launch.grid), " is empty or exceeds ", ToString(limit));
  }
  if (const Dim3 limit = ToDim3(settings.max_block()); !Fits(launch.block, limit)) {
    return refuse("block ", ToString(launch.block), " is empty or exceeds ", ToString(limit));
  }
  if (const int limit = std::min(settings.max_threads, kernel.max_threads);
      Volume(launch.block) > limit) {
    return refuse(Volume(launch.block), " threads exceed its limit of ", limit);
  }
  if (const int limit = function.max_shared_bytes.value_or(settings.default_shared_bytes());
      launch.shared_bytes > limit) {
    return refuse(launch.shared_bytes, " bytes of shared memory exceed its limit of ", limit);
  }
  if (parameters == nullptr && kernel.parameter_count != 0) return refuse("no parameters");
  int end = 0;
  for (int i = 0; i < kernel.parameter_count; ++i) {
    const int size = kernel.parameter_sizes[i];
    end += -end & (kernel.parameter_alignments[i] - 1);
    end += size;
    const auto* value = static_cast<const uint8_t*>(parameters[i]);
    launch.parameters.emplace_back(value, value + size);
  }
  if (end > kMaxParameterBytes) {
    return refuse(end, " bytes of parameters exceed ", kMaxParameterBytes);
  }
  return CUDA_SUCCESS;
}

CUresult Processor::Run(const Launch& launch, const Memory& memory) {
  const Function& function = *launch.function;
  if (function.library.expired()) {
    return Report(CUDA_ERROR_LAUNCH_FAILED, "kernel ", function.name, " has been unloaded");
  }
  const std::unique_ptr<GuardedBytes> shared =
      GuardedBytes::Create(launch.shared_bytes, kSharedAlignment);
  if (shared == nullptr || !stacks_.Reset(Volume(launch.block))) return CUDA_ERROR_OUT_OF_MEMORY;

  alignas(256) uint8_t values[kMaxParameterBytes];
  std::vector<void*> parameters;
  int end = 0;
  for (const std::vector<uint8_t>& value : launch.parameters) {
    end += -end & (function.kernel->parameter_alignments[parameters.size()] - 1);
    parameters.push_back(std::memcpy(values + end, value.data(), value.size()));
    end += value.size();
  }

  Machine& machine = *function.machine;
  const Dim3 grid = launch.grid;
  machine.grid_size = grid;
  machine.block_size = launch.block;
  BlockRunner runner(*function.kernel, parameters.data(), machine, *shared, stacks_, random_);
  {
    const SignalTrap trap;
    RandomWalk order(Volume(grid), random_);
    for (uint64_t left = Volume(grid); left > 0; --left) {
      const uint64_t index = order.Next();
      machine.block_index = {static_cast<unsigned>(index % grid.x),
                             static_cast<unsigned>(index / grid.x % grid.y),
                             static_cast<unsigned>(index / grid.x / grid.y)};
      if (!runner.Run()) break;
    }
  }

  const Fault& fault = runner.fault();
  if (fault.error == CUDA_SUCCESS) return CUDA_SUCCESS;
  std::string place;
  if (shared->Surrounds(fault.address)) {
    place = absl::StrCat(" at offset ", static_cast<const uint8_t*>(fault.address) - shared->data(),
                         " of ", shared->size(), " bytes of shared memory");
  } else if (stacks_.Surrounds(fault.address)) {
    place = " on the thread's stack";
  } else if (fault.address != nullptr) {
    place = " at " + memory.Describe(fault.address);
  }
  return Report(fault.error, "kernel ", function.name, ", block ", ToString(machine.block_index),
                ", thread ", ToString(machine.thread_index), ": ", fault.reason, place);
}

}  // namespace shapevm::emulator
