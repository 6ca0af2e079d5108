"""Complex tensors within a graph, as in Fourier transforms and rotations, as pairs of parts."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch.utils import _pytree as pytree

from shapevm.torch._assembly import Size, Value
from shapevm.torch._lowerings.pointwise import angle, length
from shapevm.torch._lowerings.table import LOWERINGS, Call, Lowering, find, lowers


@dataclass(frozen=True)
class Complex:
    real: Value
    imag: Value

    def __mul__(self, other: "Complex") -> "Complex":
        return Complex(
            self.real * other.real - self.imag * other.imag,
            self.real * other.imag + self.imag * other.real,
        )


_COMPLEX: dict[str, Lowering] = {}
_complex = partial(lowers, table=_COMPLEX)

# These treat each part as they would a real tensor, if all their operands of data are complex.
_LINEAR = {
    f"aten::{name}"
    for name in (
        *("_unsafe_view", "alias", "cat", "clone", "constant_pad_nd", "copy", "cumsum", "detach"),
        *("empty", "expand", "flip", "full", "full_like", "gather", "index", "index_put"),
        *("index_select", "mean", "neg", "permute", "repeat", "select", "select_scatter", "slice"),
        *("slice_scatter", "scalar_tensor", "split", "split_with_sizes", "squeeze", "sum", "t"),
        *("transpose", "unbind", "unfold", "unsqueeze", "view", "where", "zeros", "zeros_like"),
    )
}
# Among the arguments of those, the positions that may also hold a number or a real tensor.
_DATA = {
    "aten::cat": [0],
    "aten::constant_pad_nd": [2],
    "aten::copy": [1],
    "aten::full": [1],
    "aten::full_like": [1],
    "aten::scalar_tensor": [0],
    "aten::where": [1, 2],
}


class _PartCall(Call):
    """A call whose results are one part of the node's."""

    @property
    def results(self) -> Sequence[Any]:
        return [x.real for x in super().results]


def _part(name: str, x: Any) -> Any:
    if not isinstance(x, Value):
        return getattr(x, name, x)
    return x if name == "real" else replace(x.function.full(x.shape, 0, x.dtype), traced=x.traced)


def _each_part(
    call: Call, lowering: Lowering, args: Sequence[Any], options: Mapping[str, Any]
) -> Any:
    data, parts = _DATA.get(call.node.target._schema.name, []), []
    for name in ("real", "imag"):
        own = [
            pytree.tree_map_only(object if index in data else Complex, partial(_part, name), x)
            for index, x in enumerate(args)
        ]
        parts.append(lowering(_PartCall(call.function, call.node, call.values), *own, **options))
    return list(map(Complex, *parts)) if isinstance(parts[0], list) else Complex(*parts)


def lower_complex(call: Call, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
    operator = call.node.target
    if lowering := find(_COMPLEX, operator):
        return lowering(call, *args, **options)
    lowering, name = find(LOWERINGS, operator), getattr(operator, "name", str)().partition(".")[0]
    if lowering and name == "aten::_assert_tensor_metadata":
        return None
    if (
        lowering is None
        or name not in _LINEAR
        or str(operator) == "aten.view.dtype"
        or not call.dtype.is_complex
    ):
        raise call.refuse("for complex numbers")
    return _each_part(call, lowering, args, options)


def has_complex_lowering(operator: Any) -> bool:
    return find(_COMPLEX, operator) is not None


def _promote(call: Call, x: Any) -> Complex:
    dtype = call.dtype.to_real()
    if isinstance(x, Complex | complex):
        return Complex(call.function.value(x.real, dtype), call.function.value(x.imag, dtype))
    return Complex(call.function.value(x, dtype), call.function.value(0, dtype))


def _spread(call: Call, z: Complex) -> Complex:
    return Complex(z.real.op("expand", call.shape), z.imag.op("expand", call.shape))


def _pairs(z: Complex) -> Value:
    return z.real.op("unsqueeze", [-1]).op("concat", z.imag.op("unsqueeze", [-1]), axis=-1)


@_complex("view_as_real", "view_as_real_copy")
def _view_as_real(call: Call, z: Complex) -> Value:
    return _pairs(z)


@_complex("view_as_complex", "view_as_complex_copy")
def _view_as_complex(call: Call, pairs: Value) -> Complex:
    return Complex(pairs.select(-1, 0), pairs.select(-1, 1))


@_complex("complex")
def _from_parts(call: Call, real: Value, imag: Value) -> Complex:
    return _spread(call, Complex(real, imag))


@_complex("polar")
def _polar(call: Call, radius: Value, phase: Value) -> Complex:
    return Complex(radius * phase.op("cos"), radius * phase.op("sin"))


@_complex("_to_copy", "prims::convert_element_type")
def _convert(call: Call, x: Value | Complex, *_: Any) -> Value | Complex:
    z = x if isinstance(x, Complex) else Complex(x, x.like(0))
    if call.dtype.is_complex:
        return _spread(call, _promote(call, z))
    return z.real.to(call.dtype) | z.imag if call.dtype == torch.bool else z.real.to(call.dtype)


@_complex("_conj", "_conj_physical")
def _conjugate(call: Call, z: Complex) -> Complex:
    return Complex(z.real, -z.imag)


@_complex("abs")
def _abs(call: Call, z: Complex) -> Value:
    return length(z.real, z.imag)


@_complex("angle")
def _angle(call: Call, z: Complex) -> Value:
    return angle(z.imag, z.real)


@_complex("exp")
def _exp(call: Call, z: Complex) -> Complex:
    return _polar(call, z.real.op("exp"), z.imag)


def _sum(op: str, call: Call, a: Any, b: Any, alpha: Any = 1) -> Complex:
    z, w = (
        _promote(call, a),
        _promote(call, b) if alpha == 1 else _promote(call, b) * _promote(call, alpha),
    )
    return _spread(call, Complex(z.real.op(op, w.real), z.imag.op(op, w.imag)))


_complex("add")(partial(_sum, "add"))
_complex("sub")(partial(_sum, "sub"))


@_complex("mul")
def _mul(call: Call, a: Any, b: Any) -> Complex:
    return _promote(call, a) * _promote(call, b)


@_complex("div.Tensor", "div.Scalar")
def _div(call: Call, a: Any, b: Any) -> Complex:
    z, w = _promote(call, a), _promote(call, b)
    size = length(w.real, w.imag)
    turned = z * Complex(w.real / size, -w.imag / size)
    return Complex(turned.real / size, turned.imag / size)


@_complex("mm.default", "bmm.default")
def _matmul(call: Call, a: Complex, b: Complex) -> Complex:
    return Complex(
        a.real.op("matmul", b.real) - a.imag.op("matmul", b.imag),
        a.real.op("matmul", b.imag) + a.imag.op("matmul", b.real),
    )


def _normalize(x: Value, sizes: Sequence[Size], normalization: int, is_inverse: bool) -> Value:
    """PyTorch divides by n to the power 0, 1/2 or 1. ShapeVM's inverse has divided by n."""
    power = is_inverse - normalization / 2
    return x * x.like(math.prod(sizes)) ** power if power else x


@_complex("_fft_c2c")
def _fft(call: Call, z: Complex, dims: Sequence[int], normalization: int, forward: bool) -> Complex:
    y = _pairs(z)
    for axis in dims:
        y = y.op("dft", None, axis, inverse=not forward)
    sizes = [z.real.shape[axis] for axis in dims]
    return _view_as_complex(call, _normalize(y, sizes, normalization, not forward))


@_complex("_fft_r2c")
def _rfft(
    call: Call, x: Value, dims: Sequence[int], normalization: int, one_sided: bool
) -> Complex:
    y = x.op("unsqueeze", [-1]).op("dft", None, dims[-1], one_sided=one_sided)
    for axis in dims[:-1]:
        y = y.op("dft", None, axis)
    sizes = [x.shape[axis] for axis in dims]
    return _view_as_complex(call, _normalize(y, sizes, normalization, False))


@_complex("_fft_c2r")
def _irfft(call: Call, z: Complex, dims: Sequence[int], normalization: int, count: Size) -> Value:
    y = _pairs(z)
    for axis in dims[:-1]:
        y = y.op("dft", None, axis, inverse=True)
    y = y.op("dft", count, dims[-1], inverse=True, one_sided=True).reshape(call.shape)
    return _normalize(y, [call.shape[axis] for axis in dims], normalization, True)
