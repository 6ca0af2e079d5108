#include "tools/vmrun/call.h"

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "base/file.h"
#include "base/status.h"
#include "tools/vmrun/elements.h"
#include "tools/vmrun/npy.h"

namespace shapevm::tools {
namespace {

using Notices = std::vector<std::string>;

absl::StatusOr<Array> ParseArray(const SharedBytes& file) {
  if (file.view.empty()) return Invalid("the file is empty");
  if (IsNpy(file.view)) return ReadNpy(file);
  if (absl::StartsWith(file.view, "PK\x03\x04")) {
    return Invalid("this is a zip archive, such as .npz; save the one array with numpy.save");
  }
  svm_tensor* tensor = nullptr;
  RETURN_IF_ERROR(
      Annotate(ToStatus(svm_tensor_parse_onnx(file.view.data(), file.view.size(), &tensor)),
               "neither a .npy file nor a usable ONNX tensor"));
  return Array::Adopt(TensorHandle(tensor));
}

absl::StatusOr<Array> ReadInput(const svm_parameter* parameter, const std::string& path,
                                Notices& notices) {
  ASSIGN_OR_RETURN(const SharedBytes file, MapFile(path));
  absl::StatusOr<Array> array = ParseArray(file);
  if (!array.ok()) return Annotate(array.status(), path);
  const svm_dtype wanted = svm_parameter_dtype(parameter);
  if (wanted == SVM_OPEN || !StandsInFor(array->dtype, wanted)) return array;
  notices.push_back(absl::StrCat("input ", Quote(svm_parameter_name(parameter)),
                                 ": converted from ", svm_dtype_name(array->dtype), " to ",
                                 svm_dtype_name(wanted)));
  return Convert(*array, wanted);
}

absl::Status AnnotateInput(const absl::Status& status, const std::string& name) {
  return Annotate(status, absl::StrCat("input ", Quote(name)));
}

absl::Status ReadInputs(const RunFlags& flags, Call& call, Notices& notices) {
  for (const std::string& text : flags.inputs) {
    ASSIGN_OR_RETURN(const Assignment file, SplitAssignment(text, "input", call.input_names));
    const std::string& name = call.input_names[file.index];
    if (call.inputs[file.index]) return Invalid("input ", Quote(name), " is given twice");
    absl::StatusOr<Array> array =
        ReadInput(svm_function_input(call.function, file.index), file.value, notices);
    RETURN_IF_ERROR(AnnotateInput(array.status(), name));
    call.inputs[file.index] = *std::move(array);
  }
  return absl::OkStatus();
}

InputShape DescribeInput(const svm_parameter* parameter, const std::optional<Array>& array) {
  InputShape input{.name = svm_parameter_name(parameter),
                   .has_default = svm_parameter_has_default(parameter)};
  if (array) input.actual = array->shape;
  const int32_t rank = svm_parameter_rank(parameter);
  if (rank == SVM_OPEN) return input;
  input.declared.emplace();
  for (int32_t axis = 0; axis < rank; ++axis) {
    input.declared->push_back(
        {svm_parameter_size(parameter, axis), svm_parameter_size_name(parameter, axis)});
  }
  return input;
}

absl::Status SeedInputs(const RunFlags& flags, Call& call, Notices& notices) {
  std::vector<InputShape> shapes;
  shapes.reserve(call.inputs.size());
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    shapes.push_back(DescribeInput(svm_function_input(call.function, i), call.inputs[i]));
  }
  RETURN_IF_ERROR(ResolveShapes(flags.model.shapes, absl::MakeSpan(shapes)));

  std::vector<std::string> seeded;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    if (call.inputs[i] || !shapes[i].actual) continue;
    const svm_dtype dtype = svm_parameter_dtype(svm_function_input(call.function, i));
    absl::StatusOr<Array> array =
        SeededArray(dtype == SVM_OPEN ? SVM_FLOAT32 : dtype, *shapes[i].actual, /*seed=*/i);
    RETURN_IF_ERROR(AnnotateInput(array.status(), call.input_names[i]));
    seeded.push_back(absl::StrCat(Quote(call.input_names[i]), " ", array->Describe()));
    call.inputs[i] = *std::move(array);
  }

  constexpr size_t kListed = 4;
  if (const size_t count = seeded.size(); count > kListed) {
    seeded.resize(kListed);
    seeded.push_back(absl::StrCat("and ", count - kListed, " more"));
  }
  if (!seeded.empty()) {
    notices.push_back(
        absl::StrCat("not given, so filled from a fixed seed: ", absl::StrJoin(seeded, ", ")));
  }
  return absl::OkStatus();
}

absl::Status ReadTies(const RunFlags& flags, Call& call) {
  ASSIGN_OR_RETURN(call.ties, ResolveTies(flags.model.ties, call.input_names, call.output_names));
  for (const std::optional<size_t>& input : call.ties) {
    if (!input || call.inputs[*input]) continue;
    return Invalid("input ", Quote(call.input_names[*input]),
                   " is tied, so its default will not do: give it with -i");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Call> PrepareCall(const RunFlags& flags) {
  svm_module* module = nullptr;
  RETURN_IF_ERROR(ToStatus(svm_module_load_file(flags.model.path.c_str(), nullptr, &module)));
  Call call{.module = ModuleHandle(module)};
  RETURN_IF_ERROR(ToStatus(
      svm_module_find_function(module, flags.model.FunctionOrMain().c_str(), &call.function)));
  for (size_t i = 0; i < svm_function_input_count(call.function); ++i) {
    call.input_names.emplace_back(svm_parameter_name(svm_function_input(call.function, i)));
  }
  for (size_t i = 0; i < svm_function_output_count(call.function); ++i) {
    call.output_names.emplace_back(svm_parameter_name(svm_function_output(call.function, i)));
  }
  call.inputs.resize(call.input_names.size());

  Notices notices;
  RETURN_IF_ERROR(ReadInputs(flags, call, notices));
  RETURN_IF_ERROR(SeedInputs(flags, call, notices));
  RETURN_IF_ERROR(ReadTies(flags, call));
  for (const std::string& notice : notices) Notify(notice);
  return call;
}

}  // namespace shapevm::tools
