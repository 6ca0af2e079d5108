"""The operators that PyTorch's quantizers leave in a graph."""

from typing import Any

import torch

from shapevm.torch._assembly import Term, Value
from shapevm.torch._lowerings.table import Call, axis_of, lowers


def _along(x: Value, axis: int, parameter: Value) -> Value:
    return parameter.reshape([-1] + [1] * (x.rank - axis_of(x, axis) - 1))


def _levels(x: Value, scale: Term, zero_point: Term) -> Value:
    wide = x.widen()
    return (wide * (1 / wide.like(scale))).op("round") + wide.like(zero_point)


@lowers("quantized_decomposed::quantize_per_tensor")
def _quantize(
    call: Call, x: Value, scale: Term, zero_point: Term, low: Term, high: Term, _: Any
) -> Value:
    return _levels(x, scale, zero_point).maximum(low).minimum(high).to(call.dtype)


@lowers("quantized_decomposed::quantize_per_channel")
def _quantize_channels(
    call: Call, x: Value, scales: Value, zero_points: Value, axis: int, *rest: Any
) -> Value:
    return _quantize(call, x, _along(x, axis, scales), _along(x, axis, zero_points), *rest)


@lowers("quantized_decomposed::dequantize_per_tensor")
def _dequantize(call: Call, x: Value, scale: Term, zero_point: Term, *_: Any, **__: Any) -> Value:
    wide = x.to(torch.float32)
    return (wide - wide.like(zero_point)) * wide.like(scale)


@lowers("quantized_decomposed::dequantize_per_channel")
def _dequantize_channels(
    call: Call, x: Value, scales: Value, zero_points: Value | None, axis: int, *_: Any, **__: Any
) -> Value:
    zero_point = 0 if zero_points is None else _along(x, axis, zero_points)
    return _dequantize(call, x, _along(x, axis, scales), zero_point)


@lowers("fake_quantize_per_tensor_affine_cachemask")
def _round_trip(
    call: Call, x: Value, scale: Term, zero_point: Term, low: int, high: int
) -> list[Value]:
    levels = _levels(x, scale, zero_point)
    kept = levels.maximum(low).minimum(high)
    return [(kept - zero_point) * scale, kept.equal(levels)]


@lowers("fake_quantize_per_channel_affine_cachemask")
def _round_trip_channels(
    call: Call, x: Value, scales: Value, zero_points: Value, axis: int, low: int, high: int
) -> list[Value]:
    return _round_trip(call, x, _along(x, axis, scales), _along(x, axis, zero_points), low, high)
