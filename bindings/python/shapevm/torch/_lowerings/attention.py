"""Scaled dot-product attention, and the kernels that PyTorch chooses for it."""

import math
from typing import Any

from torch.fx.experimental.symbolic_shapes import statically_known_true

from shapevm.torch._assembly import Size, Value
from shapevm.torch._lowerings.pointwise import refuse_dropout
from shapevm.torch._lowerings.table import Call, lowers


def _heads(x: Value) -> Size:
    return x.shape[-3] if x.rank > 2 else 1


@lowers("scaled_dot_product_attention")
def _attention(
    call: Call,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    dropout: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Value:
    refuse_dropout(dropout)
    *batch, heads, queries, _ = [1] * (4 - len(call.shape)) + call.shape
    keys = key.shape[-2]

    def as_four_axes(x: Value, count: Size, matrix: list[Size]) -> Value:
        """[batch, `count` heads, matrix...], where each of x's heads serves a group of those."""
        if statically_known_true(_heads(x) == count) or statically_known_true(_heads(x) == 1):
            full = x.op("expand", [*batch, count, *matrix])
        else:
            full = x.op("unsqueeze", [-3]).op(
                "expand", [*batch, _heads(x), count // _heads(x), *matrix]
            )
        return full.reshape([math.prod(batch), count, *matrix])

    shared = _heads(key) if statically_known_true(_heads(key) == _heads(value)) else heads
    if mask is not None and len(batch) > 1:
        mask = as_four_axes(mask, heads, [queries, keys])
    elif mask is not None:  # ShapeVM would pad a mask that is one key wide.
        mask = mask.op("expand", [keys])
    y = as_four_axes(query, heads, query.shape[-2:]).op(
        "attention",
        as_four_axes(key, shared, key.shape[-2:]),
        as_four_axes(value, shared, value.shape[-2:]),
        mask,
        causal=is_causal,
        scale=scale,
    )
    return y.reshape(call.shape)


def _first(call: Call, y: Value) -> list[Value | None]:
    """A kernel's other results are for the gradient."""
    return [y, *[None] * (len(call.results) - 1)]


@lowers("_scaled_dot_product_flash_attention", "_scaled_dot_product_flash_attention_for_cpu")
def _flash(
    call: Call,
    query: Value,
    key: Value,
    value: Value,
    dropout: float = 0.0,
    is_causal: bool = False,
    return_debug_mask: bool = False,
    attn_mask: Value | None = None,
    scale: float | None = None,
) -> list[Value | None]:
    if is_causal and not query.traced.is_cpu and query.shape[-2] != key.shape[-2]:
        raise call.refuse("for a causal mask that is not square")  # It starts at the other corner.
    return _first(call, _attention(call, query, key, value, attn_mask, dropout, is_causal, scale))


@lowers("_scaled_dot_product_efficient_attention", "_scaled_dot_product_cudnn_attention")
def _with_bias(
    call: Call,
    query: Value,
    key: Value,
    value: Value,
    bias: Value | None,
    compute_log_sumexp: bool,
    dropout: float = 0.0,
    is_causal: bool = False,
    *_: Any,
    scale: float | None = None,
) -> list[Value | None]:
    return _first(call, _attention(call, query, key, value, bias, dropout, is_causal, scale))
