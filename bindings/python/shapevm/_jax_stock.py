"""New JAX arrays for results. A dispatch costs as much as ten arrays, so one makes many."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

_BATCH_ARRAYS = 32
_BATCH_BYTES = 1 << 20
_SHELVES = 64  # Each holds what is left of one batch.
_DEFAULT_STREAM = 1  # As DLPack numbers it.


class Stock:
    """Any thread may take from it."""

    def __init__(self, jax: Any) -> None:
        self._jax = jax
        self._shelf = lru_cache(_SHELVES)(self._new_shelf)
        self._maker = lru_cache(None)(self._new_maker)

    def take(self, device: Any, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Any:
        """An array with memory of its own, which work on CUDA's default stream may write."""
        shelf = self._shelf(device, dtype, shape)
        while True:
            try:
                array = shelf.pop()
            except IndexError:
                shelf += self._make_batch(device, dtype, shape)
                continue
            if not array.is_deleted():  # Programs free memory by deleting jax.live_arrays().
                return array

    def _make_batch(self, device: Any, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Any:
        fitting = _BATCH_BYTES // max(math.prod(shape) * dtype.itemsize, 1)
        with self._jax.core.eval_context():  # The caller may be in the middle of a trace.
            batch = self._maker(device)(dtype, shape, min(max(fitting, 1), _BATCH_ARRAYS))
        # JAX's queued work may still be using this memory. One event marks the end of it for all.
        batch[0].__dlpack__(stream=_DEFAULT_STREAM)
        return batch

    def _new_shelf(self, device: Any, dtype: np.dtype[Any], shape: tuple[int, ...]) -> list[Any]:
        return []

    def _new_maker(self, device: Any) -> Any:
        jax = self._jax
        return jax.jit(
            lambda dtype, shape, count: [jax.numpy.empty(shape, dtype) for _ in range(count)],
            static_argnums=(0, 1, 2),
            out_shardings=jax.sharding.SingleDeviceSharding(device),
        )
