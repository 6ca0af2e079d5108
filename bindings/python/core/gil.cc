#include "bindings/python/core/gil.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <optional>
#include <thread>

namespace shapevm::python {
namespace {

namespace nb = nanobind;
using std::chrono::milliseconds;

// For Python code that we have called and that blocks, such as a handler of the log.
constexpr int kMaxExitMilliseconds = 2000;

std::atomic<int> threads_without_gil = 0;

// The GIL guards these. A thread's calls do not count while it is within a WithoutGil.
int all_calls = 0;
thread_local int own_calls = 0;
std::optional<std::thread::id> exiting_thread;

void StopIfExiting() {
  if (!exiting_thread || exiting_thread == std::this_thread::get_id()) return;
  all_calls -= own_calls;
  PyEval_SaveThread();
  while (true) pause();
}

void BeginExit(void* has_run) noexcept {
  if (!*static_cast<bool*>(has_run)) return;  // multiprocessing drops a child's handlers unrun.
  exiting_thread = std::this_thread::get_id();
  for (int waited = 0; all_calls > own_calls && waited < kMaxExitMilliseconds; ++waited) {
    const WithoutGil released;
    std::this_thread::sleep_for(milliseconds(1));
  }
}

}  // namespace

CallingPython::CallingPython() {
  StopIfExiting();
  ++all_calls;
  ++own_calls;
}

CallingPython::~CallingPython() {
  --all_calls;
  --own_calls;
}

void CallingPython::GuardExit() {
  // atexit drops the arguments after its last handler, until which other threads may be needed.
  static bool has_run = false;
  const nb::object handler = nb::cpp_function([](nb::handle) { has_run = true; });
  nb::module_::import_("atexit").attr("register")(handler, nb::capsule(&has_run, BeginExit));

  // A forked child has none of the other threads.
  pthread_atfork(nullptr, nullptr, [] {
    threads_without_gil = 0;
    all_calls = own_calls;
  });
}

void WithoutGil::WaitForAll() {
  while (threads_without_gil > 0) std::this_thread::sleep_for(milliseconds(1));
}

void WithoutGil::Release() {
  all_calls -= own_calls;
  ++threads_without_gil;
  state_ = PyEval_SaveThread();
}

void WithoutGil::Acquire() {
  --threads_without_gil;
  struct StopIfUnwound {
    ~StopIfUnwound() {
      while (!returned) pause();
    }
    bool returned = false;
  } guard;
  PyEval_RestoreThread(state_);
  guard.returned = true;
  all_calls += own_calls;
  StopIfExiting();
}

}  // namespace shapevm::python
