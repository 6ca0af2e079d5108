"""Operators on one element at a time, with PyTorch's promotion of types."""

import math
from functools import partial
from typing import Any

import torch
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes

import shapevm
from shapevm.torch._assembly import HALVES, Term, Value
from shapevm.torch._lowerings.table import Call, lowers

_BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def common_type(*operands: Term) -> torch.dtype:
    examples = [x.traced if isinstance(x, Value) else x for x in operands]
    kind = ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT
    return elementwise_dtypes(*examples, type_promotion_kind=kind)[1]


def _promote(call: Call, *operands: Term) -> list[Value]:
    return [call.function.value(x, call.dtype) for x in operands]


def _is_number(call: Call, x: Term) -> bool:
    return not isinstance(x, Value) or (x.rank == 0 and x.dtype != call.dtype)


def _widen(call: Call, *operands: Term) -> list[Value]:
    """Promotes for an operator of several steps. Beside a half, a number is not rounded to it."""
    wide = torch.float32 if call.dtype in HALVES else call.dtype
    return [
        call.function.value(x if _is_number(call, x) else x.to(call.dtype), wide) for x in operands
    ]


def _arithmetic(call: Call, *operands: Term) -> list[Value]:
    """Promotes for an operator of one step, which rounds once even in a half type."""
    return (_widen if any(_is_number(call, x) for x in operands) else _promote)(call, *operands)


def _bits(x: Value) -> Value:
    return x.op("bitcast", dtype=_BITS[x.dtype.itemsize], to=_BITS[x.dtype.itemsize])


def _trunc(x: Value) -> Value:
    return (x < 0).where(x.op("ceil"), x.op("floor"))


def is_nan(x: Value) -> Value:
    return x.op("isnan", dtype=torch.bool)


def copy_sign(x: Value, sign: Value) -> Value:
    return (_bits(sign) < 0).where(-abs(x), abs(x))


def _same(op: str, call: Call, *operands: Term, **options: Any) -> Value:
    return call.function.op(op, *_promote(call, *operands), dtype=call.dtype, **options)


for _name in (
    *("abs", "acos", "acosh", "asin", "asinh", "atan", "atanh", "ceil", "cos", "cosh", "erf"),
    *("exp", "expm1", "floor", "log", "log1p", "neg", "reciprocal", "rsqrt", "sin", "sinh"),
    *("sqrt", "tan", "tanh"),
):
    lowers(_name, f"prims::{_name}")(partial(_same, _name))

for _name, _op in {
    "bitwise_and": "and",
    "bitwise_left_shift": "shift_left",
    "bitwise_not": "not",
    "bitwise_or": "or",
    "bitwise_right_shift": "shift_right",
    "bitwise_xor": "xor",
    "__lshift__": "shift_left",
    "__rshift__": "shift_right",
    "fmod": "rem",
    "gelu": "gelu",
    "hardswish": "hard_swish",
    "maximum": "max",
    "minimum": "min",
    "mish": "mish",
    "relu": "relu",
    "remainder": "mod",
    "round.default": "round",
    "sigmoid": "sigmoid",
    "silu": "swish",
}.items():
    lowers(_name, f"prims::{_name}")(partial(_same, _op))

lowers("prims::shift_left")(partial(_same, "shift_left"))
lowers("prims::shift_right_arithmetic")(partial(_same, "shift_right"))


def _compare(op: str, call: Call, a: Term, b: Term) -> Value:
    a, b = (call.function.value(x, common_type(a, b)) for x in (a, b))
    return call.function.op(op, a, b, dtype=torch.bool)


for _name, _op in {
    "eq": "equal",
    "ge": "greater_equal",
    "gt": "greater",
    "le": "less_equal",
    "lt": "less",
    "ne": "not_equal",
}.items():
    lowers(_name, f"prims::{_name}")(partial(_compare, _op))

# The result's type is bool, so promotion makes each operand a truth value.
for _op in ("and", "not", "or", "xor"):
    lowers(f"logical_{_op}")(partial(_same, _op))


@lowers("_to_copy", "prims::convert_element_type", "prims::device_put")
def convert(call: Call, x: Value, *_: Any) -> Value:
    is_narrow = call.dtype in (torch.uint8, torch.int8, torch.int16)
    # ShapeVM would saturate, where PyTorch wraps around.
    return (x.to(torch.int64) if is_narrow and x.dtype.is_floating_point else x).to(call.dtype)


@lowers("add", "prims::add")
def _add(call: Call, a: Term, b: Term, alpha: Term = 1) -> Value:
    if call.dtype == torch.bool:
        x, y, factor = _promote(call, a, b, alpha)
        return x | (y & factor)
    return _sum_of(call, "add", a, b, alpha)


@lowers("sub", "prims::sub")
def _sub(call: Call, a: Term, b: Term, alpha: Term = 1) -> Value:
    return _sum_of(call, "sub", a, b, alpha)


def _sum_of(call: Call, op: str, a: Term, b: Term, alpha: Term) -> Value:
    if isinstance(alpha, int | float) and alpha == 1:
        x, y = _arithmetic(call, a, b)
        return x.op(op, y)
    x, y = _widen(call, a, b)
    return x.op(op, y * alpha)


@lowers("mul", "prims::mul")
def _mul(call: Call, a: Term, b: Term) -> Value:
    x, y = _arithmetic(call, a, b)
    return x & y if call.dtype == torch.bool else x * y


@lowers("div", "prims::div")
def _div(call: Call, a: Term, b: Term, rounding_mode: str | None = None) -> Value:
    if rounding_mode == "floor":
        return _floor_divide(call, a, b)
    x, y = _arithmetic(call, a, b)
    return _trunc(x / y) if rounding_mode and call.dtype.is_floating_point else x / y


@lowers("floor_divide")
def _floor_divide(call: Call, a: Term, b: Term) -> Value:
    x, y = _widen(call, a, b)
    if not call.dtype.is_floating_point:
        return x // y
    # As in Python: x / y may round up to a whole number that the exact quotient falls short of.
    remainder = x.op("rem", y)
    quotient = (x - remainder) / y - (~remainder.equal(0) & ((remainder < 0) ^ (y < 0)))
    whole = quotient.op("floor")
    whole = quotient.equal(0).where(copy_sign(quotient, x / y), whole + (quotient - whole > 0.5))
    return y.equal(0).where(x / y, whole)


@lowers("pow", "prims::pow")
def _pow(call: Call, a: Term, b: Term) -> Value:
    if call.dtype == torch.bool:
        x, y = _promote(call, a, b)
        return x | ~y
    x, y = _arithmetic(call, a, b)
    if isinstance(b, int | float) and call.dtype.is_floating_point:
        if b in (0.5, -0.5):  # Unlike a power, PyTorch's gives NaN for -inf.
            return x.op("sqrt" if b > 0 else "rsqrt")
        if b in (-1, -2):
            return 1 / x**-b
    return x**y


@lowers("where", "prims::where")
def _where(call: Call, condition: Value, a: Term, b: Term) -> Value:
    return condition.to(torch.bool).where(*_promote(call, a, b))


@lowers("clamp", "clamp_min")
def _clamp(call: Call, x: Value, low: Term = None, high: Term = None) -> Value:
    x = x.to(call.dtype)
    return x.op("clamp", *(None if bound is None else x.like(bound) for bound in (low, high)))


@lowers("clamp_max")
def _clamp_max(call: Call, x: Value, high: Term) -> Value:
    return _clamp(call, x, None, high)


@lowers("fmax", "prims::fmax")
def _fmax(call: Call, a: Term, b: Term, op: str = "max") -> Value:
    x, y = _promote(call, a, b)
    return is_nan(x).where(y, is_nan(y).where(x, x.op(op, y)))


lowers("fmin", "prims::fmin")(partial(_fmax, op="min"))


@lowers("isnan")
def _isnan(call: Call, x: Value) -> Value:
    return is_nan(x)


@lowers("isinf")
def _isinf(call: Call, x: Value) -> Value:
    return (x if x.dtype.is_floating_point else x.to(torch.float32)).op("isinf", dtype=torch.bool)


@lowers("prims::isfinite")
def _isfinite(call: Call, x: Value) -> Value:
    return ~(is_nan(x) | _isinf(call, x))


@lowers("sign", "prims::sign")
def _sign(call: Call, x: Value) -> Value:
    return x if x.dtype == torch.bool else (x > 0).to(x.dtype) - (x < 0)


@lowers("signbit", "prims::signbit")
def _signbit(call: Call, x: Value) -> Value:
    return (_bits(x) if x.dtype.is_floating_point else x) < 0


@lowers("copysign")
def _copysign(call: Call, a: Term, b: Term) -> Value:
    return copy_sign(*_promote(call, a, b))


@lowers("trunc", "prims::trunc")
def _truncate(call: Call, x: Value) -> Value:
    return _trunc(x)


@lowers("round.decimals")
def _round_to_decimals(call: Call, x: Value, decimals: int) -> Value:
    x, unit = x.widen(), 10.0 ** abs(decimals)
    return (x * unit).op("round") / unit if decimals >= 0 else (x / unit).op("round") * unit


@lowers("exp2", "prims::exp2")
def _exp2(call: Call, x: Value) -> Value:
    two, exponent = _promote(call, 2, x)
    return two**exponent


def _logarithm(base: int, call: Call, x: Value) -> Value:
    """Exact at the powers of the base, which programs count on."""
    x = x.to(call.dtype).to(torch.float64)
    y = x.op("log") / math.log(base)
    if call.dtype != torch.float64:
        return y
    whole = y.op("round")
    is_power = abs(x.like(base) ** whole - x) <= x * 2**-50  # CUDA's pow may be off by 2 ulp.
    return (is_power & ~whole.equal(0)).where(whole, y)


lowers("log2", "prims::log2")(partial(_logarithm, 2))
lowers("log10", "prims::log10")(partial(_logarithm, 10))


def angle(y: Value, x: Value) -> Value:
    # Equal magnitudes cover two infinities, whose quotient is NaN.
    ratio = abs(y).equal(abs(x)).where(abs(y).op("sign"), abs(y) / abs(x))
    acute = ratio.op("atan")
    return copy_sign((_bits(x) < 0).where(math.pi - acute, acute), y)


def length(a: Value, b: Value) -> Value:
    """The hypotenuse, whose squares may not overflow."""
    longer = abs(a).maximum(abs(b))
    ratio = abs(a).minimum(abs(b)) / longer
    finite = longer.equal(0).where(0, longer * (1 + ratio * ratio).op("sqrt"))
    return (abs(a).equal(math.inf) | abs(b).equal(math.inf)).where(math.inf, finite)


@lowers("atan2", "prims::atan2")
def _atan2(call: Call, y: Value, x: Value) -> Value:
    return angle(*_widen(call, y, x))


@lowers("hypot", "prims::hypot")
def _hypot(call: Call, a: Value, b: Value) -> Value:
    return length(*_widen(call, a, b))


@lowers("angle")
def _angle(call: Call, x: Value) -> Value:
    x = x.to(call.dtype)
    return is_nan(x).where(x, (x < 0).where(x.like(math.pi), 0))


@lowers("nextafter", "prims::nextafter")
def _nextafter(call: Call, a: Value, b: Value) -> Value:
    x, target = _promote(call, a, b)
    start = x.equal(0).where(copy_sign(x, target), x)
    grows = x.equal(0) | (x < target).equal(x > 0)
    moved = grows.where(_bits(start) + 1, _bits(start) - 1).op("bitcast", dtype=x.dtype, to=x.dtype)
    return (is_nan(x) | is_nan(target)).where(math.nan, x.equal(target).where(target, moved))


@lowers("frexp.Tensor")
def _frexp(call: Call, x: Value) -> list[Value]:
    """In float64 every narrower number is normal, and a scale makes its own smallest ones so."""
    is_tiny = abs(x.to(torch.float64)) < 2.0**-1000
    bits = _bits(x.to(torch.float64) * is_tiny.where(x.to(torch.float64).like(2.0**100), 1))
    field = bits.op("shift_right", 52) & 0x7FF
    is_plain = (field > 0) & (field < 0x7FF)
    fraction = ((bits & ~(0x7FF << 52)) | (1022 << 52)).op(
        "bitcast", dtype=torch.float64, to=torch.float64
    )
    exponent = field - 1022 - is_tiny.to(torch.int64) * 100
    return [is_plain.where(fraction, x), is_plain.where(exponent, 0).to(torch.int32)]


@lowers("leaky_relu")
def _leaky_relu(call: Call, x: Value, slope: float = 0.01) -> Value:
    return x.op("leaky_relu", alpha=float(slope))


@lowers("hardsigmoid")
def _hardsigmoid(call: Call, x: Value) -> Value:
    return x.op("hard_sigmoid", alpha=1 / 6, beta=0.5)


@lowers("native_dropout")
def _dropout(call: Call, x: Value, ratio: float, training: bool | None) -> list[Value]:
    if training is not False:
        refuse_dropout(ratio)
    return [x, call.function.full(x.shape, True, torch.bool)]


def refuse_dropout(ratio: float) -> None:
    if ratio:
        raise shapevm.UnsupportedError("dropout is random; call .eval() on the module")
