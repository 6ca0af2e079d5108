// Gives ONNX's stored tensors their memory, from the model's file or from its external data.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "base/file_copy.h"
#include "frontend/read/proto.h"
#include "ops/ir/narrow_type.h"
#include "ops/ir/tensor.h"

namespace shapevm::onnx {

// Takes a TensorProto.DataType. The error names a type that we lack.
absl::StatusOr<DType> ToDType(int64_t data_type);

// Null unless the TensorProto.DataType is a narrow type.
const NarrowType* ToNarrowType(int64_t data_type);

class TensorLoader {
 public:
  // `file` holds the protos. `path` is as in Import.
  TensorLoader(SharedBytes file, std::optional<std::string> path)
      : file_(std::move(file)), path_(std::move(path)) {}

  // A constant, which is a copy only if the stored elements are misaligned or listed one by one.
  // That of a narrow type is the vector of its bytes.
  absl::StatusOr<Tensor> Load(const TensorProto& proto);

  // Reads these tensors' external data all at once, which is quicker than one by one. Any error is
  // left for Load.
  void Prefetch(absl::Span<const TensorProto> protos);

  // Gives back the memory of all external data but these parts.
  void KeepOnly(const std::vector<absl::string_view>& parts) &&;

 private:
  struct External {
    FileCopy* file;
    absl::string_view part;  // Of its bytes, and perhaps not fetched yet.
  };

  absl::StatusOr<SharedBytes> FindBytes(const TensorProto& proto, DType dtype, int64_t size);
  absl::StatusOr<External> FindExternal(const TensorProto& proto, int64_t size);
  absl::StatusOr<FileCopy*> OpenExternalFile(absl::string_view location);

  SharedBytes file_;
  std::optional<std::string> path_;
  std::map<std::string, FileCopy> external_files_;  // By resolved path.
};

// Reads a serialized TensorProto, as in the .pb files of ONNX's test data, into a dense host
// tensor.
absl::StatusOr<Tensor> ReadTensor(const SharedBytes& bytes);

}  // namespace shapevm::onnx
