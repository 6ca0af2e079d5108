"""Special functions and windows. They are computed in float64, so that float32 loses nothing."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch

from shapevm.torch._assembly import Size, Value
from shapevm.torch._lowerings.pointwise import copy_sign
from shapevm.torch._lowerings.table import Call, lowers

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)  # B2, B4 and so on.
_SHIFT = 10  # From here on, the series in those converge to float64.


def _special(*names: str) -> Callable[[Callable[[Value], Value]], Callable[[Value], Value]]:
    def enter(formula: Callable[[Value], Value]) -> Callable[[Value], Value]:
        def lowering(call: Call, x: Value) -> Value:
            return formula(x.to(call.dtype).to(torch.float64))

        lowers(*names)(lowering)
        return formula

    return enter


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The constant term comes first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _erfcx_of_large(x: Value) -> Value:
    """Laplace's continued fraction, for x from 3 on."""
    tail = x
    for k in range(20, 0, -1):
        tail = x + k / 2 / tail
    return 1 / math.sqrt(math.pi) / tail


@_special("erfc", "prims::erfc")
def _erfc(x: Value) -> Value:
    return (x < 3).where(1 - x.op("erf"), (-x * x).op("exp") * _erfcx_of_large(x))


@_special("special_erfcx", "prims::erfcx")
def _erfcx(x: Value) -> Value:
    return (x < 3).where((x * x).op("exp") * (1 - x.op("erf")), _erfcx_of_large(x))


def _invert_log_erfc(target: Value) -> Value:
    """The x >= 0 at which log(erfc(x)) is the target: Winitzki's estimate, then Newton's method."""
    logarithm = target + (-target.op("expm1")).op("log1p")
    middle = 2 / (math.pi * 0.147) + logarithm / 2
    x = ((middle * middle - logarithm / 0.147).op("sqrt") - middle).maximum(0).op("sqrt")
    for _ in range(3):
        scaled = _erfcx(x)
        reached = (x < 0.5).where((-x.op("erf")).op("log1p"), scaled.op("log") - x * x)
        x = x + (reached - target) * scaled * (math.sqrt(math.pi) / 2)
    return target.equal(-math.inf).where(math.inf, x)


@_special("erfinv", "prims::erf_inv")
def _erfinv(y: Value) -> Value:
    return copy_sign(_invert_log_erfc((-abs(y)).op("log1p")), y)


@_special("special_ndtri", "prims::ndtri")
def _ndtri(p: Value) -> Value:
    return copy_sign(_invert_log_erfc((2 * p.minimum(1 - p)).op("log")) * math.sqrt(2), p - 0.5)


def _half_turns(x: Value) -> Value:
    """pi * x less its whole half turns, which is exactly 0 at the poles of the gamma function."""
    return (x - x.op("round")) * math.pi


@_special("lgamma", "prims::lgamma")
def _lgamma(x: Value) -> Value:
    positive = (x > 0).where(x, 1 - x)
    is_small = positive < _SHIFT
    product = positive
    for step in range(1, _SHIFT):
        product = product * (positive + step)
    z = is_small.where(positive + _SHIFT, positive)
    terms = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)]
    stirling = (z - 0.5) * z.op("log") - z + math.log(2 * math.pi) / 2
    y = stirling + _polynomial(1 / (z * z), terms) / z - is_small.where(product.op("log"), 0)
    y = (positive.equal(1) | positive.equal(2)).where(0, y)
    reflected = (math.pi / abs(_half_turns(x).op("sin"))).op("log") - y
    return abs(x).equal(math.inf).where(math.inf, (x > 0).where(y, reflected))


@_special("digamma", "prims::digamma")
def _digamma(x: Value) -> Value:
    z = (x < 0).where(1 - x, x)
    y = -1 / z
    for step in range(1, _SHIFT):
        y = y - 1 / (z + step)
    z = z + _SHIFT
    terms = [0, *(b / (2 * k) for k, b in enumerate(_BERNOULLI, 1))]
    y = y + z.op("log") - 0.5 / z - _polynomial(1 / (z * z), terms)
    reflected = _half_turns(x).equal(0).where(math.nan, y - math.pi / _half_turns(x).op("tan"))
    return (x < 0).where(reflected, y)


def _bessel_i(order: int, is_scaled: bool, x: Value) -> Value:
    """The modified Bessel function of order 0 or 1, perhaps times exp(-|x|)."""
    size = abs(x)
    powers = [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(36)]
    near = _polynomial(size * size / 4, powers) * (size / 2 if order else 1)
    asymptotic = [1.0]
    for k in range(1, 20):
        asymptotic.append(asymptotic[-1] * ((2 * k - 1) ** 2 - 4 * order) / (8 * k))
    far = _polynomial(1 / size, asymptotic) / (2 * math.pi * size).op("sqrt")
    if is_scaled:
        y = (size < 20).where(near * (-size).op("exp"), far)
    else:
        y = (size < 20).where(near, far * size.op("exp"))
    return copy_sign(y, x) if order else y


_special("i0", "special_modified_bessel_i0", "prims::bessel_i0")(partial(_bessel_i, 0, False))
_special("special_i1", "special_modified_bessel_i1")(partial(_bessel_i, 1, False))
_special("special_i0e")(partial(_bessel_i, 0, True))
_special("special_i1e")(partial(_bessel_i, 1, True))


def _cosine_window(call: Call, length: Size, is_periodic: bool, *terms: float) -> Value:
    a0, a1, a2 = terms
    options = {"a0": a0, "a1": a1, "a2": a2, "periodic": is_periodic, "type": call.dtype}
    window = call.function.op("cosine_window", length, dtype=call.dtype, **options)
    return call.function.value(length, torch.int64).equal(1).where(1, window)


@lowers("hann_window")
def _hann(call: Call, length: Size, is_periodic: bool = True) -> Value:
    return _cosine_window(call, length, is_periodic, 0.5, 0.5, 0)


@lowers("hamming_window")
def _hamming(
    call: Call, length: Size, is_periodic: bool = True, alpha: float = 0.54, beta: float = 0.46
) -> Value:
    return _cosine_window(call, length, is_periodic, alpha, beta, 0)


@lowers("blackman_window")
def _blackman(call: Call, length: Size, is_periodic: bool = True) -> Value:
    return _cosine_window(call, length, is_periodic, 0.42, 0.5, 0.08)
