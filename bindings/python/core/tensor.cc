#include "bindings/python/core/tensor.h"

#include "bindings/python/core/dlpack.h"
#include "bindings/python/core/executor.h"
#include "bindings/python/core/library.h"

namespace shapevm::python {
namespace {

using Self = nb::pointer_and_handle<Tensor>;

nb::object ToNumpy(const Tensor& tensor) {
  const CallingPython calling;
  Library& numpy = Library::Numpy();
  nb::object array = numpy.Allocate(tensor.view(), kHost);
  const Borrowed memory = numpy.Borrow(array, {});
  nb::cast<Executor&>(tensor.executor)
      .Download(tensor, memory.view.data, nb::cast<size_t>(array.attr("nbytes")));
  return array;
}

nb::object ToNumpyAs(const Tensor& tensor, nb::handle dtype, nb::handle copy) {
  if (copy.is(Py_False)) throw nb::value_error("a shapevm.Tensor gives NumPy only copies");
  const CallingPython calling;
  const nb::object array = ToNumpy(tensor);
  return dtype.is_none() ? array : array.attr("astype")(dtype, nb::arg("copy") = false);
}

}  // namespace

nb::str DeviceName(svm_memory memory, int ordinal) {
  return memory == SVM_MEMORY_CUDA ? nb::str("cuda:{}").format(ordinal) : nb::str("cpu");
}

void DefineTensor(nb::module_& module) {
  nb::class_<Tensor>(module, "Tensor", "An array in ShapeVM's own memory. See Model.upload.")
      .def_prop_ro("shape", [](const Tensor& tensor) { return ShapeOf(tensor.view()); })
      .def_prop_ro("dtype",
                   [](const Tensor& tensor) { return svm_dtype_name(tensor.view().dtype); })
      .def_prop_ro("device",
                   [](const Tensor& tensor) {
                     return DeviceName(tensor.view().memory, tensor.view().ordinal);
                   })
      .def("numpy", ToNumpy, "A copy on the host.")
      .def("__array__", ToNumpyAs, nb::arg("dtype") = nb::none(), nb::arg("copy") = nb::none())
      .def("__dlpack__",
           [](Self self, const nb::kwargs& options) {
             const CallingPython calling;
             return ToDlpack(self.p->view(), self.h).attr("__dlpack__")(**options);
           })
      .def("__dlpack_device__",
           [](Self self) { return ToDlpack(self.p->view(), self.h).attr("__dlpack_device__")(); })
      .def("__repr__", [](Self self) {
        return nb::str("<shapevm.Tensor {0.dtype}{0.shape} on {0.device}>").format(self.h);
      });
}

}  // namespace shapevm::python
