"""New JAX arrays for results. A dispatch costs as much as ten arrays, so one makes many."""

import math
import threading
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
        self._bytes = 0  # Of those batches when whole.
        self._lock = threading.Lock()

    def take(self, kind: Kind) -> Any:
        """An array with memory of its own, which work on CUDA's default stream may write."""
        try:
            array = self._shelves[kind].pop()
            if not array.is_deleted():  # Programs free memory by deleting jax.live_arrays().
                return array
        except LookupError:
            pass
        array, *spare = self._make_batch(kind)
        if spare:
            self._shelve(kind, spare)
        return array

    def _make_batch(self, kind: Kind) -> Any:
        gpu, dtype, shape = kind
        with self._jax.core.eval_context():  # The caller may be in the middle of a trace.
            batch = _maker(self._jax, gpu)(dtype, shape, _batch_count(kind))
        # JAX's queued work may still be using this memory. One event marks the end of it for all.
        batch[0].__dlpack__(stream=_DEFAULT_STREAM)
        return batch

    def _shelve(self, kind: Kind, arrays: list[Any]) -> None:
        with self._lock:
            if self._shelves.pop(kind, None) is None:
                self._bytes += _batch_bytes(kind)
            self._shelves[kind] = arrays
            while self._bytes > _STOCK_BYTES:
                oldest = next(iter(self._shelves))
                del self._shelves[oldest]
                self._bytes -= _batch_bytes(oldest)


def _array_bytes(kind: Kind) -> int:
    _, dtype, shape = kind
    return max(math.prod(shape) * dtype.itemsize, _LEAST_ARRAY_BYTES)


def _batch_count(kind: Kind) -> int:
    return min(max(_BATCH_BYTES // _array_bytes(kind), 1), _BATCH_ARRAYS)


def _batch_bytes(kind: Kind) -> int:
    return _batch_count(kind) * _array_bytes(kind)


@cache
def _maker(jax: Any, gpu: int) -> Any:
    (device,) = (each for each in jax.local_devices(backend="gpu") if each.local_hardware_id == gpu)
    return jax.jit(
        lambda dtype, shape, count: [jax.numpy.empty(shape, dtype) for _ in range(count)],
        static_argnums=(0, 1, 2),
        out_shardings=jax.sharding.SingleDeviceSharding(device),
    )
