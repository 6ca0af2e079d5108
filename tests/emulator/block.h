// Runs the threads of a block as fibers.
#pragma once

#include <boost/context/detail/fcontext.hpp>
#include <cstdint>
#include <memory>
#include <random>
#include <vector>

#include "tests/emulator/collectives.h"
#include "tests/emulator/device/abi.h"
#include "tests/emulator/fault.h"
#include "tests/emulator/memory.h"

namespace shapevm::emulator {

using Random = std::minstd_rand;

// The stacks of fibers, which launches reuse.
class StackPool {
 public:
  static constexpr size_t kStackBytes = 256 << 10;

  // Makes `count` stacks available, whatever became of those taken. False if the host has no room.
  bool Reset(int count);

  // A stack is known by its top.
  void* Take();
  void Return(void* top) { free_.push_back(top); }

  bool Surrounds(const void* address) const;

 private:
  std::vector<std::unique_ptr<GuardedBytes>> stacks_;
  std::vector<void*> free_;
};

// A warp runs in rounds: each lane in turn goes on until it joins a collective, reaches the block's
// barrier or exits. Only when no lane can go on does the next warp start, which is as far apart as
// warps can legally be, so that a missing barrier shows. Both orders are random.
//
// Kernels call back with no context, so a process has one BlockRunner at a time.
class BlockRunner {
 public:
  // `machine` has the launch's sizes, and `stacks` a stack for each thread.
  BlockRunner(const Kernel& kernel, void* const* parameters, Machine& machine,
              const GuardedBytes& shared, StackPool& stacks, Random& random);
  BlockRunner(const BlockRunner&) = delete;
  BlockRunner& operator=(const BlockRunner&) = delete;
  ~BlockRunner();

  // Runs the block that the machine names. False if it faulted, after which it cannot run again.
  bool Run();

  const Fault& fault() const { return fault_; }

  // Leaves the running thread for good, and returns false from Run. A signal handler may call it.
  [[noreturn]] static void Trap(CUresult error, const char* reason, const void* address);

 private:
  using Context = boost::context::detail::fcontext_t;
  using Transfer = boost::context::detail::transfer_t;

  struct PendingCopy {
    void* shared;
    int bytes;
    int64_t group;
    uint8_t data[16];
  };

  struct Thread {
    Context context = nullptr;  // Null until the thread first waits.
    Dim3 index;
    int lane;
    std::vector<PendingCopy> copies;
    int64_t committed_groups = 0;
  };

  struct Warp {
    int first_thread;
    uint32_t live_lanes;
  };

  // The Services.
  static void SyncBlock(const char* file, int line);
  static void JoinWarp(Collective collective, void* operands);
  static void CopyAsync(void* shared, const void* global, int bytes);
  static void CommitCopies();
  static void WaitForCopies(int pending_groups);
  static void Poll();
  static void Misaligned(const void* address, int alignment, const char* file, int line);

  // The body of a fiber. It runs one thread after another, until it meets one that has its own.
  static void RunThreads(Transfer from);

  // Makes the next thread current, and returns it; null once all have exited.
  Thread* Advance();
  void EndRound();
  void FinishCollective();
  bool StartNextWarp();
  void StartRound();

  void Suspend();
  // Saves the caller's context in `*save`, unless that is null.
  void SwitchTo(Thread& thread, Context* save);

  template <typename... Pieces>
  [[noreturn]] void Fail(CUresult error, const Pieces&... pieces);

  const Kernel& kernel_;
  void* const* parameters_;
  Machine& machine_;
  const GuardedBytes& shared_;
  StackPool& stacks_;
  Random& random_;

  std::vector<Thread> threads_;
  std::vector<Warp> warps_;  // In this pass's order. A pass ends at the barrier.
  std::array<int, kWarpSize> lane_order_;

  Warp* warp_ = nullptr;
  std::array<Thread*, kWarpSize + 1> round_;  // Ends with a null.
  uint32_t round_lanes_ = 0;
  Thread** cursor_ = nullptr;

  // What this round's lanes wait for.
  uint32_t joined_lanes_ = 0;
  Collective collective_ = Collective::kSyncWarp;
  WarpOperands operands_;

  // The barrier that ends this pass, once a thread has reached it.
  const char* barrier_file_ = nullptr;
  int barrier_line_ = 0;

  int64_t polls_ = 0;
  Context host_ = nullptr;
  void* next_stack_ = nullptr;  // For the fiber that is starting.
  Fault fault_;
};

}  // namespace shapevm::emulator
