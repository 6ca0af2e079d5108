// Reads arrays from every kind of file that an input may be.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/file.h"
#include "tools/vmrun/array.h"

namespace shapevm::tools {

// An array that is read only on demand, so that one which nobody wants costs nothing and may be of
// any type.
struct Member {
  std::string name;
  std::function<absl::StatusOr<Array>()> read;
};

// Tells the formats apart by content. A .npy file or an ONNX tensor has one member, with no name.
absl::StatusOr<std::vector<Member>> ReadMembers(const SharedBytes& file);

// A .npz file's members may be stored or compressed. Reading one copies it, and checks its CRC.
bool IsZip(absl::string_view bytes);
absl::StatusOr<std::vector<Member>> ReadNpz(const SharedBytes& file);

// The bytes must pass IsSafetensors. The arrays share them, unless they are unaligned.
bool IsSafetensors(absl::string_view bytes);
absl::StatusOr<std::vector<Member>> ReadSafetensors(const SharedBytes& file);

}  // namespace shapevm::tools
