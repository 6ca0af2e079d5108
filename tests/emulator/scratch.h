// A temporary folder for the host's compiler and loader, which take only files.
#pragma once

#include <string>

#include "absl/strings/string_view.h"

namespace shapevm::emulator {

class ScratchFolder {
 public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  std::string PathOf(absl::string_view name) const;

  // Creates the folders that `name` passes through. False on failure, or if it leads outside.
  bool Write(absl::string_view name, absl::string_view contents) const;

  // Empty if the file is missing.
  std::string Read(absl::string_view name) const;

 private:
  std::string path_;
  bool created_;
};

}  // namespace shapevm::emulator
