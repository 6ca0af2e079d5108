// Imports an ONNX model and runs it. Most mutations change one field, and keep the wire format.
#include <optional>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <string>
#include <utility>
#include <vector>

#include "frontend/import.h"
#include "frontend/read/tensors.h"
#include "tests/fuzz/bounded_run.h"
#include "tests/fuzz/fuzzer.h"

namespace shapevm::fuzz {
namespace {

using protozero::pbf_wire_type;

struct Field {
  uint32_t tag;
  pbf_wire_type type;
  uint64_t number = 0;
  std::string bytes;
};

// Nothing if the bytes are not a message.
std::vector<Field> FieldsOf(const std::string& message) try {
  std::vector<Field> fields;
  for (protozero::pbf_reader reader(message); reader.next();) {
    Field& field = fields.emplace_back(Field{reader.tag(), reader.wire_type()});
    if (field.type == pbf_wire_type::varint) field.number = reader.get_uint64();
    if (field.type == pbf_wire_type::fixed32) field.number = reader.get_fixed32();
    if (field.type == pbf_wire_type::fixed64) field.number = reader.get_fixed64();
    if (field.type == pbf_wire_type::length_delimited) field.bytes = reader.get_bytes();
  }
  return fields;
} catch (const protozero::exception&) {
  return {};
}

std::string MessageOf(const std::vector<Field>& fields) {
  std::string message;
  protozero::pbf_writer writer(message);
  for (const auto& [tag, type, number, bytes] : fields) {
    if (type == pbf_wire_type::varint) writer.add_uint64(tag, number);
    if (type == pbf_wire_type::fixed32) writer.add_fixed32(tag, number);
    if (type == pbf_wire_type::fixed64) writer.add_fixed64(tag, number);
    if (type == pbf_wire_type::length_delimited) writer.add_bytes(tag, bytes);
  }
  return message;
}

// A name, or the elements of a tensor, which are often int64.
std::string MutateLeaf(std::string bytes, Random& random) {
  const size_t words = bytes.size() / sizeof(int64_t);
  if (words == 0 || bytes.size() % sizeof(int64_t) != 0) return MutateBytes(std::move(bytes));
  const int64_t number = EdgeNumber(random);
  return bytes.replace(random() % words * sizeof number, sizeof number,
                       reinterpret_cast<const char*>(&number), sizeof number);
}

std::string MutateMessage(const std::string& message, Random& random) {
  std::vector<Field> fields = FieldsOf(message);
  if (fields.empty()) return MutateLeaf(message, random);

  // The larger of two, since most of a model lies in few fields.
  Field& first = Pick(fields, random);
  Field& second = Pick(fields, random);
  Field& field = first.bytes.size() < second.bytes.size() ? second : first;
  if (OneIn(25, random)) {
    fields.erase(fields.begin() + (&field - fields.data()));
  } else if (OneIn(25, random)) {
    fields.push_back(field);
  } else if (OneIn(50, random)) {
    field.tag = 1 + random() % 25;
  } else if (field.type == pbf_wire_type::length_delimited) {
    field.bytes = OneIn(25, random) ? first.bytes : MutateMessage(field.bytes, random);
  } else {
    field.number = OneIn(4, random) ? random() % 27 : EdgeNumber(random);
  }
  return MessageOf(fields);
}

}  // namespace

void Test(const SharedBytes& input) {
  onnx::LooksLikeModel(input.view);
  onnx::ReadTensor(input).IgnoreError();
  if (const auto module = onnx::Import(input, std::nullopt); module.ok()) Exercise(*module);
}

std::string Mutate(std::string input, Random& random) {
  return OneIn(20, random) ? MutateBytes(std::move(input)) : MutateMessage(input, random);
}

}  // namespace shapevm::fuzz
