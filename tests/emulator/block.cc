// Schedules fibers, and finds the barriers and collectives that a GPU could not complete.
#include "tests/emulator/block.h"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace shapevm::emulator {
namespace {

using boost::context::detail::jump_fcontext;
using boost::context::detail::make_fcontext;

constexpr uint32_t kAllLanes = ~0u;

// Earlier blocks have finished, so a block that looks this often waits for one that has not begun.
constexpr int64_t kMaxPolls = 1 << 24;

// Stacks whose tops lay at equal offsets in their pages would compete for one set of the cache.
constexpr size_t kStagger = 7 * 64;

BlockRunner* runner = nullptr;

// A context is known only to the fiber that was jumped to, so that one stores it.
void StoreContext(boost::context::detail::transfer_t from) {
  if (from.data != nullptr) *static_cast<decltype(from.fctx)*>(from.data) = from.fctx;
}

}  // namespace

bool StackPool::Reset(int count) {
  while (stacks_.size() < count) {
    std::unique_ptr<GuardedBytes> stack =
        GuardedBytes::Create(kStackBytes + kWarpSize * kStagger, 64);
    if (stack == nullptr) return false;
    stacks_.push_back(std::move(stack));
  }
  free_.clear();
  for (int i = 0; i < count; ++i) {
    free_.push_back(stacks_[i]->data() + stacks_[i]->size() - i % kWarpSize * kStagger);
  }
  return true;
}

void* StackPool::Take() {
  void* top = free_.back();
  free_.pop_back();
  return top;
}

bool StackPool::Surrounds(const void* address) const {
  return std::any_of(stacks_.begin(), stacks_.end(),
                     [&](const auto& stack) { return stack->Surrounds(address); });
}

BlockRunner::BlockRunner(const Kernel& kernel, void* const* parameters, Machine& machine,
                         const GuardedBytes& shared, StackPool& stacks, Random& random)
    : kernel_(kernel),
      parameters_(parameters),
      machine_(machine),
      shared_(shared),
      stacks_(stacks),
      random_(random) {
  const Dim3 size = machine.block_size;
  threads_.resize(size.x * size.y * size.z);
  for (unsigned i = 0; i < threads_.size(); ++i) {
    threads_[i].index = {i % size.x, i / size.x % size.y, i / size.x / size.y};
    threads_[i].lane = i % kWarpSize;
  }
  std::iota(lane_order_.begin(), lane_order_.end(), 0);
  machine.shared = shared.data();
  machine.services = {SyncBlock,     JoinWarp, CopyAsync, CommitCopies,
                      WaitForCopies, Poll,     Misaligned};
  runner = this;
}

BlockRunner::~BlockRunner() { runner = nullptr; }

bool BlockRunner::Run() {
  std::memset(shared_.data(), kPoison, shared_.size());
  warps_.clear();
  for (int first = 0; first < threads_.size(); first += kWarpSize) {
    const int lanes = std::min<int>(kWarpSize, threads_.size() - first);
    warps_.push_back({first, kAllLanes >> (kWarpSize - lanes)});
  }
  polls_ = 0;
  warp_ = nullptr;
  round_ = {};
  cursor_ = round_.data();
  SwitchTo(*Advance(), &host_);
  if (fault_.error == CUDA_SUCCESS && shared_.Overrun()) {
    fault_ = {CUDA_ERROR_ILLEGAL_ADDRESS, absl::StrCat("a thread wrote just past the block's ",
                                                       shared_.size(), " bytes of shared memory")};
  }
  return fault_.error == CUDA_SUCCESS;
}

void BlockRunner::RunThreads(Transfer from) {
  StoreContext(from);
  BlockRunner& self = *runner;
  void* const stack = self.next_stack_;
  Thread* thread = *self.cursor_;
  do {
    self.kernel_.call(self.parameters_);
    thread->context = nullptr;
    thread->copies.clear();
    self.warp_->live_lanes &= ~(1u << thread->lane);
    thread = self.Advance();
  } while (thread != nullptr && thread->context == nullptr);
  self.stacks_.Return(stack);
  jump_fcontext(thread != nullptr ? thread->context : self.host_, nullptr);
}

inline BlockRunner::Thread* BlockRunner::Advance() {
  if (*++cursor_ == nullptr) EndRound();
  Thread* thread = *cursor_;
  if (thread != nullptr) {
    machine_.thread_index = thread->index;
    machine_.lane = thread->lane;
  }
  return thread;
}

void BlockRunner::EndRound() {
  if (joined_lanes_ != 0) {
    FinishCollective();
    if (warp_->live_lanes != round_lanes_) StartRound();
    cursor_ = round_.data();
  } else if (StartNextWarp()) {
    StartRound();
    cursor_ = round_.data();
  }
}

void BlockRunner::FinishCollective() {
  if (joined_lanes_ != warp_->live_lanes) {
    Fail(CUDA_ERROR_LAUNCH_FAILED, "deadlock: lanes 0x", absl::Hex(joined_lanes_), " wait in ",
         NameOf(collective_), ", and the others in SyncBlock at ", barrier_file_, ":",
         barrier_line_);
  }
  if (joined_lanes_ != kAllLanes && collective_ != Collective::kSyncWarp) {
    Fail(CUDA_ERROR_LAUNCH_FAILED, "only lanes 0x", absl::Hex(joined_lanes_), " take part in ",
         NameOf(collective_));
  }
  Complete(collective_, operands_);
  joined_lanes_ = 0;
}

bool BlockRunner::StartNextWarp() {
  if (warp_ != nullptr && warp_ != &warps_.back()) {
    ++warp_;
    return true;
  }
  // Every thread has reached the barrier or has exited, which counts as reaching it.
  std::erase_if(warps_, [](const Warp& warp) { return warp.live_lanes == 0; });
  std::shuffle(warps_.begin(), warps_.end(), random_);
  std::shuffle(lane_order_.begin(), lane_order_.end(), random_);
  warp_ = warps_.data();
  barrier_file_ = nullptr;
  return !warps_.empty();
}

void BlockRunner::StartRound() {
  round_lanes_ = warp_->live_lanes;
  Thread** next = round_.data();
  for (const int lane : lane_order_) {
    if (round_lanes_ >> lane & 1) *next++ = &threads_[warp_->first_thread + lane];
  }
  *next = nullptr;
}

inline void BlockRunner::Suspend() {
  Thread* current = *cursor_;
  Thread* next = Advance();
  if (next != current) SwitchTo(*next, &current->context);
}

inline void BlockRunner::SwitchTo(Thread& thread, Context* save) {
  Context context = thread.context;
  if (context == nullptr) {
    next_stack_ = stacks_.Take();
    context = make_fcontext(next_stack_, StackPool::kStackBytes, RunThreads);
  }
  StoreContext(jump_fcontext(context, save));
}

void BlockRunner::SyncBlock(const char* file, int line) {
  BlockRunner& self = *runner;
  if (self.barrier_file_ == nullptr) {
    self.barrier_file_ = file;
    self.barrier_line_ = line;
  } else if (line != self.barrier_line_ || file != self.barrier_file_) {
    self.Fail(CUDA_ERROR_LAUNCH_FAILED, "divergent barrier: SyncBlock at ", file, ":", line,
              ", while other threads wait at ", self.barrier_file_, ":", self.barrier_line_);
  }
  self.Suspend();
}

void BlockRunner::JoinWarp(Collective collective, void* operands) {
  BlockRunner& self = *runner;
  if (collective != self.collective_ && self.joined_lanes_ != 0) {
    self.Fail(CUDA_ERROR_LAUNCH_FAILED, "divergent warp: this lane is in ", NameOf(collective),
              ", while lanes 0x", absl::Hex(self.joined_lanes_), " wait in ",
              NameOf(self.collective_));
  }
  self.collective_ = collective;
  self.joined_lanes_ |= 1u << self.machine_.lane;
  self.operands_[self.machine_.lane] = operands;
  self.Suspend();
}

void BlockRunner::CopyAsync(void* shared, const void* global, int bytes) {
  Thread& thread = **runner->cursor_;
  PendingCopy copy = {shared, bytes, thread.committed_groups, {}};
  if (global != nullptr) std::memcpy(copy.data, global, bytes);
  // A real copy may land at any moment, so the old contents are as unusable as the new.
  std::memset(shared, kPoison, bytes);
  thread.copies.push_back(copy);
}

void BlockRunner::CommitCopies() { ++(*runner->cursor_)->committed_groups; }

void BlockRunner::WaitForCopies(int pending_groups) {
  Thread& thread = **runner->cursor_;
  auto copy = thread.copies.begin();
  for (; copy != thread.copies.end() && copy->group < thread.committed_groups - pending_groups;
       ++copy) {
    std::memcpy(copy->shared, copy->data, copy->bytes);
  }
  thread.copies.erase(thread.copies.begin(), copy);
}

void BlockRunner::Poll() {
  if (++runner->polls_ < kMaxPolls) return;
  runner->Fail(CUDA_ERROR_LAUNCH_TIMEOUT,
               "deadlock: it spins on a word that no earlier block has written");
}

void BlockRunner::Misaligned(const void* address, int alignment, const char* file, int line) {
  runner->fault_.address = address;
  runner->Fail(CUDA_ERROR_MISALIGNED_ADDRESS, file, ":", line, " needs an alignment of ", alignment,
               " bytes");
}

// Not inlined, so that the message's pieces take no room in the frames that every thread keeps.
template <typename... Pieces>
[[gnu::noinline]] void BlockRunner::Fail(CUresult error, const Pieces&... pieces) {
  fault_.error = error;
  fault_.reason = absl::StrCat(pieces...);
  jump_fcontext(host_, nullptr);
  __builtin_unreachable();
}

void BlockRunner::Trap(CUresult error, const char* reason, const void* address) {
  runner->fault_.address = address;
  runner->Fail(error, reason);
}

}  // namespace shapevm::emulator
