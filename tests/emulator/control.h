// Lets a test that runs under `emulate` watch the stand-in libraries and make their calls fail.
//
// A pattern is a function's name without its version ("cuMemAlloc"), or a prefix and a star
// ("cu*", "nvrtc*").
#pragma once

#include <dlfcn.h>

#include <cstdint>
#include <cstdlib>

namespace shapevm::emulator {

// What the process holds of the device.
struct Usage {
  int64_t device_bytes = 0;
  int64_t handles = 0;  // Allocations, modules, streams, events, graphs and context references.
};

// The libraries export these. Tests call the functions below.
#pragma GCC visibility push(default)
extern "C" {
void EmulatorFailCall(const char* pattern, int64_t nth, int error);
int64_t EmulatorCountCalls(const char* pattern);
void EmulatorGetUsage(Usage* usage);
}
#pragma GCC visibility pop

// Finds an export of the library that `pattern` belongs to, and keeps that library loaded.
template <typename Function>
Function* FindControl(const char* pattern, const char* name) {
  const char* path =
      std::getenv(*pattern == 'n' ? "SHAPEVM_NVRTC_LIBRARY" : "SHAPEVM_CUDA_LIBRARY");
  void* library = path == nullptr ? nullptr : dlopen(path, RTLD_NOW);
  return library == nullptr ? nullptr : reinterpret_cast<Function*>(dlsym(library, name));
}

// The functions after this one need it to be true.
inline bool IsEmulated() {
  return FindControl<decltype(EmulatorGetUsage)>("cu*", "EmulatorGetUsage") != nullptr;
}

// Makes the `nth` matching call from now fail, once, with a CUresult or an nvrtcResult. It
// replaces that library's earlier request; an `nth` of 0 only withdraws it.
inline void FailCall(const char* pattern, int64_t nth = 1, int error = 0) {
  FindControl<decltype(EmulatorFailCall)>(pattern, "EmulatorFailCall")(pattern, nth, error);
}

// Matching calls since the process began.
inline int64_t CountCalls(const char* pattern) {
  return FindControl<decltype(EmulatorCountCalls)>(pattern, "EmulatorCountCalls")(pattern);
}

inline Usage GetUsage() {
  Usage usage;
  FindControl<decltype(EmulatorGetUsage)>("cu*", "EmulatorGetUsage")(&usage);
  return usage;
}

}  // namespace shapevm::emulator
