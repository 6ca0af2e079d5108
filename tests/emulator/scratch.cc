// Keeps scratch files under TMPDIR.
#include "tests/emulator/scratch.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace shapevm::emulator {

ScratchFolder::ScratchFolder() {
  const char* parent = std::getenv("TMPDIR");
  path_ = absl::StrCat(parent != nullptr && *parent != '\0' ? parent : "/tmp", "/emulator-XXXXXX");
  created_ = mkdtemp(path_.data()) != nullptr;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  if (created_) std::filesystem::remove_all(path_, ignored);
}

std::string ScratchFolder::PathOf(absl::string_view name) const {
  return absl::StrCat(path_, "/", name);
}

bool ScratchFolder::Write(absl::string_view name, absl::string_view contents) const {
  if (!created_ || absl::StrContains(name, "..")) return false;
  const std::filesystem::path path = PathOf(name);
  std::error_code ignored;  // The write then fails.
  std::filesystem::create_directories(path.parent_path(), ignored);
  std::ofstream file(path, std::ios::binary);
  return file.write(contents.data(), static_cast<std::streamsize>(contents.size())).flush().good();
}

std::string ScratchFolder::Read(absl::string_view name) const {
  std::ostringstream contents;
  contents << std::ifstream(PathOf(name), std::ios::binary).rdbuf();
  return std::move(contents).str();
}

}  // namespace shapevm::emulator
