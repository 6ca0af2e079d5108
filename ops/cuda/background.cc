#include "ops/cuda/background.h"

#include <unistd.h>

#include <condition_variable>
#include <cstdlib>
#include <set>
#include <system_error>

#include "base/lasting.h"

namespace shapevm {
namespace {

constexpr size_t kMaxWaitingTasks = 16;

}  // namespace

// A process may exit with live executors, and NVRTC must not be torn down under a compile. Exit
// handlers run in reverse order, so one that each new thread registers precedes NVRTC's own so far.
class Background::ExitGuard {
 public:
  explicit ExitGuard(Background& background) : background_(background) {
    State& state = Shared();
    const std::lock_guard lock(state.mutex);
    state.working.insert(&background);
    if (state.exiting) background.cancelled_ = true;
    if (state.handlers_left > 0 && std::atexit(StopAll) == 0) --state.handlers_left;
  }

  ~ExitGuard() {
    State& state = Shared();
    const std::lock_guard lock(state.mutex);
    state.working.erase(&background_);
    state.ended.notify_all();
  }

  // The exiting thread's own destructors precede every handler, and the main thread's mean an exit.
  // This keeps our library loaded for good.
  static void WatchThisThread() {
    struct Watch {
      ~Watch() { StopAll(); }
    };
    thread_local const Watch watch;
  }

 private:
  struct State {
    const pid_t process = getpid();  // A forked child has none of the threads.
    std::mutex mutex;
    std::condition_variable ended;
    std::multiset<Background*> working;
    bool exiting = false;
    int handlers_left = 4;
  };

  static State& Shared() {
    static Lasting<State> state;
    return *state;
  }

  static void StopAll() {
    State& state = Shared();
    if (state.process != getpid()) return;
    std::unique_lock lock(state.mutex);
    state.exiting = true;
    for (Background* background : state.working) background->cancelled_ = true;
    state.ended.wait(lock, [&] { return state.working.empty(); });
  }

  Background& background_;
};

Background::~Background() {
  cancelled_ = true;
  if (thread_.joinable()) thread_.join();
}

bool Background::Add(Task task) {
  const std::lock_guard lock(mutex_);
  if (tasks_.size() == kMaxWaitingTasks) return false;
  if (!working_) {
    if (thread_.joinable()) thread_.join();
    try {
      thread_ = std::thread(&Background::Work, this);
    } catch (const std::system_error&) {
      return false;
    }
    working_ = true;
  }
  tasks_.push_back(std::move(task));
  return true;
}

// NVRTC registers exit handlers as it loads and first compiles. If a task did that, they would run
// before the guard's. Only the main thread can get ahead of them; any other has it done now.
absl::Status Background::PrepareToCompile(const jit::Compiler& compiler) {
  if (gettid() != getpid() || !compiler.WouldLoad()) return compiler.WarmUp();
  ExitGuard::WatchThisThread();
  return absl::OkStatus();
}

void Background::Work() {
  const ExitGuard guard(*this);
  while (true) {
    Task task;
    {
      const std::lock_guard lock(mutex_);
      working_ = !cancelled_ && !tasks_.empty();
      if (!working_) return;
      task = std::move(tasks_.front());
      tasks_.pop_front();
    }
    task(cancelled_);
  }
}

}  // namespace shapevm
