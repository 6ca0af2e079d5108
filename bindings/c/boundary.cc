#include "bindings/c/boundary.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "jit/launch/gate.h"

// One allocation, with the message behind it.
struct svm_error {
  svm_code code;
  const char* message;
};

namespace shapevm::c {
namespace {

constexpr svm_error kOutOfMemory = {SVM_ERROR_EXHAUSTED, "out of host memory"};

svm_code ToCode(absl::StatusCode code) {
  switch (code) {
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kDataLoss:
      return SVM_ERROR_INVALID;
    case absl::StatusCode::kNotFound:
      return SVM_ERROR_NOT_FOUND;
    case absl::StatusCode::kUnimplemented:
      return SVM_ERROR_UNSUPPORTED;
    case absl::StatusCode::kOutOfRange:
      return SVM_ERROR_OUT_OF_RANGE;
    case absl::StatusCode::kResourceExhausted:
    case jit::kOverLimit:
      return SVM_ERROR_EXHAUSTED;
    case absl::StatusCode::kUnavailable:
      return SVM_ERROR_UNAVAILABLE;
    case absl::StatusCode::kAborted:
      return SVM_ERROR_GPU_LOST;
    case absl::StatusCode::kCancelled:
      return SVM_ERROR_CANCELLED;
    case absl::StatusCode::kDeadlineExceeded:
      return SVM_ERROR_TIMED_OUT;
    default:
      return SVM_ERROR_OTHER;
  }
}

absl::StatusOr<size_t> StructSize(const char* name, const void* theirs) {
  constexpr size_t kImplausible = 4096;
  const size_t size = *static_cast<const size_t*>(theirs);
  if (size == 0 || size % alignof(size_t) != 0 || size >= kImplausible) {
    return Invalid(name, ": struct_size is ", size, "; set it to sizeof(", name, ")");
  }
  return size;
}

}  // namespace

svm_error* MakeError(absl::StatusCode code, absl::string_view message) noexcept {
  auto* error = static_cast<svm_error*>(std::malloc(sizeof(svm_error) + message.size() + 1));
  if (error == nullptr) return OutOfMemoryError();
  char* text = reinterpret_cast<char*>(error + 1);
  *std::copy(message.begin(), message.end(), text) = '\0';
  *error = {ToCode(code), text};
  return error;
}

svm_error* OutOfMemoryError() noexcept { return const_cast<svm_error*>(&kOutOfMemory); }

absl::Status Require(std::initializer_list<Argument> arguments) {
  for (const Argument& argument : arguments) {
    if (argument.pointer == nullptr && argument.count > 0) {
      return Invalid("the argument \"", argument.name, "\" is NULL");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckUnset(const char* name, absl::Span<const char> unknown_fields) {
  if (std::ranges::all_of(unknown_fields, [](char byte) { return byte == 0; })) {
    return absl::OkStatus();
  }
  return absl::UnimplementedError(
      absl::StrCat(name, " sets a field that ShapeVM ", svm_version(),
                   " lacks; use a newer library, or start from a struct of zeros"));
}

absl::Status ReadStruct(const char* name, const void* theirs, void* ours, size_t our_size) {
  ASSIGN_OR_RETURN(const size_t their_size, StructSize(name, theirs));
  const size_t shared = std::min(our_size, their_size);
  std::memcpy(ours, theirs, shared);
  return CheckUnset(name, {static_cast<const char*>(theirs) + shared, their_size - shared});
}

absl::Status WriteStruct(const char* name, const void* ours, size_t our_size, void* theirs) {
  ASSIGN_OR_RETURN(const size_t their_size, StructSize(name, theirs));
  const size_t shared = std::min(our_size, their_size);
  std::memset(theirs, 0, their_size);
  std::memcpy(theirs, ours, shared);
  *static_cast<size_t*>(theirs) = shared;
  return absl::OkStatus();
}

}  // namespace shapevm::c

const char* svm_version() { return SHAPEVM_VERSION; }

svm_code svm_error_code(const svm_error* error) { return error->code; }

const char* svm_error_message(const svm_error* error) { return error->message; }

void svm_error_destroy(svm_error* error) {
  if (error != shapevm::c::OutOfMemoryError()) std::free(error);
}
