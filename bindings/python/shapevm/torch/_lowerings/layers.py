"""Matrix products, convolutions, norms and pools, each of which stays one op."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from shapevm.torch._assembly import Size, Term, Value
from shapevm.torch._lowerings.sorting import search
from shapevm.torch._lowerings.table import Call, lowers
from shapevm.torch._memory import traced

_REGROUPINGS = (torch.ops.aten.expand.default, torch.ops.aten.view.default)


@lowers("mm.default", "mv", "dot")
def _matmul(call: Call, a: Value, b: Value) -> Value:
    return a.op("matmul", b)


@lowers("mm.dtype", "bmm.dtype")
def _wide_matmul(call: Call, a: Value, b: Value, _: torch.dtype) -> Value:
    return a.to(call.dtype).op("matmul", b.to(call.dtype))


@lowers("bmm.default")
def _bmm(call: Call, a: Value, b: Value) -> Value:
    # PyTorch repeats a linear layer's weights along the batch where its input is not contiguous.
    node = call.node.args[1]
    while node.target in _REGROUPINGS and _is_same_matrix(traced(node.args[0]), b.traced):
        node = node.args[0]
    return a.op("matmul", call.values[node] if traced(node).dim() == 2 else b)


def _is_same_matrix(x: torch.Tensor, stack: torch.Tensor) -> bool:
    sizes = zip(x.shape[-2:], stack.shape[-2:], strict=False)
    return x.dim() >= 2 and all(statically_known_true(a == b) for a, b in sizes)


@lowers("_int_mm")
def _integer_matmul(call: Call, a: Value, b: Value) -> Value:
    return a.op("integer_matmul", b, dtype=torch.int32)


@lowers("_grouped_mm.default")
def _grouped_matmul(
    call: Call,
    x: Value,
    weights: Value,
    ends: Value | None = None,
    bias: Value | None = None,
    *_: Any,
) -> Value:
    """As in a mixture of experts: the rows up to each of the `ends` take one of the matrices."""
    if weights.rank != 3 or bias is not None or (x.rank == 2) == (ends is None):
        raise call.refuse("with a bias, or with groups of columns")
    if ends is None:
        return x.op("matmul", weights)
    groups = search(ends.to(torch.int64), ends.shape[0], call.function.iota(x.shape[0]), right=True)
    chosen = groups.minimum(ends.shape[0] - 1).op("unsqueeze", [1])
    return x.op("grouped_matmul", weights, chosen).reshape(call.shape)


def _is(number: Term, value: int) -> bool:
    return isinstance(number, int | float) and number == value


def _add_product(
    equation: str | None, call: Call, c: Value, a: Value, b: Value, beta: Term = 1, alpha: Term = 1
) -> Value:
    is_plain = _is(alpha, 1) and _is(beta, 1)
    if not is_plain:  # A product can overflow a half before it is scaled.
        a, b, c = a.widen(), b.widen(), c.widen()
    product = a.op("einsum", b, equation=equation) if equation else a.op("matmul", b)
    if is_plain:
        return product + c
    scaled = product * product.like(alpha)
    return scaled if _is(beta, 0) else scaled + c * c.like(beta)  # A beta of 0 hides NaN.


lowers("addmm.default", "addmv", "baddbmm.default")(partial(_add_product, None))
lowers("addbmm")(partial(_add_product, "bij,bjk->ik"))


@lowers("linear")
def _linear(call: Call, x: Value, weight: Value, bias: Value | None = None) -> Value:
    product = x.op("matmul", weight.op("transpose"))
    return product if bias is None else product + bias


@lowers("_trilinear")
def _trilinear(call: Call, *args: Any) -> Value:
    operands, missing, summed = args[:3], args[3:6], args[6]
    letters = [chr(ord("a") + axis) for axis in range(operands[0].rank + len(missing[0]))]

    def without(axes: Sequence[int]) -> str:
        return "".join(letter for letter in letters if letter not in [letters[at] for at in axes])

    equation = f"{','.join(map(without, missing))}->{without(summed)}"
    return call.function.op("einsum", *operands, dtype=call.dtype, equation=equation)


@lowers("_linalg_det")
def _determinant(call: Call, x: Value) -> list[Value | None]:
    return [x.op("determinant"), None, None]


@lowers("_linalg_slogdet")
def _log_determinant(call: Call, x: Value) -> list[Value | None]:
    return [*call.function.op_results("determinant", x, dtypes=[x.dtype] * 2), None, None]


def _each(numbers: Size | Sequence[Size], axes: int) -> list[Size]:
    """One number may stand for every spatial axis."""
    listed = list(numbers) if isinstance(numbers, Sequence) else [numbers]
    return listed * axes if len(listed) == 1 else listed


@lowers("convolution", "_convolution.default")
def _convolution(
    call: Call,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Sequence[Size],
    padding: Sequence[Size],
    dilation: Sequence[Size],
    transposed: bool,
    output_padding: Sequence[Size],
    groups: Size,
    *_: bool,
) -> Value:
    axes = weight.rank - 2
    return x.op(
        "conv_transpose" if transposed else "conv",
        weight,
        None if bias is None else bias.to(x.dtype),
        strides=_each(stride, axes),
        dilations=_each(dilation, axes),
        pads=_each(padding, axes) * 2,
        groups=groups,
        output_padding=_each(output_padding, axes) if transposed else None,
    )


@lowers("col2im")
def _col2im(call: Call, x: Value, sizes: Sequence[Size], *window: Sequence[int]) -> Value:
    kernel, dilation, padding, stride = (_each(each, 2) for each in window)
    batched = x if x.rank == 3 else x.op("unsqueeze", [0])
    y = batched.op("col2im", sizes, kernel, strides=stride, dilations=dilation, pads=padding * 2)
    return y.reshape(call.shape)


@lowers("native_layer_norm")
def _layer_norm(
    call: Call, x: Value, shape: Sequence[Size], scale: Value | None, bias: Value | None, eps: float
) -> list[Value]:
    dtypes = [x.dtype, *[x.widen().dtype] * 2]
    y, mean, inverse = call.function.op_results(
        "layer_norm", x, scale, bias, dtypes=dtypes, axis=-len(shape), epsilon=eps
    )
    return [y, mean, inverse]


@lowers("_fused_rms_norm")
def _rms_norm(
    call: Call, x: Value, shape: Sequence[Size], scale: Value | None, eps: float | None
) -> list[Value | None]:
    epsilon = torch.finfo(x.widen().dtype).eps if eps is None else eps
    return [x.op("rms_norm", scale, axis=-len(shape), epsilon=epsilon), None]


@lowers("native_group_norm")
def _group_norm(
    call: Call, x: Value, scale: Value | None, bias: Value | None, *rest: Any
) -> list[Value]:
    batch, channels, area, groups, eps = rest
    rows = x.reshape([batch, groups, channels // groups * area])
    _, *statistics = call.function.op_results(
        "layer_norm", rows, dtypes=[x.dtype, *[x.widen().dtype] * 2], epsilon=eps
    )
    y = x.op("group_norm", scale, bias, groups=groups, epsilon=eps)
    return [y, *(each.reshape([batch, groups]) for each in statistics)]


@lowers("_native_batch_norm_legit_no_training")
def _batch_norm(
    call: Call, x: Value, scale: Value | None, bias: Value | None, *rest: Any
) -> list[Value | None]:
    mean, variance, _, eps = rest
    scale = scale or call.function.full(mean.shape, 1, mean.dtype)
    bias = bias or call.function.full(mean.shape, 0, mean.dtype)
    y = x.op("batch_norm", scale, bias, mean, variance, epsilon=eps)
    if call.results[1].numel() == 0:
        return [y, *(call.function.full([0], 0, each.dtype) for each in call.results[1:])]
    return [y, mean, (variance.widen() + eps).op("rsqrt")]


def _batched(x: Value, axes: int) -> Value:
    return x if x.rank == axes + 2 else x.op("unsqueeze", [0])


def _max_pool(
    axes: int,
    call: Call,
    x: Value,
    kernel: Sequence[int],
    stride: Sequence[int] = (),
    padding: Size = 0,
    dilation: Size = 1,
    ceil_mode: bool = False,
) -> list[Value]:
    window = {
        "window": _each(kernel, axes),
        "strides": _each(stride or kernel, axes),
        "pads": _each(padding, axes) * 2,
        "dilations": _each(dilation, axes),
        "ceil_mode": ceil_mode,
    }
    y = _batched(x, axes).op("max_pool", **window)
    _, places = call.function.op_results(
        "max_pool", _batched(x, axes), dtypes=[x.dtype, torch.int64], **window
    )
    return [y.reshape(call.shape), (places % math.prod(x.shape[-axes:])).reshape(call.shape)]


def _average_pool(
    axes: int,
    call: Call,
    x: Value,
    kernel: Sequence[int],
    stride: Sequence[int] = (),
    padding: Size = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> Value:
    window, strides, before = (_each(each, axes) for each in (kernel, stride or kernel, padding))
    if not x.dtype.is_floating_point:
        raise call.refuse("for integers")
    if divisor is None:
        options = {"pads": before * 2, "ceil_mode": ceil_mode, "count_padding": count_include_pad}
        y = _batched(x, axes).op("avg_pool", window=window, strides=strides, **options)
        return y.reshape(call.shape)
    # With zeros as far as the last window reaches, every mean has the same count.
    sides = zip(call.shape[-axes:], strides, window, before, x.shape[-axes:], strict=True)
    after = [(count - 1) * step + size - pad - length for count, step, size, pad, length in sides]
    padded = _batched(x.widen(), axes).op("pad", before + after, None, list(range(-axes, 0)))
    y = padded.op("avg_pool", window=window, strides=strides) * (math.prod(window) / divisor)
    return y.reshape(call.shape)


for _axes in (2, 3):
    lowers(f"max_pool{_axes}d_with_indices")(partial(_max_pool, _axes))
    lowers(f"avg_pool{_axes}d")(partial(_average_pool, _axes))


def _adaptive_average_pool(axes: int, call: Call, x: Value, _: Sequence[Size]) -> Value:
    return x.op("adaptive_avg_pool", call.shape[-axes:])


def _adaptive_max_pool(axes: int, call: Call, x: Value, _: Sequence[Size]) -> list[Value]:
    dtypes = [x.dtype, torch.int64]
    return call.function.op_results("adaptive_max_pool", x, call.shape[-axes:], dtypes=dtypes)


for _axes in (2, 3):
    lowers(f"_adaptive_avg_pool{_axes}d")(partial(_adaptive_average_pool, _axes))
    lowers(f"adaptive_max_pool{_axes}d")(partial(_adaptive_max_pool, _axes))
