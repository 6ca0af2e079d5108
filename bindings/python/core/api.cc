#include "bindings/python/core/api.h"

#include <atomic>
#include <mutex>
#include <utility>
#include <vector>

namespace shapevm::python {
namespace {

struct Messages {
  std::mutex mutex;
  std::vector<std::pair<svm_log_level, std::string>> kept;
  std::atomic<bool> any = false;
};

// Never destroyed, since a background compile may end while the process exits.
Messages& GetMessages() {
  static auto* const messages = new Messages;
  return *messages;
}

}  // namespace

nb::handle Logger() {
  static PyObject* logger = nullptr;  // The GIL guards it.
  if (logger == nullptr)
    logger = nb::module_::import_("logging").attr("getLogger")("shapevm").release().ptr();
  return logger;
}

void LogMessages() {
  Messages& messages = GetMessages();
  if (!messages.any.load(std::memory_order_relaxed)) return;
  const CallingPython calling;
  decltype(messages.kept) taken;
  {
    const std::lock_guard lock(messages.mutex);
    taken.swap(messages.kept);
    messages.any = false;
  }
  for (const auto& [level, message] : taken) {
    Logger().attr(level == SVM_LOG_INFO ? "info" : "warning")("%s", Text(message));
  }
}

nb::str Text(std::string_view text) {
  PyObject* decoded = PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace");
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(decoded);
}

void Raise(svm_code code, const std::string& message) {
  const CallingPython calling;
  const nb::object type = nb::module_::import_("shapevm._errors").attr("class_of")(code);
  PyErr_SetObject(type.ptr(), Text(message).ptr());
  throw nb::python_error();
}

void KeepMessage(void* /*context*/, svm_log_level level, const char* message) {
  Messages& messages = GetMessages();
  const std::lock_guard lock(messages.mutex);
  messages.kept.emplace_back(level, message);
  messages.any = true;
}

void Check(svm_error* error) {
  const Owned<svm_error> owned(error);
  LogMessages();
  if (error != nullptr) Raise(svm_error_code(error), svm_error_message(error));
}

svm_dtype DtypeNamed(const std::string& name) {
  for (svm_dtype dtype = 0; svm_dtype_size(dtype) != 0; ++dtype) {
    if (name == svm_dtype_name(dtype)) return dtype;
  }
  Raise(SVM_ERROR_INVALID, "ShapeVM has no type " + name);
}

}  // namespace shapevm::python
