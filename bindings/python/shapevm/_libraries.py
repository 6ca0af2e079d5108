"""How each array library lends its arrays and makes new ones. core/library.cc asks.

No library but NumPy is imported here: one whose array arrives has been already.
"""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from shapevm._core import Tensor
from shapevm._errors import InvalidError

Allocator: TypeAlias = Callable[[tuple[int, ...]], Any]
# A contiguous array on a GPU: its address, type, shape and GPU.
Location: TypeAlias = tuple[int, str, tuple[int, ...], int]

_GPU_DEVICE_TYPES = (2, 13)  # DLPack's kDLCUDA and kDLCUDAManaged.
_TYPE_NAMES = {np.dtype(code).str: np.dtype(code).name for code in "?bhiqBHIQefd"}


class Library:
    """Any library that speaks DLPack. Calls on its arrays wait, since its stream is unknown."""

    has_arrays = True
    host_only = False
    immutable = False
    # DLPack's table of C functions. It stands in for the next three methods, except on the arrays
    # for which `is_lazy` holds: their memory is not yet their values.
    exchange_api: object = None
    is_lazy: Callable[[Any], bool] | None = None
    # A short cut past a slow `export`. It gives None for an array that work may still be writing.
    locate: Callable[[Any], Location | None] | None = None

    def __init__(self, module: Any = None) -> None:
        self.module = module

    def is_on_gpu(self, array: Any) -> bool:
        return array.__dlpack_device__()[0] in _GPU_DEVICE_TYPES

    def current_stream(self, gpu: int) -> int | None:
        """A library that gives one must have an allocator, and free memory in stream order."""
        return None

    def export(self, array: Any, stream: int, writable: bool) -> Any:
        """What nanobind can read, once `stream` has been ordered after the array's making."""
        options = {"stream": stream} if self.is_on_gpu(array) else {}
        try:
            return array.__dlpack__(max_version=(1, 0), **options)
        except TypeError:  # It is older than DLPack 1.
            return array.__dlpack__(**options)

    def allocator(self, dtype: str, gpu: int | None) -> Allocator | None:
        """What makes a contiguous array of any shape. Where either is None, `adopt` is asked."""
        return None

    def adopt(self, tensor: Tensor) -> Any:
        return self.module.from_dlpack(tensor) if self.module else tensor


class Builtins(Library):
    """Numbers, and lists of them."""

    has_arrays = False
    immutable = True

    def convert(self, value: Any, dtype: str | None) -> NDArray[Any]:
        array = np.asarray(value)
        if array.dtype.kind not in "biuf":
            raise TypeError(f"expected an array or numbers, got {type(value).__name__}")
        if dtype is None:
            return array
        if array.size and array.dtype.kind == "f" and "float" not in dtype:
            raise TypeError(f"expected {dtype}, got {array.dtype}")
        return cast(array, dtype, exact="float" not in dtype)


class Numpy(Library):
    host_only = True

    def export(self, array: Any, stream: int, writable: bool) -> Any:
        dtype = array.dtype
        if dtype.kind in "biuf" and dtype.isnative and array.flags.aligned and array.ndim:
            return array
        if dtype.kind not in "biuf" and dtype.name != "bfloat16":
            raise TypeError(f"expected booleans, integers or floats, got {dtype}")
        usable = np.require(array, dtype.newbyteorder("="), ["ALIGNED", "ENSUREARRAY"])
        if writable and usable.size and not np.may_share_memory(usable, array):
            raise TypeError("expected an aligned array in this machine's byte order")
        return (usable.view(np.uint16), "bfloat16") if dtype.name == "bfloat16" else usable

    def narrow(self, array: Any, dtype: str, name: str) -> Any:
        """Converts from the two types that NumPy picks by itself. Others are refused later."""
        if array.dtype != np.int64 and (array.dtype != np.float64 or "float" not in dtype):
            return array
        narrowed = cast(array, dtype, exact=array.dtype == np.int64)
        warnings.warn(f'input "{name}" was converted from {array.dtype} to {dtype}', stacklevel=3)
        return narrowed

    def allocator(self, dtype: str, gpu: int | None) -> Allocator:
        return partial(np.empty, dtype=numpy_dtype(dtype))


class Torch(Library):
    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self.exchange_api = getattr(module.Tensor, "__dlpack_c_exchange_api__", None)
        self.is_lazy = module.Tensor.is_neg  # As `z.conj().imag` is.

    def current_stream(self, gpu: int) -> int:
        return int(self.module.cuda.current_stream(gpu).cuda_stream)

    def export(self, array: Any, stream: int, writable: bool) -> Any:
        if writable and array.is_neg():
            raise TypeError("a negated view cannot be written")
        array = array.detach().resolve_neg()
        if array.data_ptr() % array.element_size():  # As in a checkpoint that is mapped.
            if writable:
                raise TypeError("it is not aligned to its elements, so it cannot be written")
            array = array.clone()
        if array.is_cuda and stream != (self.current_stream(array.device.index) or 1):
            return super().export(array, stream, writable)
        return self.module.utils.dlpack.to_dlpack(array)

    def allocator(self, dtype: str, gpu: int | None) -> Allocator:
        """Not DLPack's own, whose tensors ignore record_stream and cannot be resized."""
        device = "cpu" if gpu is None else f"cuda:{gpu}"
        example = self.module.empty(0, dtype=getattr(self.module, dtype), device=device)
        return example.new_empty  # type: ignore[no-any-return]


class Cupy(Library):
    def is_on_gpu(self, array: Any) -> bool:
        return True  # __dlpack_device__ would ask the driver.

    def current_stream(self, gpu: int) -> int:
        return int(self.module.cuda.get_current_stream(gpu).ptr)

    def export(self, array: Any, stream: int, writable: bool) -> Any:
        return array.__dlpack__(stream=stream)

    def allocator(self, dtype: str, gpu: int | None) -> Allocator:
        element, empty = numpy_dtype(dtype), self.module.ndarray
        current_gpu = self.module.cuda.runtime.getDevice

        def allocate(shape: tuple[int, ...]) -> Any:
            if current_gpu() == gpu:
                return empty(shape, element)
            with self.module.cuda.Device(gpu):
                return empty(shape, element)

        return allocate


class Jax(Library):
    """JAX may let go of GPU memory while work on it is queued, so the memory must be its own."""

    immutable = True

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self.bfloat16 = numpy_dtype("bfloat16")
        self.gpus: dict[Any, int | None] = {}  # By sharding.
        self.locate = self._locate

    def is_on_gpu(self, array: Any) -> bool:
        return self._gpu_of(array) is not None

    def _gpu_of(self, array: Any) -> int | None:
        sharding = array.sharding  # A tracer's error says that it is one.
        if array.is_deleted():  # Before JAX 0.11, `is_ready` would crash.
            raise ValueError("it has been deleted or donated")
        try:
            return self.gpus[sharding]
        except KeyError:
            kind, gpu = array.__dlpack_device__()
            return self.gpus.setdefault(sharding, gpu if kind in _GPU_DEVICE_TYPES else None)

    def _locate(self, array: Any) -> Location | None:
        gpu = self._gpu_of(array)
        if gpu is None or not array.is_ready():
            return None
        array.block_until_ready()  # It raises the error of work that failed.
        if array.dtype is self.bfloat16:  # CUDA's array interface has no name for it.
            if not self._is_row_major(array):
                return None
            return array.unsafe_buffer_pointer(), "bfloat16", array.shape, gpu
        memory = getattr(array, "__cuda_array_interface__", None)  # Absent unless it is row-major.
        if memory is None or memory["typestr"] not in _TYPE_NAMES:
            return None
        return memory["data"][0], _TYPE_NAMES[memory["typestr"]], memory["shape"], gpu

    @staticmethod
    def _is_row_major(array: Any) -> bool:
        layout = getattr(getattr(array, "format", None), "layout", None)
        return layout is not None and layout.major_to_minor == tuple(range(array.ndim))

    def allocator(self, dtype: str, gpu: int | None) -> Allocator | None:
        if gpu is None:
            return None
        jax, element = self.module, numpy_dtype(dtype)
        device = self._device(gpu)
        empty = jax.jit(
            partial(jax.numpy.empty, dtype=element),
            static_argnums=0,
            out_shardings=jax.sharding.SingleDeviceSharding(device),
        )

        def allocate(shape: tuple[int, ...]) -> Any:
            # JAX may narrow a type of 64 bits, and may share a scalar's memory.
            if not shape or jax.dtypes.canonicalize_dtype(element) != element:
                return None
            with self._default_modes(device):
                return empty(shape)

        return allocate

    def adopt(self, tensor: Tensor) -> Any:
        kind, gpu = tensor.__dlpack_device__()
        on_gpu = kind in _GPU_DEVICE_TYPES
        device = self._device(gpu) if on_gpu else self.module.local_devices(backend="cpu")[0]
        with self._default_modes(device):
            self._check_integers_fit(tensor)
            array = self.module.numpy.from_dlpack(tensor)
            return array.copy().block_until_ready() if on_gpu else array

    def _check_integers_fit(self, tensor: Tensor) -> None:
        """JAX would wrap them around as it narrows them."""
        jax = self.module
        narrow = jax.dtypes.canonicalize_dtype(numpy_dtype(tensor.dtype))
        if narrow.kind not in "iu" or narrow.name == tensor.dtype:
            return
        with (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64(True):
            values = np.asarray(jax.numpy.from_dlpack(tensor))
        try:
            cast(values, narrow.name, exact=True)
        except ValueError as error:
            raise InvalidError(f"the result {error}; turn on jax_enable_x64") from None

    def _device(self, gpu: int) -> Any:
        devices = self.module.local_devices(backend="gpu")
        return next(each for each in devices if each.local_hardware_id == gpu)

    @contextmanager
    def _default_modes(self, device: Any) -> Iterator[None]:
        """The caller's would give tracers, read a new array, or put it on another device."""
        jax = self.module
        has_mesh = hasattr(jax, "set_mesh") and not jax.sharding.get_abstract_mesh().empty
        with (
            jax.core.eval_context(),
            jax.debug_nans(False),
            jax.debug_infs(False),
            jax.disable_jit(False),
            jax.set_mesh(jax.sharding.Mesh([device], "one")) if has_mesh else nullcontext(),
        ):
            yield


NUMPY = Numpy(np)
BUILTINS = Builtins()


def library_of(array: Any) -> Library:
    """Asked once for each type."""
    if isinstance(array, np.ndarray | np.generic):
        return NUMPY
    if not hasattr(array, "__dlpack__"):
        return BUILTINS
    for name, base, kind in [
        ("torch", "Tensor", Torch),
        ("cupy", "ndarray", Cupy),
        ("jax", "Array", Jax),
    ]:
        if isinstance(array, getattr(sys.modules.get(name), base, ())):
            return _only(kind, sys.modules[name])
    namespace = getattr(array, "__array_namespace__", None)
    return Library(namespace() if namespace else None)


@cache
def _only(kind: type[Library], module: Any) -> Library:
    return kind(module)


def cast(array: NDArray[Any], dtype: str, *, exact: bool) -> NDArray[Any]:
    """No value may overflow. Unless `exact`, one may be rounded."""
    with np.errstate(all="ignore"):
        result = np.asarray(array).astype(numpy_dtype(dtype))
        if exact:  # The first comparison is in float64 for floats, and the second misses a sign.
            lost = (result != array) | (result.astype(array.dtype) != array)
        else:
            lost = np.isinf(result) & np.isfinite(array)
    if lost.any():
        raise ValueError(f"{np.asarray(array)[lost][0]} does not fit in {dtype}")
    return result


def numpy_dtype(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        import ml_dtypes  # noqa: F401  # It teaches NumPy the name.
    return np.dtype(name)
