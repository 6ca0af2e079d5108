// Releases the GIL, and keeps an exiting Python from ending a daemon thread inside this module.
//
// Before 3.14, Python ends such a thread where it next takes the GIL, by unwinding its stack. That
// would run destructors without the GIL, and abort at the first noexcept frame. So the thread is
// stopped for good instead, as 3.14 itself does.
#pragma once

#include <nanobind/nanobind.h>

namespace shapevm::python {

// Lives while C++ code may call Python code, which can drop the GIL at any time. Python exits only
// after that, and a thread that comes too late stops here.
class CallingPython {
 public:
  CallingPython();
  CallingPython(const CallingPython&) = delete;
  CallingPython& operator=(const CallingPython&) = delete;
  ~CallingPython();

  static void GuardExit();
};

// Lets other Python threads run while it lives. Unlike nanobind's, it can lend the GIL back to a
// callback.
class WithoutGil {
 public:
  WithoutGil() { Release(); }
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() { Acquire(); }

  template <typename Work>
  void WithGil(const Work& work) noexcept {
    Acquire();
    work();
    Release();
  }

  // Returns once no thread is at work without the GIL.
  static void WaitForAll();

 private:
  void Release();
  void Acquire();

  PyThreadState* state_ = nullptr;
};

}  // namespace shapevm::python
