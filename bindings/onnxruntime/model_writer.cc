#include "bindings/onnxruntime/model_writer.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <string_view>
#include <unordered_set>
#include <utility>
#include <vector>

#include "protozero/pbf_writer.hpp"

namespace shapevm::ort {
namespace {

using Writer = protozero::pbf_writer;

// The field numbers of onnx.proto, by message.
// clang-format off
struct ModelField { enum : uint8_t { kGraph = 7, kOpsetImport = 8, kIrVersion = 1 }; };
struct OpsetField { enum : uint8_t { kDomain = 1, kVersion = 2 }; };
struct GraphField { enum : uint8_t { kNode = 1, kInitializer = 5, kInput = 11, kOutput = 12 }; };
struct NodeField { enum : uint8_t { kInput = 1, kOutput, kName, kOpType, kAttribute, kDomain = 7 }; };
struct AttributeField {
  enum : uint8_t { kName = 1, kFloat, kInt, kString, kTensor, kGraph, kFloats, kInts, kStrings, kType = 20 };
};
struct TensorField {
  enum : uint8_t { kDims = 1, kDataType, kName = 8, kRawData, kDocString = 12, kExternalData, kDataLocation };
};
struct EntryField { enum : uint8_t { kKey = 1, kValue }; };
struct ValueField { enum : uint8_t { kName = 1, kType }; };
struct TypeField { enum : uint8_t { kTensorType = 1, kElementType = 1, kShape = 2 }; };
struct ShapeField { enum : uint8_t { kDim = 1, kDimValue = 1, kDimName }; };
// clang-format on

// The importer would copy a weight that is misaligned.
constexpr size_t kWeightAlignment = 16;

// A field's tag, and its length in five bytes whatever its value.
constexpr size_t kHeaderBytes = 6;

svm::Error Unsupported(const std::string& reason) { return {SVM_ERROR_UNSUPPORTED, reason}; }

void WriteType(Writer& tensor, const TensorType& type) {
  for (const int64_t size : type.shape) tensor.add_int64(TensorField::kDims, size);
  tensor.add_int32(TensorField::kDataType, type.element);
}

// Strings have none. The importer refuses them by their type.
std::string_view BytesOf(const OrtValue* tensor) {
  if (TypeOf(tensor).element == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING) return "";
  const auto size = Get<size_t>(Api().GetTensorSizeInBytes, tensor);
  if (size == 0) return "";
  return {static_cast<const char*>(Get<const void*>(Api().GetTensorData, tensor)), size};
}

bool IsTensor(const OrtValueInfo* value) {
  const auto* type = Get<const OrtTypeInfo*>(Api().GetValueInfoTypeInfo, value);
  return type != nullptr && Get<ONNXType>(Api().GetOnnxTypeFromTypeInfo, type) == ONNX_TYPE_TENSOR;
}

const OrtTensorTypeAndShapeInfo* TensorInfoOf(const OrtValueInfo* value) {
  if (!IsTensor(value)) throw Unsupported("the value \"" + NameOf(value) + "\" is not a tensor");
  const auto* type = Get<const OrtTypeInfo*>(Api().GetValueInfoTypeInfo, value);
  return Get<const OrtTensorTypeAndShapeInfo*>(Api().CastTypeInfoToTensorInfo, type);
}

void WriteShape(Writer& tensor, const OrtTensorTypeAndShapeInfo* info) {
  const std::vector<int64_t> sizes = TypeOf(info).shape;
  if (sizes.empty()) return;  // An unknown rank looks the same.
  std::vector<const char*> names(sizes.size());
  Check(Api().GetSymbolicDimensions(info, names.data(), names.size()));
  Writer shape(tensor, TypeField::kShape);
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    Writer dimension(shape, ShapeField::kDim);
    if (sizes[axis] >= 0) {
      dimension.add_int64(ShapeField::kDimValue, sizes[axis]);
    } else {
      dimension.add_string(ShapeField::kDimName, names[axis] != nullptr ? names[axis] : "");
    }
  }
}

enum class Shapes : uint8_t { kAny, kExpected };

void WriteValue(Writer value, const OrtValueInfo* info, Shapes shapes) {
  const OrtTensorTypeAndShapeInfo* known = TensorInfoOf(info);
  value.add_string(ValueField::kName, NameOf(info));
  Writer type(value, ValueField::kType);
  Writer tensor(type, TypeField::kTensorType);
  tensor.add_int32(TypeField::kElementType, TypeOf(known).element);
  if (shapes == Shapes::kExpected) WriteShape(tensor, known);
}

// A body's shapes give the rank of a loop's counter, and the results of a loop that never runs.
void WriteBodyValue(Writer value, const OrtValueInfo* info) {
  if (!IsTensor(info)) return value.add_string(ValueField::kName, NameOf(info));
  WriteValue(std::move(value), info, Shapes::kExpected);
}

template <typename Element>
std::vector<Element> ReadAttribute(const OrtOpAttr* attribute, OrtOpAttrType type) {
  size_t bytes = 0;
  // This fails, unless the attribute is empty, but gives the size.
  Api().ReleaseStatus(Api().ReadOpAttr(attribute, type, nullptr, 0, &bytes));
  std::vector<Element> elements(bytes / sizeof(Element));
  if (bytes > 0) Check(Api().ReadOpAttr(attribute, type, elements.data(), bytes, &bytes));
  return elements;
}

void WriteAttribute(Writer attribute, const OrtOpAttr* source) {
  attribute.add_string(AttributeField::kName, Get<const char*>(Api().OpAttr_GetName, source));
  const auto type = Get<OrtOpAttrType>(Api().OpAttr_GetType, source);
  // AttributeProto.AttributeType numbers the types in the order of their fields.
  const auto declare = [&](int field) {
    attribute.add_enum(AttributeField::kType, field - 1);
    return field;
  };
  switch (type) {
    case ORT_OP_ATTR_FLOAT:
    case ORT_OP_ATTR_FLOATS: {
      const int field =
          declare(type == ORT_OP_ATTR_FLOAT ? AttributeField::kFloat : AttributeField::kFloats);
      for (const float value : ReadAttribute<float>(source, type))
        attribute.add_float(field, value);
      return;
    }
    case ORT_OP_ATTR_INT:
    case ORT_OP_ATTR_INTS: {
      const int field =
          declare(type == ORT_OP_ATTR_INT ? AttributeField::kInt : AttributeField::kInts);
      for (const int64_t value : ReadAttribute<int64_t>(source, type))
        attribute.add_int64(field, value);
      return;
    }
    case ORT_OP_ATTR_STRING: {
      const std::vector<char> text = ReadAttribute<char>(source, type);
      attribute.add_bytes(declare(AttributeField::kString), std::string(text.begin(), text.end()));
      return;
    }
    case ORT_OP_ATTR_STRINGS: {
      const int field = declare(AttributeField::kStrings);
      const std::vector<char> texts = ReadAttribute<char>(source, type);  // Each ends in a null.
      for (size_t at = 0; at < texts.size(); at += std::strlen(&texts[at]) + 1) {
        attribute.add_bytes(field, &texts[at]);
      }
      return;
    }
    case ORT_OP_ATTR_TENSOR: {
      const Owned<OrtValue> value(Get<OrtValue*>(Api().OpAttr_GetTensorAttributeAsOrtValue, source),
                                  Api().ReleaseValue);
      Writer tensor(attribute, declare(AttributeField::kTensor));
      WriteType(tensor, TypeOf(value.get()));
      const std::string_view bytes = BytesOf(value.get());
      tensor.add_bytes(TensorField::kRawData, bytes.data(), bytes.size());
      return;
    }
    default:
      throw Unsupported("it has a kind of attribute that ONNX Runtime does not hand over");
  }
}

struct Initializer {
  std::string description;  // A TensorProto without its elements.
  std::string_view elements;
};

// A weight in a file beside the model stays there, for the importer to read.
Initializer DescribeConstant(const OrtValueInfo* constant, bool model_has_path) {
  Initializer result;
  Writer tensor(result.description);
  tensor.add_string(TensorField::kName, NameOf(constant));
  const Owned<OrtExternalInitializerInfo> external(
      Get<OrtExternalInitializerInfo*>(Api().ValueInfo_GetExternalInitializerInfo, constant),
      Api().ReleaseExternalInitializerInfo);
  const char* file = external ? Api().ExternalInitializerInfo_GetFilePath(external.get()) : nullptr;
  if (!model_has_path || file == nullptr || file[0] == '/') {
    const auto* value = Get<const OrtValue*>(Api().ValueInfo_GetInitializerValue, constant);
    WriteType(tensor, TypeOf(value));
    result.elements = BytesOf(value);
    return result;
  }

  WriteType(tensor, TypeOf(TensorInfoOf(constant)));
  tensor.add_enum(TensorField::kDataLocation, 1);
  const auto add_entry = [&](const char* key, const std::string& value) {
    Writer entry(tensor, TensorField::kExternalData);
    entry.add_string(EntryField::kKey, key);
    entry.add_string(EntryField::kValue, value);
  };
  add_entry("location", file);
  add_entry("offset", std::to_string(Api().ExternalInitializerInfo_GetFileOffset(external.get())));
  return result;
}

void WriteNode(Writer node, const OrtNode* source, bool model_has_path);

void WriteBody(Writer body, const OrtGraph* graph, bool model_has_path) {
  const auto values = [&](auto count, auto fill) {
    return List<const OrtValueInfo*>(count, fill, graph);
  };
  for (const OrtNode* node : NodesOf(graph))
    WriteNode({body, GraphField::kNode}, node, model_has_path);
  for (const auto* input : values(Api().Graph_GetNumInputs, Api().Graph_GetInputs)) {
    WriteBodyValue({body, GraphField::kInput}, input);
  }
  for (const auto* output : values(Api().Graph_GetNumOutputs, Api().Graph_GetOutputs)) {
    WriteBodyValue({body, GraphField::kOutput}, output);
  }
  for (const auto* constant : values(Api().Graph_GetNumInitializers, Api().Graph_GetInitializers)) {
    auto [tensor, elements] = DescribeConstant(constant, model_has_path);
    Writer(tensor).add_bytes(TensorField::kRawData, elements.data(), elements.size());
    body.add_message(GraphField::kInitializer, tensor);
  }
}

void WriteNode(Writer node, const OrtNode* source, bool model_has_path) {
  for (const OrtValueInfo* input : InputsOf(source))
    node.add_string(NodeField::kInput, NameOf(input));
  for (const OrtValueInfo* output : OutputsOf(source))
    node.add_string(NodeField::kOutput, NameOf(output));
  node.add_string(NodeField::kName, Get<const char*>(Api().Node_GetName, source));
  node.add_string(NodeField::kOpType, Get<const char*>(Api().Node_GetOperatorType, source));
  node.add_string(NodeField::kDomain, Get<const char*>(Api().Node_GetDomain, source));
  for (const OrtOpAttr* attribute :
       List<const OrtOpAttr*>(Api().Node_GetNumAttributes, Api().Node_GetAttributes, source)) {
    if (Get<OrtOpAttrType>(Api().OpAttr_GetType, attribute) == ORT_OP_ATTR_GRAPH) continue;
    WriteAttribute({node, NodeField::kAttribute}, attribute);
  }

  std::vector<const OrtGraph*> bodies(Get<size_t>(Api().Node_GetNumSubgraphs, source));
  if (bodies.empty()) return;
  std::vector<const char*> names(bodies.size());
  Check(Api().Node_GetSubgraphs(source, bodies.data(), bodies.size(), names.data()));
  for (size_t i = 0; i < bodies.size(); ++i) {
    Writer attribute(node, NodeField::kAttribute);
    attribute.add_string(AttributeField::kName, names[i]);
    WriteBody({attribute, AttributeField::kGraph}, bodies[i], model_has_path);
  }
}

std::vector<Initializer> DescribeConstants(const Fragment& fragment, bool model_has_path) {
  std::unordered_set<std::string> known;
  for (const OrtValueInfo* input : fragment.inputs) known.insert(NameOf(input));
  std::vector<Initializer> initializers;
  for (const OrtNode* node : fragment.nodes) {
    for (const OrtValueInfo* input : AllInputsOf(node)) {
      if (Get<bool>(Api().ValueInfo_IsConstantInitializer, input) &&
          known.insert(NameOf(input)).second) {
        initializers.push_back(DescribeConstant(input, model_has_path));
      }
    }
  }
  return initializers;
}

// protozero moves a message's bytes once it knows its length, so the fields around weights are
// written by hand, with headers of a fixed size.
std::string FieldHeader(int field, size_t length) {
  if (length > std::numeric_limits<uint32_t>::max()) {
    throw Unsupported(
        "over 4 GiB of weights lie in memory; load the model from a file with external data");
  }
  std::string header(
      1, static_cast<char>(tag_and_type(field, protozero::pbf_wire_type::length_delimited)));
  for (; header.size() < kHeaderBytes - 1; length >>= 7) header += static_cast<char>(length | 0x80);
  return header + static_cast<char>(length);
}

void AppendInitializer(std::string& model, const Initializer& initializer) {
  const auto& [description, elements] = initializer;
  const size_t unpadded = description.size() + 2 * kHeaderBytes;
  const size_t padding = -(model.size() + kHeaderBytes + unpadded) % kWeightAlignment;
  model += FieldHeader(GraphField::kInitializer, unpadded + padding + elements.size());
  model += description;
  model += FieldHeader(TensorField::kDocString, padding);
  model.append(padding, ' ');
  model += FieldHeader(TensorField::kRawData, elements.size());
  model += elements;
}

void WriteVersions(Writer model, const OrtGraph* graph) {
  model.add_int64(ModelField::kIrVersion, Get<int64_t>(Api().Graph_GetOnnxIRVersion, graph));
  std::vector<const char*> domains(Get<size_t>(Api().Graph_GetNumOperatorSets, graph));
  std::vector<int64_t> versions(domains.size());
  Check(Api().Graph_GetOperatorSets(graph, domains.data(), versions.data(), domains.size()));
  for (size_t i = 0; i < domains.size(); ++i) {
    Writer opset(model, ModelField::kOpsetImport);
    opset.add_string(OpsetField::kDomain, domains[i]);
    opset.add_int64(OpsetField::kVersion, versions[i]);
  }
}

void WriteStructure(Writer graph, const Fragment& fragment, bool model_has_path) {
  for (const OrtNode* node : fragment.nodes)
    WriteNode({graph, GraphField::kNode}, node, model_has_path);
  for (const OrtValueInfo* output : fragment.outputs)
    WriteValue({graph, GraphField::kOutput}, output, Shapes::kAny);
}

std::string DescribeInputs(const Fragment& fragment, Shapes shapes) {
  std::string fields;
  Writer graph(fields);
  for (const OrtValueInfo* input : fragment.inputs)
    WriteValue({graph, GraphField::kInput}, input, shapes);
  return fields;
}

}  // namespace

ImportedFragment::ImportedFragment(const OrtGraph* graph, const Fragment& fragment)
    : inputs_of_any_shape_(DescribeInputs(fragment, Shapes::kAny)) {
  if (const char* path = Get<const char*>(Api().Graph_GetModelPath, graph)) path_ = path;
  WriteVersions(Writer(model_), graph);
  graph_start_ = model_.size();
  model_.append(kHeaderBytes, '\0');
  WriteStructure(Writer(model_), fragment, !path_.empty());

  const std::string inputs = DescribeInputs(fragment, Shapes::kExpected);
  const std::vector<Initializer> initializers = DescribeConstants(fragment, !path_.empty());
  size_t room = model_.size() + inputs.size();
  for (const auto& [description, elements] : initializers) {
    room += 3 * kHeaderBytes + description.size() + kWeightAlignment + elements.size();
  }
  model_.reserve(room);
  for (const Initializer& initializer : initializers) AppendInitializer(model_, initializer);
  inputs_start_ = model_.size();
  Load(inputs);
}

bool ImportedFragment::ForgetShapes() {
  if (inputs_of_any_shape_.empty()) return false;
  Load(inputs_of_any_shape_);
  inputs_of_any_shape_.clear();
  return true;
}

// The model never outgrows its first size, so the weights stay where earlier modules read them.
void ImportedFragment::Load(const std::string& inputs) {
  model_.resize(inputs_start_);
  model_ += inputs;
  const size_t graph_bytes = model_.size() - graph_start_ - kHeaderBytes;
  std::ranges::copy(FieldHeader(ModelField::kGraph, graph_bytes), &model_[graph_start_]);
  module_ = svm::Module::LoadMemory(
      model_, {.path = path_.empty() ? nullptr : path_.c_str(), .borrow = true});
}

}  // namespace shapevm::ort
