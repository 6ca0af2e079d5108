"""Has a program check, in each call, what tracing assumed about the sizes of its arguments."""

from collections.abc import Mapping
from typing import Any

import sympy
import torch

from shapevm.torch._assembly import Function, Value
from shapevm.torch._symbols import evaluate, expression, sizes_of


def require_assumptions(
    function: Function, arguments: Mapping[str, Value], ranges: Mapping[Any, Any]
) -> None:
    """`ranges` has the bounds of the symbolic sizes. The signature checks those that are fixed."""
    function.source = "the inputs"
    labels: dict[Any, Any] = {}
    environment: Any = None
    places = [
        (f"{name}.shape[{axis}]", size, x.size(axis))
        if isinstance(x.traced, torch.Tensor)
        else (name, size, x)
        for name, x in arguments.items()
        for axis, size in enumerate(sizes_of(x.traced))
        if isinstance(size, torch.SymInt) or not isinstance(x.traced, torch.Tensor)
    ]
    for label, size, _ in places:
        if expression(size).is_Symbol:
            labels.setdefault(expression(size), sympy.Symbol(label))

    for label, size, actual in places:
        formula = expression(size)
        if labels.get(formula) != sympy.Symbol(label):
            words = f"{label} must be {formula.xreplace(labels)}, got"
            function.require(actual.equal(evaluate(function, formula)), words, [actual])
        if bounds := ranges.get(formula):
            # Tracing takes every size for at least 2, and torch.export lets 0 and 1 pass.
            if bounds.lower.is_Integer and (bounds.lower > 2 or label in arguments):
                words = f"{label} must be at least {bounds.lower}, got"
                function.require(actual >= int(bounds.lower), words, [actual])
            if bounds.upper.is_Integer:
                words = f"{label} must be at most {bounds.upper}, got"
                function.require(actual <= int(bounds.upper), words, [actual])
        if isinstance(size, torch.SymInt):
            environment = size.node.shape_env

    for guard in environment.guards if environment else []:
        formula = environment.replace(guard.expr)
        symbols = sorted(formula.free_symbols, key=str)
        if symbols and function.symbols.keys() >= {*symbols}:  # The rest are about strides.
            names = ", ".join(str(labels.get(symbol, symbol)) for symbol in symbols)
            words = f"tracing assumed {formula.xreplace(labels)}, but for {names} got"
            function.require(
                evaluate(function, formula), words, [function.symbols[x] for x in symbols]
            )
