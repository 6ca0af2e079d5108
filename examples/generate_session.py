"""As much of ShapeVM's C API, through ctypes, as a model with state on the device needs."""

import ctypes
from contextlib import ExitStack
from ctypes import byref, c_char_p, c_int32, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

DTYPES = {"int64": 4, "float32": 11}  # SVM_INT64 and SVM_FLOAT32.


class View(ctypes.Structure):
    """svm_view."""

    _fields_ = (
        ("struct_size", c_size_t),
        ("data", c_void_p),
        ("dtype", c_int32),
        ("rank", c_int32),
        ("shape", c_void_p),
        ("strides", c_void_p),
        ("memory", c_int32),
        ("ordinal", c_int32),
    )


class RuntimeOptions(ctypes.Structure):
    """The start of svm_runtime_options. The fields that a caller leaves out take their defaults."""

    _fields_ = (("struct_size", c_size_t), ("device", c_char_p))


class Session(ExitStack):
    """A model on a device. Leaving its `with` block destroys all that it made."""

    def __init__(self, library: Path, model: Path, device: str) -> None:
        super().__init__()
        self.api = ctypes.CDLL(str(library))
        self.api.svm_error_message.restype = c_char_p
        options = RuntimeOptions(ctypes.sizeof(RuntimeOptions), device.encode())
        runtime = self.create("runtime", "svm_runtime_create", byref(options))
        module = self.create("module", "svm_module_load_file", bytes(model), None)
        self.executor = self.create("executor", "svm_executor_create", runtime, module, None)
        self.function = c_void_p()
        self.call("svm_module_find_function", module, b"main", byref(self.function))

    def call(self, name: str, *arguments: object) -> None:
        function = self.api[name]
        function.restype = c_void_p
        if error := c_void_p(function(*arguments)):
            message = self.api.svm_error_message(error).decode()
            self.api.svm_error_destroy(error)
            raise RuntimeError(message)

    def create(self, kind: str, name: str, *arguments: object) -> c_void_p:
        handle = c_void_p()
        self.call(name, *arguments, byref(handle))
        self.callback(self.api[f"svm_{kind}_destroy"], handle)
        return handle

    def wrap(self, array: NDArray[Any]) -> c_void_p:
        """A tensor over a contiguous array's own memory, so the array must outlive its use."""
        shape = np.array(array.shape, np.int64)
        dtype = DTYPES[array.dtype.name]
        view = View(ctypes.sizeof(View), array.ctypes.data, dtype, array.ndim, shape.ctypes.data)
        return self.create("tensor", "svm_tensor_wrap", byref(view), None, None)

    def upload(self, array: NDArray[Any]) -> c_void_p:
        """A copy in the device's memory."""
        return self.create("tensor", "svm_executor_upload", self.executor, self.wrap(array))

    def run(self, inputs: list[c_void_p], outputs: list[c_void_p]) -> None:
        """Writes the results into `outputs`. One that is also an input is updated in place."""
        sources = (c_void_p * len(inputs))(*inputs), c_size_t(len(inputs))
        results = (c_void_p * len(outputs))(*outputs), c_size_t(len(outputs))
        self.call("svm_executor_run", self.executor, self.function, *sources, *results, None)
