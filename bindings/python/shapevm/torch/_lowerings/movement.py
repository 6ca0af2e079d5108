"""Operators that make tensors, or move elements to places that follow from shapes alone."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from shapevm.torch._assembly import Size, Term, Value
from shapevm.torch._lowerings.pointwise import convert
from shapevm.torch._lowerings.table import Call, axis_of, lowers
from shapevm.torch._memory import memory_order


@lowers("full", "full_like", "prims::fill", "prims::full", "prims::full_like")
def _full(call: Call, _: Any, number: Term) -> Value:
    return call.function.full(call.shape, number, call.dtype)


@lowers("scalar_tensor", "prims::scalar_tensor")
def _scalar(call: Call, number: Term) -> Value:
    return call.function.value(number, call.dtype)


@lowers("empty", "empty_like", "empty_permuted", "empty_strided", "zeros", "zeros_like")
@lowers("_efficientzerotensor", "prims::empty", "prims::empty_permuted", "prims::empty_strided")
def _zeros(call: Call, *_: Any) -> Value:
    return call.function.full(call.shape, 0, call.dtype)


@lowers("arange.start_step", "arange.start")
def _arange(call: Call, start: Term, _: Term, step: Term = 1) -> Value:
    is_whole = all(isinstance(x, int | torch.SymInt) for x in (start, step))
    is_exact = is_whole or not call.dtype.is_floating_point
    steps = call.function.iota(call.shape[0]).to(torch.int64 if is_exact else torch.float64)
    return (steps * steps.like(step) + steps.like(start)).to(call.dtype)


@lowers("arange.default", "prims::iota")
def _iota(call: Call, end: Term, start: Term = 0, step: Term = 1) -> Value:
    return _arange(call, start, end, step)


@lowers("linspace")
def _linspace(call: Call, start: Term, end: Term, count: Size) -> Value:
    """Each half counts from its own end. Between integers, PyTorch truncates the ends first."""
    first, last = (call.function.value(x, call.dtype).to(torch.float64) for x in (start, end))
    steps = call.function.iota(count).to(torch.float64)
    step = (last - first) / torch.sym_max(count - 1, 1)
    is_early = steps < steps.like(torch.sym_max(count // 2, 1))
    return is_early.where(first + step * steps, last - step * (steps.like(count - 1) - steps)).to(
        call.dtype
    )


@lowers("alias", "clone", "detach", "lift_fresh", "lift_fresh_copy", "_lazy_clone")
@lowers("prims::clone", "prims::copy_strided", "prims::view_of")
def _identity(call: Call, x: Value, *_: Any) -> Value:
    return x


@lowers("view.default", "_unsafe_view", "_reshape_alias", "squeeze", "unsqueeze")
@lowers("prims::collapse", "prims::collapse_view")
@lowers("prims::reshape", "prims::split_dim", "prims::squeeze")
def _reshape(call: Call, x: Value, *_: Any) -> Value:
    return x.reshape(call.shape)


@lowers("view.dtype", "prims::view_of_dtype")
def _reinterpret(call: Call, x: Value, _: torch.dtype) -> Value:
    if x.dtype.itemsize != call.dtype.itemsize:
        raise call.refuse("between types of different sizes")
    return x.op("bitcast", dtype=call.dtype, to=call.dtype)


@lowers("expand")
def _expand(call: Call, x: Value, _: Any, implicit: bool = False) -> Value:
    return x.op("expand", call.shape)


@lowers("prims::broadcast_in_dim")
def _broadcast_in_dim(call: Call, x: Value, shape: Sequence[Size], kept: Sequence[int]) -> Value:
    added = [axis for axis in range(len(shape)) if axis not in kept]
    return x.op("unsqueeze", added).op("expand", call.shape)


@lowers("copy")
def _copy(call: Call, _: Value, source: Value, non_blocking: bool = False) -> Value:
    return convert(call, source).op("expand", call.shape)


@lowers("permute", "prims::transpose")
def _permute(call: Call, x: Value, order: Sequence[int]) -> Value:
    return x.op("transpose", order)


@lowers("t", "transpose.int")
def _transpose(call: Call, x: Value, first: int = 0, second: int = -1) -> Value:
    order = list(range(x.rank))
    if order:
        order[first], order[second] = order[second], order[first]
    return x.op("transpose", order)


@lowers("flip", "prims::rev")
def _flip(call: Call, x: Value, dims: Sequence[int]) -> Value:
    return x.op("flip", dims) if x.rank and dims else x


@lowers("slice.Tensor")
def _slice(
    call: Call, x: Value, dim: int = 0, start: Size = None, end: Size = None, step: Size = 1
) -> Value:
    return x.slice(dim, 0 if start is None else start, x.shape[dim] if end is None else end, step)


@lowers("select.int")
def _select(call: Call, x: Value, dim: int, index: Size) -> Value:
    return x.select(dim, index)


@lowers("split_with_sizes", "split.Tensor", "unsafe_split", "unsafe_split_with_sizes")
def _split(call: Call, x: Value, _: Any, dim: int = 0) -> list[Value]:
    ends = accumulate((part.shape[dim] for part in call.results), initial=0)
    return [x.slice(dim, start, end) for start, end in pairwise(ends)]


@lowers("unbind.int")
def _unbind(call: Call, x: Value, dim: int = 0) -> list[Value]:
    return [x.select(dim, index) for index in range(len(call.results))]


@lowers("cat", "prims::cat")
def _cat(call: Call, parts: Sequence[Value], dim: int = 0) -> Value:
    # PyTorch lets an empty vector stand for an empty tensor of any shape.
    kept = [x.to(call.dtype) for x in parts if x.rank == len(call.shape)]
    return call.function.op(
        "concat", *kept, dtype=call.dtype, axis=dim if len(call.shape) > 1 else 0
    )


@lowers("repeat")
def _repeat(call: Call, x: Value, repeats: Sequence[Size]) -> Value:
    return x.reshape([1] * (len(repeats) - x.rank) + x.shape).op("tile", repeats)


def _pad(
    x: Value, amounts: Sequence[Size], fill: Value | None = None, mode: str = "constant"
) -> Value:
    """PyTorch gives the amounts before and after each axis, from the last axis back."""
    axes = [-1 - index for index in range(len(amounts) // 2)]
    return x.op("pad", [*amounts[::2], *amounts[1::2]], fill, axes, mode=mode) if axes else x


@lowers("constant_pad_nd")
def _pad_with_number(call: Call, x: Value, amounts: Sequence[Size], fill: Term = 0) -> Value:
    return _pad(x, amounts, x.like(fill))


def _pad_with_copies(mode: str, call: Call, x: Value, amounts: Sequence[Size]) -> Value:
    """PyTorch copies even what a negative amount crops."""
    grown = _pad(x, [torch.sym_max(each, 0) for each in amounts], mode=mode)
    return _pad(grown, [torch.sym_min(each, 0) for each in amounts])


lowers(*(f"reflection_pad{n}d" for n in "123"))(partial(_pad_with_copies, "reflect"))
lowers(*(f"replication_pad{n}d" for n in "123"))(partial(_pad_with_copies, "edge"))


def _triangle(is_upper: bool, call: Call, x: Value, diagonal: Size = 0) -> Value:
    return x.op("trilu", diagonal, upper=is_upper)


lowers("triu")(partial(_triangle, True))
lowers("tril")(partial(_triangle, False))


@lowers("slice_scatter")
def _replace_slice(
    call: Call,
    x: Value,
    source: Value,
    dim: int = 0,
    start: Size = None,
    end: Size = None,
    step: Size = 1,
) -> Value:
    axis, start = axis_of(x, dim), 0 if start is None else start
    if not statically_known_true(step == 1):
        places = _slice_of_iota(call, x.shape[axis], start, end, step)
        return x.op("index_put", source.to(x.dtype), places, axes=[axis])
    if statically_known_true(source.shape[axis] == x.shape[axis]):
        return source.to(x.dtype)
    return _splice(call, x, source, axis, start, source.shape[axis])


def _slice_of_iota(call: Call, count: Size, start: Size, end: Size, step: Size) -> Value:
    return call.function.iota(count).slice(0, start, count if end is None else end, step)


@lowers("select_scatter")
def _replace_one(call: Call, x: Value, source: Value, dim: int, index: Size) -> Value:
    axis = axis_of(x, dim)
    return _splice(call, x, source.op("unsqueeze", [axis]), axis, index, 1)


def _splice(call: Call, x: Value, source: Value, axis: int, start: Size, count: Size) -> Value:
    before, source = x.slice(axis, 0, start), source.to(x.dtype)
    if call.node.args[0].op != "placeholder":
        after = x.slice(axis, start).slice(axis, count)
        return before.op("concat", source, after, axis=axis)
    # A scatter can update an input, such as a KV cache, in place.
    x, source = (each.op("unsqueeze", [0]) for each in (x, source))
    return x.op("tensor_scatter", source, before.size(axis), axis=axis + 1).select(0, 0)


@lowers("unfold")
def _unfold(call: Call, x: Value, dim: int, size: Size, step: Size) -> Value:
    if x.rank == 0:
        return x.op("expand", call.shape)
    axis, iota = axis_of(x, dim), call.function.iota
    windows = x.op(
        "gather", iota(call.shape[axis]).op("unsqueeze", [1]) * step + iota(size), axis=axis
    )
    return windows.op("transpose", [*range(axis + 1), *range(axis + 2, x.rank + 1), axis + 1])


def _diagonal_places(
    x: Value, count: Size, offset: Size, dims: Sequence[int]
) -> tuple[list[int], list[Value]]:
    """An order of x's axes that ends with the two, and the indices along those."""
    axes = [axis_of(x, dim) for dim in dims]
    steps = x.function.iota(count)
    order = [axis for axis in range(x.rank) if axis not in axes] + axes
    return order, [steps + torch.sym_max(-offset, 0), steps + torch.sym_max(offset, 0)]


@lowers("diagonal.default")
def _diagonal(call: Call, x: Value, offset: Size = 0, first: int = 0, second: int = 1) -> Value:
    order, places = _diagonal_places(x, call.shape[-1], offset, (first, second))
    return x.op("transpose", order).op("index", *places, axes=[x.rank - 2, x.rank - 1])


@lowers("diagonal_scatter")
def _replace_diagonal(
    call: Call, x: Value, source: Value, offset: Size = 0, first: int = 0, second: int = 1
) -> Value:
    order, places = _diagonal_places(x, source.shape[-1], offset, (first, second))
    y = x.op("transpose", order).op(
        "index_put", source.to(x.dtype), *places, axes=[x.rank - 2, x.rank - 1]
    )
    return y.op("transpose", [order.index(axis) for axis in range(x.rank)])


def _strided_places(
    call: Call, base: Value, shape: Sequence[Size], strides: Sequence[Size], offset: Size
) -> tuple[Value, Value]:
    """The base's elements as they lie in PyTorch's memory, and a view's positions among them."""
    first = offset - base.traced.storage_offset()
    last = first + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    is_empty = statically_known_true(math.prod(shape) == 0)
    if not is_empty and (first < 0 or last >= base.traced.numel()):
        raise call.refuse("for memory outside the tensor that it was given")
    call.function.read_as_memory.add(base.text)
    places = call.function.value(first, torch.int64)
    for size, stride in zip(shape, strides, strict=True):
        places = places.op("unsqueeze", [-1]) + call.function.iota(size) * stride
    return base.op("transpose", memory_order(base.traced)).reshape([base.traced.numel()]), places


@lowers("as_strided", "prims::as_strided")
def _as_strided(
    call: Call, x: Value, shape: Sequence[Size], strides: Sequence[Size], offset: Size = None
) -> Value:
    base = call.owner(0)
    if not isinstance(base, Value) or base.dtype != x.dtype:
        raise call.refuse("for a view of another type")
    offset = x.traced.storage_offset() if offset is None else offset
    memory, places = _strided_places(call, base, shape, strides, offset)
    return memory.op("gather", places)


@lowers("as_strided_scatter", "prims::as_strided_scatter")
def _replace_strided(
    call: Call,
    x: Value,
    source: Value,
    shape: Sequence[Size],
    strides: Sequence[Size],
    offset: Size = None,
) -> Value:
    offset = x.traced.storage_offset() if offset is None else offset
    memory, places = _strided_places(call, x, shape, strides, offset)
    order = memory_order(x.traced)
    y = memory.op("index_put", source.to(x.dtype), places, axes=[0])
    y = y.reshape([x.shape[axis] for axis in order])
    return y.op("transpose", [order.index(axis) for axis in range(x.rank)])
