#include "bindings/python/core/library.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <string>
#include <tuple>
#include <unordered_map>
#include <vector>

namespace shapevm::python {
namespace {

nb::module_ Adapters() { return nb::module_::import_("shapevm._libraries"); }

// One for each adapter, so that a library's subclasses count as one library.
Library& LibraryFor(const nb::object& adapter) {
  static auto* const libraries = new std::map<PyObject*, Library>;
  return libraries->try_emplace(adapter.ptr(), adapter).first->second;
}

// DLPack calls CUDA's default stream 1.
uintptr_t StreamNumber(void* stream) {
  return stream == nullptr ? 1 : reinterpret_cast<uintptr_t>(stream);
}

Borrowed Import(nb::handle exported, Access access) {
  // NumPy has no bfloat16 of its own, so it exports the bits and names the type beside them.
  if (nb::isinstance<nb::tuple>(exported)) {
    Borrowed bits = Import(exported[0], access);
    bits.view.dtype = DtypeNamed(nb::cast<std::string>(exported[1]));
    return bits;
  }
  nb::ndarray<nb::ro> lease;
  if (access == Access::kWrite) {
    nb::ndarray<> writable;
    if (!nb::try_cast(exported, writable, /*convert=*/false))
      nb::raise_type_error("it is read-only");
    lease = nb::ndarray<nb::ro>(writable);
  } else if (!nb::try_cast(exported, lease, /*convert=*/false)) {
    nb::raise_type_error("its library gave no DLPack tensor");
  }
  return {ToView(lease), std::move(lease)};
}

// The lease holds the shape and the strides, and the array alone holds the memory.
Borrowed ImportLocation(nb::handle location) {
  const auto [address, dtype, shape, ordinal] =
      nb::cast<std::tuple<uintptr_t, std::string, std::vector<size_t>, int>>(location);
  nb::ndarray<nb::ro> lease(reinterpret_cast<const void*>(address), shape.size(), shape.data(),
                            /*owner=*/nb::handle(), /*strides=*/nullptr,
                            ToDlpack(DtypeNamed(dtype)), nb::device::cuda::value, ordinal);
  return {ToView(lease), std::move(lease)};
}

}  // namespace

Library& Library::Of(nb::handle array) {
  static auto* const by_type = new std::unordered_map<PyObject*, Library*>;
  const nb::handle type = array.type();
  if (const auto found = by_type->find(type.ptr()); found != by_type->end()) return *found->second;
  Library& library = LibraryFor(Adapters().attr("library_of")(array));
  by_type->emplace(type.inc_ref().ptr(), &library);
  return library;
}

Library& Library::Numpy() { return LibraryFor(Adapters().attr("NUMPY")); }

Library::Library(nb::object adapter)
    : adapter_(std::move(adapter)),
      export_(adapter_.attr("export")),
      is_lazy_(adapter_.attr("is_lazy")),
      locate_(adapter_.attr("locate")),
      exchange_(ToExchangeApi(nb::object(adapter_.attr("exchange_api")))),
      has_arrays_(nb::cast<bool>(adapter_.attr("has_arrays"))),
      host_only_(nb::cast<bool>(adapter_.attr("host_only"))),
      immutable_(nb::cast<bool>(adapter_.attr("immutable"))) {}

bool Library::IsOnGpu(nb::handle array) const {
  if (host_only_) return false;
  if (exchange_ != nullptr) return ViewThroughExchange(array).memory == SVM_MEMORY_CUDA;
  return nb::cast<bool>(adapter_.attr("is_on_gpu")(array));
}

std::optional<void*> Library::CurrentStream(int ordinal) const {
  if (exchange_ != nullptr) {
    void* stream = nullptr;
    if (exchange_->current_stream(nb::device::cuda::value, ordinal, &stream) != 0) {
      throw nb::python_error();
    }
    return stream;
  }
  const auto stream = nb::cast<std::optional<uintptr_t>>(adapter_.attr("current_stream")(ordinal));
  return stream ? std::optional(reinterpret_cast<void*>(*stream)) : std::nullopt;
}

Borrowed Library::Borrow(nb::handle array, const Use& use) const {
  if (use.access == Access::kWrite && immutable_) {
    nb::raise_type_error("a %s cannot be written", nb::inst_name(array).c_str());
  }
  const svm_dtype wanted = use.input == nullptr ? SVM_OPEN : svm_parameter_dtype(use.input);
  if (!has_arrays_) {
    const nb::object dtype = wanted == SVM_OPEN ? nb::none() : nb::cast(svm_dtype_name(wanted));
    return Numpy().Borrow(adapter_.attr("convert")(array, dtype), {});
  }
  const bool is_lazy = use.may_be_lazy && !is_lazy_.is_none() && nb::cast<bool>(is_lazy_(array));
  if (exchange_ != nullptr && !is_lazy) {
    const svm_view view = ViewThroughExchange(array);
    const bool is_aligned =
        reinterpret_cast<uintptr_t>(view.data) % svm_dtype_size(view.dtype) == 0;
    if (is_aligned && (use.is_current || view.memory == SVM_MEMORY_HOST)) return {view};
  }
  if (!locate_.is_none()) {
    if (const nb::object location = locate_(array); !location.is_none()) {
      return ImportLocation(location);
    }
  }
  Borrowed memory =
      Import(export_(array, StreamNumber(use.stream), use.access == Access::kWrite), use.access);
  if (wanted == SVM_OPEN || wanted == memory.view.dtype || this != &Numpy()) return memory;
  const nb::str name = Text(svm_parameter_name(use.input));
  return Borrow(adapter_.attr("narrow")(array, svm_dtype_name(wanted), name), {});
}

nb::object Library::Allocate(const svm_view& wanted, int ordinal) {
  const std::pair key(wanted.dtype, ordinal);
  auto found = allocators_.find(key);
  if (found == allocators_.end()) {
    const std::optional<int> gpu = ordinal == kHost ? std::nullopt : std::optional(ordinal);
    nb::object allocator = adapter_.attr("allocator")(svm_dtype_name(wanted.dtype), gpu);
    found = allocators_.emplace(key, std::move(allocator)).first;
  }
  return found->second.is_none() ? nb::none() : found->second(ShapeOf(wanted));
}

nb::object Library::Adopt(nb::handle tensor) const { return adapter_.attr("adopt")(tensor); }

svm_view Library::ViewThroughExchange(nb::handle array) const {
  nb::dlpack::dltensor tensor;
  if (exchange_->view(array.ptr(), &tensor) != 0) throw nb::python_error();
  return ToView(tensor);
}

nb::tuple ShapeOf(const svm_view& view) {
  auto shape = nb::steal<nb::tuple>(PyTuple_New(view.rank));
  if (!shape.is_valid()) throw nb::python_error();
  for (int axis = 0; axis < view.rank; ++axis) {
    PyTuple_SetItem(shape.ptr(), axis, nb::int_(view.shape[axis]).release().ptr());
  }
  return shape;
}

}  // namespace shapevm::python
