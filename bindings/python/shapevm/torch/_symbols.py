"""PyTorch's symbolic sizes, which are SymPy expressions, as arithmetic that the host does."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any

import sympy
import torch

import shapevm

if TYPE_CHECKING:
    from shapevm.torch._assembly import Function, Value


def expression(size: Any) -> Any:
    """A plain number or one of PyTorch's symbolic ones, in SymPy."""
    return size.node.expr if isinstance(size, torch.types.py_sym_types) else sympy.sympify(size)


def sizes_of(traced: Any) -> Sequence[Any]:
    """The sizes of a tensor, or a number itself."""
    return tuple(traced.shape) if isinstance(traced, torch.Tensor) else (traced,)


def is_known(function: Function, size: Any) -> bool:
    """Whether the function has the value of each symbol in the size."""
    return isinstance(size, int) or expression(size).free_symbols <= function.symbols.keys()


def _fold(operation: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    return lambda *operands: reduce(operation, operands)


def _to_integer(rounding: str) -> Callable[[Value], Value]:
    return lambda x: x.op(rounding).to(torch.int64)


def _divide(a: Value, b: Value) -> Value:
    return a.to(torch.float64) / b


def _floor_divide(a: Value, b: Value) -> Value:
    return (a / b).op("floor") if a.dtype.is_floating_point else a // b


# By the name of the expression's class. The operands have one type.
_OPERATIONS: dict[str, Callable[..., Value]] = {
    "Abs": abs,
    "Add": _fold(operator.add),
    "And": _fold(operator.and_),
    "CeilToInt": _to_integer("ceil"),
    "CleanDiv": _floor_divide,
    "Equality": lambda a, b: a.equal(b),
    "FloatPow": operator.pow,
    "FloatTrueDiv": _divide,
    "FloorDiv": _floor_divide,
    "FloorToInt": _to_integer("floor"),
    "GreaterThan": operator.ge,
    "Identity": lambda x: x,
    "IntTrueDiv": _divide,
    "LessThan": operator.le,
    "Max": _fold(lambda a, b: a.maximum(b)),
    "Min": _fold(lambda a, b: a.minimum(b)),
    "Mod": operator.mod,
    "Mul": _fold(operator.mul),
    "Not": operator.invert,
    "Or": _fold(operator.or_),
    "Pow": operator.pow,
    "PowByNatural": operator.pow,
    "PythonMod": operator.mod,
    "RoundToInt": _to_integer("round"),
    "StrictGreaterThan": operator.gt,
    "StrictLessThan": operator.lt,
    "ToFloat": lambda x: x.to(torch.float64),
    "TruncToFloat": lambda x: (x < 0).where(x.op("ceil"), x.op("floor")),
    "TruncToInt": lambda x: x.to(torch.int64),
    "Unequality": lambda a, b: ~a.equal(b),
    "ceiling": _to_integer("ceil"),
    "floor": _to_integer("floor"),
}


def evaluate(function: Function, formula: Any) -> Value:
    """A scalar of bool, int64 or float64."""
    if formula in function.symbols:
        return function.symbols[formula]
    if formula in (sympy.true, sympy.false):
        return function.value(bool(formula), torch.bool)
    if formula.is_Integer:
        return function.value(int(formula), torch.int64)
    if formula.is_Number:
        return function.value(float(formula), torch.float64)
    if isinstance(formula, sympy.Piecewise):
        *cases, (last, _) = formula.args
        value = evaluate(function, last)
        for result, condition in reversed(cases):
            value = evaluate(function, condition).where(evaluate(function, result), value)
        return value

    if formula.is_Mul and formula.is_integer and abs(formula.as_coeff_Mul()[0]) > 2**40:
        raise shapevm.UnsupportedError(f"it needs the number {formula}, which may exceed 64 bits")
    operands = [evaluate(function, each) for each in formula.args]
    is_real = any(x.dtype == torch.float64 for x in operands)
    if is_real or (formula.is_Pow and not formula.is_integer):
        operands = [x.to(torch.float64) for x in operands]
    kind = type(formula).__name__
    if kind.startswith("OpaqueUnaryFn_"):
        return operands[0].to(torch.float64).op(kind.removeprefix("OpaqueUnaryFn_"))
    if kind not in _OPERATIONS:
        raise shapevm.UnsupportedError(f"it needs the number {formula}, which it cannot compute")
    return _OPERATIONS[kind](*operands)


def bind(function: Function, size: Any, actual: Value) -> None:
    """Learns the symbol of a size such as `n` or `2 * n + 1` from its actual value."""
    formula = expression(size)
    unknown = formula.free_symbols - function.symbols.keys()
    if len(unknown) != 1:
        return
    (symbol,) = unknown
    if formula == symbol:
        function.symbols[symbol] = actual
    elif isinstance(formula, sympy.Eq) and formula.args == (symbol, 1):  # A bool from data.
        function.symbols[symbol] = actual.to(torch.int64)
    elif isinstance(formula, sympy.Expr) and (slope := formula.coeff(symbol)).is_Integer and slope:
        offset = formula - slope * symbol
        if symbol not in offset.free_symbols:
            function.symbols[symbol] = (actual - evaluate(function, offset)) // int(slope)
