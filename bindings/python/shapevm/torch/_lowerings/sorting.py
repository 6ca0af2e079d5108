"""Operators that put elements in order, or search among ordered ones."""

import math
from collections.abc import Sequence
from functools import partial

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from shapevm.torch._assembly import Size, Term, Value
from shapevm.torch._lowerings.pointwise import common_type, is_nan
from shapevm.torch._lowerings.table import Call, axis_of, lowers, with_axis


def _ordered(x: Value, dim: int, descending: bool = False) -> list[Value]:
    dtypes = [x.dtype, torch.int64]
    return x.function.op_results("sort", x, dtypes=dtypes, axis=dim, descending=descending)


@lowers("sort")
def _sort(
    call: Call, x: Value, dim: int = -1, descending: bool = False, stable: bool | None = None
) -> list[Value]:
    return [y.reshape(call.shape) for y in _ordered(with_axis(x), dim, descending)]


@lowers("topk")
def _topk(
    call: Call, x: Value, k: Size, dim: int = -1, largest: bool = True, sorted: bool = True
) -> list[Value]:
    best = call.function.op_results(
        "topk", with_axis(x), k, dtypes=[x.dtype, torch.int64], axis=dim, largest=largest
    )
    return [y.reshape(call.shape) for y in best]


@lowers("kthvalue")
def _kthvalue(call: Call, x: Value, k: Size, dim: int = -1, keepdim: bool = False) -> list[Value]:
    return [y.select(dim, k - 1).reshape(call.shape) for y in _ordered(with_axis(x), dim)]


def _median(
    skips_nan: bool, call: Call, x: Value, dim: int | None = None, keepdim: bool = False
) -> Value | list[Value]:
    if dim is None and x.traced.numel() == 0:
        raise call.refuse("for an empty tensor")
    rows, axis = (x.reshape([x.traced.numel()]), 0) if dim is None else (with_axis(x), dim)
    numbers = (~is_nan(rows)).to(torch.int64).op("reduce_sum", [axis], keep_dims=True)
    middle = (numbers - 1).maximum(0) / 2
    if not skips_nan:  # NaN sorts last, and the first of them is the result.
        middle = (numbers < rows.size(axis)).where(numbers, middle)
    found = [
        y.op("gather_elements", middle, axis=axis).reshape(call.shape) for y in _ordered(rows, axis)
    ]
    return found[0] if dim is None else found


lowers("median")(partial(_median, False))
lowers("nanmedian")(partial(_median, True))


def search(ordered: Value, length: Size, values: Value, *, right: bool) -> Value:
    """How many elements of each ordered row come before each value of that row."""
    # One more element keeps every probe in range, even in an empty row.
    padded = ordered.op("pad", [0, 1], None, [-1])
    found = values.function.op("full", values.op("shape"), 0, dtype=torch.int64)
    for bit in reversed(range(length.bit_length() if isinstance(length, int) else 32)):
        further = found + 2**bit
        probe = padded.op("gather_elements", (further - 1).minimum(length), axis=-1)
        passes = ~(probe > values if right else probe >= values)
        found = (passes & (further <= length)).where(further, found)
    return found


@lowers("searchsorted")
def _searchsorted(
    call: Call,
    ordered: Value,
    values: Term,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Value | None = None,
) -> Value:
    dtype, length = common_type(ordered, values), ordered.shape[-1]
    sought = call.function.value(values, dtype)
    if ordered.rank == 1:
        sought = sought.reshape([math.prod(call.shape)])
    if sorter is not None:
        ordered = ordered.op("gather_elements", sorter, axis=-1)
    found = search(ordered.to(dtype), length, sought, right=right or side == "right")
    return found.reshape(call.shape).to(call.dtype)


@lowers("bucketize")
def _bucketize(call: Call, values: Term, boundaries: Value, **options: bool) -> Value:
    return _searchsorted(
        call, boundaries, values, options.get("out_int32", False), options.get("right", False)
    )


def _as_traced(call: Call, extras: Sequence[Value]) -> list[Value]:
    """PyTorch gives an empty inverse or counts unless it was asked for them, or had them anyway."""
    nothing = call.function.full([0], 0, torch.int64)
    pairs = zip(extras, call.results[1:], strict=False)
    return [
        nothing if y.dim() == 1 and statically_known_true(y.shape[0] == 0) else x for x, y in pairs
    ]


def _distinct(call: Call, x: Value, axis: int | None) -> list[Value]:
    # ShapeVM takes all NaNs for one element, and PyTorch each for one of its own.
    if x.dtype.is_floating_point:
        call.function.require(~is_nan(x), "ShapeVM has no torch.unique for tensors that hold NaN")
    dtypes = [x.dtype, *[torch.int64] * 3]
    y, _, inverse, counts = call.function.op_results("unique", x, dtypes=dtypes, axis=axis)
    return [y, *_as_traced(call, [inverse.reshape(x.shape) if axis is None else inverse, counts])]


@lowers("_unique", "_unique2")
def _unique(call: Call, x: Value, *_: bool) -> list[Value]:
    return _distinct(call, x, None)


@lowers("unique_dim")
def _unique_slices(call: Call, x: Value, dim: int, *_: bool) -> list[Value]:
    return _distinct(call, x, axis_of(x, dim))


@lowers("unique_consecutive")
def _runs(
    call: Call, x: Value, inverse: bool = False, counts: bool = False, dim: int | None = None
) -> list[Value]:
    rows, axis = (x.reshape([x.traced.numel()]), 0) if dim is None else (x, axis_of(x, dim))
    others = [] if dim is None else [each for each in range(x.rank) if each != axis]
    differs = ~rows.slice(axis, 1).equal(rows.slice(axis, 0, -1))
    later = differs.op("reduce_max", others, if_no_axes="none")
    is_first = later.op("pad", [1, 0], later.like(True)).slice(0, 0, rows.size(axis))
    firsts = is_first.op("nonzero", dtype=torch.int64).select(0, 0)
    runs = is_first.to(torch.int64).op("cumsum", 0) - 1
    lengths = firsts.op("pad", [0, 1], rows.size(axis)).slice(0, 1) - firsts
    extras = [runs.reshape(x.shape) if dim is None else runs, lengths]
    return [rows.op("gather", firsts, axis=axis), *_as_traced(call, extras)]
