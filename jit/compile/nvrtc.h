// Finds NVRTC's file, tells its build without loading it, and loads it.
#pragma once

#include <nvrtc.h>

#include <string>
#include <vector>

#include "absl/status/statusor.h"

// X(name) for each entry point that we use. The library exports it as "nvrtc" name.
#define SHAPEVM_NVRTC_FUNCTIONS(X) \
  X(Version)                       \
  X(GetErrorString)                \
  X(CreateProgram)                 \
  X(DestroyProgram)                \
  X(AddNameExpression)             \
  X(CompileProgram)                \
  X(GetProgramLogSize)             \
  X(GetProgramLog)                 \
  X(GetLoweredName)                \
  X(GetPTXSize)                    \
  X(GetPTX)                        \
  X(GetCUBINSize)                  \
  X(GetCUBIN)

namespace shapevm::jit {

struct NvrtcFile {
  std::string path;
  std::string build;  // The ELF build ID, or the file's digest where it has none.
};

// Takes `library`, or else SHAPEVM_NVRTC_LIBRARY. With neither, takes the newest major version up
// to `newest_major`, from the first of: the loader's path, the CUDA toolkit, and the folder "nvrtc"
// beside this binary. Fails with kUnavailable.
absl::StatusOr<NvrtcFile> FindNvrtc(const std::string& library, int newest_major);

// By anyone in this process.
bool IsLoaded(const NvrtcFile& file);

// The folders of CUDA's headers that were installed with that file, by a toolkit or by pip.
std::vector<std::string> HeaderFoldersBeside(const NvrtcFile& file);

// The entry points of a library that is never unloaded.
struct Nvrtc {
  static absl::StatusOr<Nvrtc> Load(const std::string& path);

  int version = 0;  // 12040 for 12.4, as the driver counts.

#define SHAPEVM_DECLARE(name) decltype(&nvrtc##name) name = nullptr;
  SHAPEVM_NVRTC_FUNCTIONS(SHAPEVM_DECLARE)
#undef SHAPEVM_DECLARE
};

}  // namespace shapevm::jit
