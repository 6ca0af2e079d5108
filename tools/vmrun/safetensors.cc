// Reads safetensors files: the size of a JSON header, that header, and the tensors' bytes.
#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "base/status.h"
#include "tools/command_line.h"
#include "tools/vmrun/archive.h"

namespace shapevm::tools {
namespace {

using nlohmann::json;

constexpr uint64_t kMaxHeaderSize = 100'000'000;  // The format's own bound.

// By svm_dtype.
constexpr std::array<absl::string_view, 13> kTypeNames = {
    "BOOL", "I8", "I16", "I32", "I64", "U8", "U16", "U32", "U64", "F16", "BF16", "F32", "F64"};

uint64_t HeaderSize(absl::string_view bytes) {
  uint64_t size = 0;
  std::memcpy(&size, bytes.data(), sizeof size);
  return size;
}

// Nothing unless that field is a list of numbers from 0 up.
std::optional<Sizes> FindSizes(const json& tensor, const char* field) {
  const auto list = tensor.find(field);
  if (list == tensor.end() || !list->is_array()) return std::nullopt;
  Sizes sizes;
  for (const json& size : *list) {
    if (!size.is_number_unsigned() || size.get<int64_t>() < 0) return std::nullopt;
    sizes.push_back(size.get<int64_t>());
  }
  return sizes;
}

absl::StatusOr<Array> FindTensor(const json& tensor, const SharedBytes& data) {
  const auto type = tensor.find("dtype");
  const std::optional<Sizes> shape = FindSizes(tensor, "shape");
  const std::optional<Sizes> offsets = FindSizes(tensor, "data_offsets");
  if (type == tensor.end() || !type->is_string() || !shape || !offsets || offsets->size() != 2) {
    return Invalid("the safetensors header is damaged: expected dtype, shape and data_offsets");
  }
  const auto& type_name = type->get_ref<const std::string&>();
  const auto* known = std::ranges::find(kTypeNames, absl::string_view(type_name));
  if (known == kTypeNames.end()) {
    return Invalid("the tensor has the type ", Quote(type_name),
                   "; expected bool, or integers or floats of the usual sizes");
  }

  Array array{static_cast<svm_dtype>(known - kTypeNames.begin()), *shape};
  ASSIGN_OR_RETURN(const int64_t needed, CountBytes(array.dtype, array.shape));
  const int64_t begin = offsets->front();
  if (offsets->back() - begin != needed) {
    return Invalid("the safetensors header is damaged: ", array.Describe(), " needs ", needed,
                   " bytes, but its offsets are ", DescribeSizes(*offsets));
  }
  return Array::FromBytes(std::move(array), {absl::ClippedSubstr(data.view, begin), data.owner});
}

}  // namespace

bool IsSafetensors(absl::string_view bytes) {
  return bytes.size() > sizeof(uint64_t) && bytes[sizeof(uint64_t)] == '{' &&
         HeaderSize(bytes) <= kMaxHeaderSize;
}

absl::StatusOr<std::vector<Member>> ReadSafetensors(const SharedBytes& file) {
  const absl::string_view rest = file.view.substr(sizeof(uint64_t));
  const uint64_t size = HeaderSize(file.view);
  if (size > rest.size()) return Invalid("the safetensors header is cut short");
  const auto header = std::make_shared<const json>(
      json::parse(rest.begin(), rest.begin() + size, nullptr, /*allow_exceptions=*/false));
  if (!header->is_object()) return Invalid("the safetensors header is damaged: it is not JSON");

  const SharedBytes data = {rest.substr(size), file.owner};
  std::vector<Member> members;
  for (const auto& item : header->items()) {
    if (item.key() == "__metadata__") continue;
    const std::shared_ptr<const json> tensor(header, &item.value());
    members.push_back({item.key(), [tensor, data] { return FindTensor(*tensor, data); }});
  }
  return members;
}

}  // namespace shapevm::tools
