"""Reductions and scans along axes."""

import math
from collections.abc import Sequence
from functools import partial
from typing import TypeAlias

import torch

from shapevm.torch._assembly import Term, Value
from shapevm.torch._lowerings.pointwise import is_nan
from shapevm.torch._lowerings.table import Call, axis_of, lowers, positions, with_axis

Dims: TypeAlias = int | Sequence[int] | None


def _axes(x: Value, dims: Dims) -> list[int]:
    """No axes at all mean every axis."""
    listed = [dims] if isinstance(dims, int) else dims
    return sorted(axis_of(x, dim) for dim in listed) if listed and x.rank else list(range(x.rank))


def _reduce(op: str, call: Call, x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    if call.dtype == torch.bool:
        op = {"sum": "max", "prod": "min"}.get(op, op)
    return x.to(call.dtype).op(f"reduce_{op}", _axes(x, dims), keep_dims=keepdim)


lowers("sum")(partial(_reduce, "sum"))
lowers("prod")(partial(_reduce, "prod"))
lowers("mean")(partial(_reduce, "mean"))
lowers("amax", "max.default")(partial(_reduce, "max"))
lowers("amin", "min.default")(partial(_reduce, "min"))


def _reduce_exactly(op: str, call: Call, x: Value, dims: Sequence[int]) -> Value:
    """To PyTorch's primitives, no axes mean none."""
    return _reduce(op, call, x, dims) if dims else x.to(call.dtype)


for _name, _op in {"sum": "sum", "prod": "prod", "amax": "max", "amin": "min"}.items():
    lowers(f"prims::{_name}")(partial(_reduce_exactly, _op))


def _truth(op: str, call: Call, x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    axes = [] if dims is not None and not isinstance(dims, int) and not dims else _axes(x, dims)
    y = x.to(torch.bool).op(f"reduce_{op}", axes, keep_dims=keepdim, if_no_axes="none")
    return y.to(call.dtype)


lowers("any")(partial(_truth, "max"))
lowers("all")(partial(_truth, "min"))


def _find(op: str, call: Call, x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
    rows = x.reshape([x.traced.numel()]) if dim is None or x.rank == 0 else x
    return rows.op(f"arg{op}", dtype=torch.int64, axis=dim or 0).reshape(call.shape)


def _extreme(op: str, call: Call, x: Value, dim: int, keepdim: bool = False) -> list[Value]:
    return [_reduce(op, call, x, dim, keepdim), _find(op, call, x, dim, keepdim)]


for _op in ("max", "min"):
    lowers(f"arg{_op}")(partial(_find, _op))
    lowers(f"{_op}.dim")(partial(_extreme, _op))


@lowers("var_mean.correction")
def _moments(
    call: Call, x: Value, dims: Dims = None, correction: Term = None, keepdim: bool = False
) -> list[Value]:
    axes, wide = _axes(x, dims), x.widen()
    mean = wide.op("reduce_mean", axes, keep_dims=True)
    count = wide.like(math.prod(x.shape[axis] for axis in axes))
    freedom = (count - (1 if correction is None else correction)).maximum(0)
    variance = (wide - mean).op("reduce_sum_square", axes) / freedom
    return [variance.reshape(call.shape), mean.reshape(call.shape)]


@lowers("var.correction", "prims::var")
def _variance(
    call: Call, x: Value, dims: Dims = None, correction: Term = None, keepdim: bool = False
) -> Value:
    return _moments(call, x, dims, correction, keepdim)[0]


def _scan(op: str, call: Call, x: Value, dim: int) -> Value:
    terms = with_axis(x).to(call.dtype)
    y = (terms.to(torch.int64) if call.dtype == torch.bool else terms).op(op, dim)
    return y.to(call.dtype).reshape(call.shape)


lowers("cumsum")(partial(_scan, "cumsum"))
lowers("cumprod")(partial(_scan, "cumprod"))


@lowers("logcumsumexp")
def _logcumsumexp(call: Call, x: Value, dim: int) -> Value:
    return with_axis(x).op("log_cumsum_exp", axis=dim).reshape(call.shape)


def _running_extreme(op: str, call: Call, x: Value, dim: int) -> list[Value]:
    """Each pass doubles the span that an element covers. The later of two equals wins."""
    x, axis = with_axis(x), axis_of(x, dim)
    steps = positions(x, axis)
    best, places = x, steps.op("expand", x.shape)
    for bit in range(max(int(x.shape[axis]) - 1, 0).bit_length()):
        back = (call.function.iota(x.shape[axis]) - 2**bit).maximum(0)
        earlier, earlier_places = (each.op("gather", back, axis=axis) for each in (best, places))
        stays = is_nan(best) | best.op(op, earlier, dtype=torch.bool)
        best, places = stays.where(best, earlier), stays.where(places, earlier_places)
    return [best.reshape(call.shape), places.reshape(call.shape)]


lowers("cummax")(partial(_running_extreme, "greater_equal"))
lowers("cummin")(partial(_running_extreme, "less_equal"))


def _along_axis(op: str, call: Call, x: Value, dim: int, _: object = None) -> Value:
    return with_axis(x).to(call.dtype).op(op, axis=dim).reshape(call.shape)


lowers("_softmax")(partial(_along_axis, "softmax"))
lowers("_log_softmax")(partial(_along_axis, "log_softmax"))


@lowers("_safe_softmax")
def _safe_softmax(call: Call, x: Value, dim: int, _: object = None) -> Value:
    """A row of -inf gives zeros. In this form, ShapeVM finds the attention around it."""
    scores = with_axis(x).to(call.dtype).widen()
    largest = scores.op("reduce_max", [dim], keep_dims=True)
    weights = (scores - largest.equal(-math.inf).where(0, largest)).op("exp")
    total = weights.op("reduce_sum", [dim], keep_dims=True)
    return (weights * (1 / total.equal(0).where(1, total))).reshape(call.shape)


def norm_of_rows(x: Value, p: float) -> Value:
    sizes = abs(x)
    if p == math.inf:
        return sizes.op("reduce_max", [-1]).maximum(0)
    total = (sizes.op("sign") if p == 0 else sizes**p).op("reduce_sum", [-1])
    return total if p == 0 else total ** (1 / p)


@lowers("_cdist_forward")
def _cdist(call: Call, a: Value, b: Value, p: float, _: int | None) -> Value:
    return norm_of_rows(a.widen().op("unsqueeze", [-2]) - b.op("unsqueeze", [-3]), p)


@lowers("_pdist_forward")
def _pdist(call: Call, x: Value, p: float = 2) -> Value:
    count, wide = x.shape[0], x.widen()
    rows = call.function.iota(count)
    starts = rows * count - rows * (rows + 1) / 2  # Where each row's pairs begin.
    pairs = call.function.iota(call.shape[0])
    first = (starts <= pairs.op("unsqueeze", [1])).to(torch.int64).op("reduce_sum", [1]) - 1
    second = pairs - starts.op("gather", first) + first + 1
    return norm_of_rows(wide.op("gather", first) - wide.op("gather", second), p)
