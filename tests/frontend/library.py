"""Drives libshapevm.so in this process, so that thousands of models share one CUDA context."""

import ctypes
from contextlib import ExitStack
from ctypes import POINTER, byref, c_char_p, c_int32, c_int64, c_size_t, c_void_p

import ml_dtypes
import numpy as np

# DTYPES is indexed by svm_dtype.
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = [np.dtype(name) for name in (bool, *INTEGERS, "f2", ml_dtypes.bfloat16, "f4", "f8")]


class View(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("data", c_void_p),
        ("dtype", c_int32),
        ("rank", c_int32),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("memory", c_int32),
        ("ordinal", c_int32),
    )


class RuntimeOptions(ctypes.Structure):
    """The start of svm_runtime_options."""

    _fields_ = (
        ("struct_size", c_size_t),
        ("device", c_char_p),
        ("limits", c_int64 * 5),
        ("cache_dir", c_char_p),
        ("cache_max_bytes", c_int64),
        ("cuda_library", c_char_p),
        ("nvrtc_library", c_char_p),
    )


class ShapeVmError(Exception):
    pass


class Runtime(ExitStack):
    """One device. Leaving it destroys the svm_runtime."""

    def __init__(self, library, **options):
        super().__init__()
        self.library = ctypes.CDLL(str(library))
        encoded = {name: str(value).encode() for name, value in options.items()}
        options = RuntimeOptions(ctypes.sizeof(RuntimeOptions), **encoded)
        self.runtime = self._create(self, "runtime_create", byref(options))

    def run(self, model, *inputs):
        """Calls a ModelProto, or the bytes of one, on its inputs in order. Gives a list."""
        data = model if isinstance(model, bytes) else model.SerializeToString()
        arrays = [np.asarray(value, order="C") for value in inputs]
        with ExitStack() as owner:
            module = self._create(owner, "module_load_memory", data, c_size_t(len(data)), None)
            executor = self._create(owner, "executor_create", self.runtime, module, None)
            function = c_void_p()
            self._check("module_find_function", module, b"main", byref(function))
            given = (c_void_p * len(arrays))(*(self._wrap(owner, array) for array in arrays))
            count = self._call(c_size_t, "function_output_count", function)
            results = (c_void_p * count)()
            operands = (given, c_size_t(len(given)), results, c_size_t(count))
            self._check("executor_run", executor, function, *operands, None)
            return [self._take(c_void_p(result)) for result in results]

    def _call(self, result_type, name, *arguments):
        function = getattr(self.library, f"svm_{name}")
        function.restype = result_type
        return function(*arguments)

    def _check(self, name, *arguments):
        if error := c_void_p(self._call(c_void_p, name, *arguments)):
            message = self._call(c_char_p, "error_message", error)
            self._call(None, "error_destroy", error)
            raise ShapeVmError(message.decode(errors="replace"))

    def _create(self, owner, name, *arguments):
        handle = c_void_p()
        self._check(name, *arguments, byref(handle))
        owner.callback(self._call, None, f"{name.split('_')[0]}_destroy", handle)
        return handle

    def _wrap(self, owner, array):
        dtype, shape = DTYPES.index(array.dtype), (c_int64 * array.ndim)(*array.shape)
        view = View(ctypes.sizeof(View), array.ctypes.data, dtype, array.ndim, shape)
        return self._create(owner, "tensor_wrap", byref(view), None, None)

    def _take(self, tensor):
        view = self._call(POINTER(View), "tensor_view", tensor).contents
        array = np.empty(view.shape[: view.rank], DTYPES[view.dtype])
        ctypes.memmove(array.ctypes.data, view.data, array.nbytes)
        self._call(None, "tensor_destroy", tensor)
        return array
