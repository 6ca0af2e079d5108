#include "tools/vmrun/archive.h"

#include <utility>

#include "base/download.h"
#include "base/status.h"
#include "tools/vmrun/npy.h"

namespace shapevm::tools {
namespace {

absl::StatusOr<Array> ReadOnnxTensor(absl::string_view bytes) {
  svm_tensor* tensor = nullptr;
  const absl::Status status = ToStatus(svm_tensor_parse_onnx(bytes.data(), bytes.size(), &tensor));
  if (status.ok()) return Array::Adopt(TensorHandle(tensor));

  // Only now, since a tensor has no magic number, and its sizes may look like a page's start.
  if (const char* description = DescribeBadDownload(bytes)) return Invalid("this is ", description);
  return Annotate(status, "not .npy, .npz, safetensors or a usable ONNX tensor");
}

}  // namespace

absl::StatusOr<std::vector<Member>> ReadMembers(const SharedBytes& file) {
  if (IsZip(file.view)) return ReadNpz(file);
  if (IsSafetensors(file.view)) return ReadSafetensors(file);
  ASSIGN_OR_RETURN(Array array, IsNpy(file.view) ? ReadNpy(file) : ReadOnnxTensor(file.view));
  return std::vector<Member>{{"", [array = std::move(array)] { return array; }}};
}

}  // namespace shapevm::tools
