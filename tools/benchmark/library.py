"""Drives libshapevm.so in this process, for benchmarks that make many different calls."""

import ctypes
import time
from collections.abc import Sequence
from contextlib import ExitStack
from ctypes import byref, c_bool, c_char_p, c_double, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

DEFAULT_BUILD = Path(__file__).resolve().parents[2] / "build"
DTYPES = {"int64": 4, "float16": 9, "float32": 11}


class View(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("data", c_void_p),
        ("dtype_and_rank", c_int32 * 2),
        ("shape", c_void_p),
        ("strides", c_void_p),
        ("memory_and_ordinal", c_int32 * 2),
    )


class RuntimeOptions(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("device", c_char_p),
        ("left_to_defaults", c_int64 * 14),
        ("bundle", c_char_p),
    )


class RunOptions(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("stream", c_void_p),
        ("timeout_seconds", c_double),
        ("use_stream_and_no_wait", c_bool * 2),
        ("device_outputs", c_bool),
    )


class Stats(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("kernels_compiled", c_int64),
        ("cache_hits", c_int64),
        ("compile_ms", c_double),
        ("launches", c_int64),
        ("launches_retiled", c_int64),
        ("peak_device_bytes", c_int64),
    )


class Executor(ExitStack):
    """A model's function on the GPU. The caller frees the tensors that it is given."""

    def __init__(
        self, build: Path, model: Path, function: str = "main", bundle: Path | None = None
    ) -> None:
        super().__init__()
        self.api = ctypes.CDLL(str(build / "libshapevm.so"))
        self.api.svm_error_message.restype = c_char_p
        options = RuntimeOptions(ctypes.sizeof(RuntimeOptions), b"cuda")
        options.bundle = bytes(bundle) if bundle else None
        runtime = self.create("runtime_create", byref(options))
        self.callback(self.api.svm_runtime_destroy, runtime)
        start = time.perf_counter()
        self.module = self.create("module_load_file", bytes(model), None)
        self.load_seconds = time.perf_counter() - start
        self.callback(self.api.svm_module_destroy, self.module)
        self.handle = self.create("executor_create", runtime, self.module, None)
        self.callback(self.api.svm_executor_destroy, self.handle)
        self.choose(function)

    def choose(self, function: str) -> None:
        self.function = self.create("module_find_function", self.module, function.encode())

    def call(self, name: str, *arguments: object) -> None:
        function = getattr(self.api, f"svm_{name}")
        function.restype = c_void_p
        if error := c_void_p(function(*arguments)):
            message = self.api.svm_error_message(error).decode()
            self.api.svm_error_destroy(error)
            raise RuntimeError(message)

    def create(self, name: str, *arguments: object) -> c_void_p:
        handle = c_void_p()
        self.call(name, *arguments, byref(handle))
        return handle

    def free(self, tensors: Sequence[c_void_p]) -> None:
        for tensor in tensors:
            self.api.svm_tensor_destroy(tensor)

    def upload(self, array: NDArray[Any]) -> c_void_p:
        shape = np.array(array.shape, np.int64)
        kind = (DTYPES[array.dtype.name], array.ndim)
        view = View(ctypes.sizeof(View), array.ctypes.data, kind, shape.ctypes.data)
        with ExitStack() as cleanup:
            host = self.create("tensor_wrap", byref(view), None, None)
            cleanup.callback(self.free, [host])
            return self.create("executor_upload", self.handle, host)

    def download(self, tensor: c_void_p, into: NDArray[Any]) -> NDArray[Any]:
        destination = c_void_p(into.ctypes.data), c_size_t(into.nbytes)
        self.call("executor_download", self.handle, tensor, *destination)
        return into

    def run(self, inputs: Sequence[c_void_p]) -> list[c_void_p]:
        """Waits for the call, whose results stay on the device."""
        count = self.api.svm_function_output_count(self.function)
        outputs = (c_void_p * count)()
        sources = (c_void_p * len(inputs))(*inputs), c_size_t(len(inputs))
        options = RunOptions(ctypes.sizeof(RunOptions), device_outputs=True)
        results = outputs, c_size_t(count)
        self.call("executor_run", self.handle, self.function, *sources, *results, byref(options))
        return [c_void_p(output) for output in outputs]

    def stats(self) -> Stats:
        stats = Stats(ctypes.sizeof(Stats))
        self.call("executor_stats", self.handle, byref(stats))
        return stats
