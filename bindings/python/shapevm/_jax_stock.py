"""New JAX arrays for results. A dispatch costs as much as ten arrays, so one makes many."""

import math
import threading
from contextlib import nullcontext
from functools import cache
from typing import Any, TypeAlias

import numpy as np

Kind: TypeAlias = tuple[int, np.dtype[Any], tuple[int, ...]]  # A GPU, a type and a shape.

_BATCH_ARRAYS = 64
_BATCH_BYTES = 8 << 20
_STOCK_BYTES = 128 << 20
_LEAST_ARRAY_BYTES = 8 << 10  # What a smaller one counts as, which bounds their number too.
_DEFAULT_STREAM = 1  # As DLPack numbers it.


class Stock:
    """Any thread may take from it."""

    def __init__(self, jax: Any) -> None:
        self._jax = jax
        self._shelves: dict[Kind, list[Any]] = {}  # What is left of each batch, oldest first.
        self._room = _STOCK_BYTES  # A shelf takes that of its whole batch.
        self._refusals = 0
        self._lock = threading.Lock()

    def take(self, kind: Kind) -> Any:
        """An array with memory of its own, which work on CUDA's default stream may write."""
        try:
            array = self._shelves[kind].pop()
            # A program can reach it through jax.live_arrays(). Once JAX has read it to the host,
            # it would show that copy for ever.
            if not array.is_deleted() and getattr(array, "_npy_value", None) is None:
                return array
        except LookupError:
            pass
        shelf = self._find_room(kind)
        array, *spare = _make(self._jax, kind, 1 if shelf is None else _batch_count(kind))
        if shelf is not None:
            shelf[:] = spare
        return array

    def _find_room(self, kind: Kind) -> list[Any] | None:
        """An empty shelf for a batch, or None if one array is to be made alone."""
        if _batch_count(kind) == 1:
            return None
        with self._lock:
            self._remove(kind)
            if _batch_bytes(kind) <= self._room:
                self._room -= _batch_bytes(kind)
                return self._shelves.setdefault(kind, [])
            # So seldom that calls which cycle through too many kinds waste at most an array each.
            self._refusals += 1
            if self._refusals % _BATCH_ARRAYS == 0:
                self._remove(next(iter(self._shelves)))
            return None

    def _remove(self, kind: Kind) -> None:
        if self._shelves.pop(kind, None) is not None:
            self._room += _batch_bytes(kind)


def _array_bytes(kind: Kind) -> int:
    _, dtype, shape = kind
    return max(math.prod(shape) * dtype.itemsize, _LEAST_ARRAY_BYTES)


def _batch_count(kind: Kind) -> int:
    return min(max(_BATCH_BYTES // _array_bytes(kind), 1), _BATCH_ARRAYS)


def _batch_bytes(kind: Kind) -> int:
    return _batch_count(kind) * _array_bytes(kind)


def _make(jax: Any, kind: Kind, count: int) -> Any:
    gpu, dtype, shape = kind
    # The caller's modes would give tracers, read the arrays, or put them on other devices.
    with (
        jax.core.eval_context(),
        jax.debug_nans(False),
        jax.debug_infs(False),
        jax.disable_jit(False),
        _leave_mesh(jax, gpu),
    ):
        arrays = _maker(jax, gpu)(dtype, shape, count)
    # JAX's queued work may still be using this memory. One event marks the end of it for all.
    arrays[0].__dlpack__(stream=_DEFAULT_STREAM)
    return arrays


def _leave_mesh(jax: Any, gpu: int) -> Any:
    if not hasattr(jax, "set_mesh") or jax.sharding.get_abstract_mesh().empty:
        return nullcontext()
    return jax.set_mesh(jax.sharding.Mesh([_device(jax, gpu)], "gpu"))


def _device(jax: Any, gpu: int) -> Any:
    return next(each for each in jax.local_devices(backend="gpu") if each.local_hardware_id == gpu)


@cache
def _maker(jax: Any, gpu: int) -> Any:
    return jax.jit(
        lambda dtype, shape, count: [jax.numpy.empty(shape, dtype) for _ in range(count)],
        static_argnums=(0, 1, 2),
        out_shardings=jax.sharding.SingleDeviceSharding(_device(jax, gpu)),
    )
