"""Writes one function of ShapeVM's assembly, from arithmetic on the values in its registers."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeAlias

import numpy as np
import torch

import shapevm
from shapevm._libraries import numpy_dtype
from shapevm.torch import _symbols

Size: TypeAlias = Any  # An int, or one of PyTorch's symbolic ones.
Term: TypeAlias = Any  # A Value, or a plain or symbolic number.

HALVES = (torch.float16, torch.bfloat16)
_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_TYPE_NAMES = {
    getattr(torch, name): name
    for name in ("bool", *_INTEGERS, "float16", "bfloat16", "float32", "float64")
}


def type_name(dtype: torch.dtype) -> str:
    if dtype not in _TYPE_NAMES:
        raise shapevm.UnsupportedError(f"ShapeVM has no type for {dtype}")
    return _TYPE_NAMES[dtype]


def quote(text: str) -> str:
    return '"' + re.sub(r'["\\\0-\x1f\x7f]', lambda at: f"\\x{ord(at[0]):02x}", text) + '"'


def _literal(number: float, dtype: torch.dtype) -> str:
    """As bits, so that the number rounds or wraps around as it does in PyTorch."""
    name = type_name(dtype)
    if dtype == torch.bool:
        return "true" if number else "false"
    if not dtype.is_floating_point:
        return f"{name} {int(number) % 256**dtype.itemsize:#x}"
    with np.errstate(over="ignore"):
        element = np.float64(number).astype(numpy_dtype(name))
    return f"{name} {int.from_bytes(element.tobytes(), 'little'):#x}"


def _attribute(value: Any) -> str:
    if isinstance(value, torch.dtype):
        return type_name(value)
    if isinstance(value, str):
        return quote(value)
    return str(list(value)) if isinstance(value, tuple) else str(value).lower()


def _fixed(value: Any) -> Any:
    """An attribute is part of the program, so this has PyTorch guard on any symbolic number."""
    if isinstance(value, list | tuple):
        return tuple(map(int, value))
    kinds = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
    return kinds[type(value)](value) if type(value) in kinds else value


def _binary(
    op: str, dtype: torch.dtype | None = None, *, swap: bool = False
) -> Callable[..., Value]:
    def apply(x: Value, other: Term) -> Value:
        a, b = (x.like(other), x) if swap else (x, x.like(other))
        return a.op(op, b, dtype=dtype)

    return apply


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor. In its arithmetic, a number or another Value takes this one's type."""

    function: Function
    text: str  # A register, a literal or a constant.
    dtype: torch.dtype
    traced: Any = None  # PyTorch's fake tensor, if this is a value of the graph or a cast of one.

    @property
    def shape(self) -> list[Size]:
        return list(self.traced.shape)

    @property
    def rank(self) -> int:
        return len(self.traced.shape)

    def op(
        self, name: str, *others: Any, dtype: torch.dtype | None = None, **options: Any
    ) -> Value:
        """Calls an op with this as its first operand. By default the result has this type."""
        return self.function.op(name, self, *others, dtype=dtype or self.dtype, **options)

    def like(self, other: Term) -> Value:
        return self.function.value(other, self.dtype)

    def to(self, dtype: torch.dtype) -> Value:
        if dtype == self.dtype:
            return self
        return replace(self.op("cast", dtype=dtype, to=dtype), traced=self.traced)

    def widen(self) -> Value:
        """Halves as float32, in which PyTorch computes them."""
        return self.to(torch.float32) if self.dtype in HALVES else self

    def reshape(self, shape: Sequence[Size]) -> Value:
        return self.op("reshape", shape, literal_zero=True)

    def slice(self, axis: int, start: Size = 0, end: Size = 2**63 - 1, step: Size = 1) -> Value:
        return self.op("slice", [start], [end], [axis], [step])

    def select(self, axis: int, position: Size) -> Value:
        return self.op("gather", position, axis=axis)

    def size(self, axis: int) -> Value:
        return self.op("shape", dtype=torch.int64).select(0, axis)

    def where(self, if_true: Term, if_false: Term) -> Value:
        """Chooses by this condition. At least one of the two is a Value."""
        model = if_true if isinstance(if_true, Value) else if_false
        return self.op("where", model.like(if_true), model.like(if_false), dtype=model.dtype)

    def __neg__(self) -> Value:
        return self.op("neg")

    def __abs__(self) -> Value:
        return self.op("abs")

    def __invert__(self) -> Value:
        return self.op("not")

    def __floordiv__(self, other: Term) -> Value:
        """For integers."""
        remainder = self.op("rem", divisor := self.like(other))
        return self / divisor - (~remainder.equal(0) & ((remainder < 0) ^ (divisor < 0)))

    __add__ = __radd__ = _binary("add")
    __mul__ = __rmul__ = _binary("mul")
    __sub__, __rsub__ = _binary("sub"), _binary("sub", swap=True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", swap=True)
    __mod__, __pow__ = _binary("mod"), _binary("pow")
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lt__, __le__ = _binary("less", torch.bool), _binary("less_equal", torch.bool)
    __gt__, __ge__ = _binary("greater", torch.bool), _binary("greater_equal", torch.bool)
    equal: ClassVar[Callable[..., Value]] = _binary("equal", torch.bool)
    minimum: ClassVar[Callable[..., Value]] = _binary("min")
    maximum: ClassVar[Callable[..., Value]] = _binary("max")


@dataclass(frozen=True)
class _Statement:
    text: str
    reads: Collection[str]
    serves: (
        Collection[str] | None
    )  # It is dropped unless one of these is read later. None keeps it.


class Function:
    """Writes each distinct op call once, and drops those whose results nothing reads."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.source = "the inputs"  # What errors call the statements from here on.
        self.symbols: dict[Any, Value] = {}  # The values of SymPy's symbols and expressions.
        self.read_as_memory: set[str] = set()  # The values that must lie as they were traced.
        self._statements: list[_Statement] = []
        self._calls: dict[str, list[str]] = {}
        self._name_count = 0

    def new_name(self) -> str:
        """For a register or a label. No argument or weight has a name with two dots in a row."""
        self._name_count += 1
        return f"_..{self._name_count}"

    def value(self, term: Term, dtype: torch.dtype) -> Value:
        if isinstance(term, torch.types.py_sym_types):
            term = _symbols.evaluate(self, term.node.expr)
        return (
            term.to(dtype) if isinstance(term, Value) else Value(self, _literal(term, dtype), dtype)
        )

    def op(self, name: str, *operands: Any, dtype: torch.dtype, **attributes: Any) -> Value:
        """An operand is a Value, a Size, a list of Sizes, or None to leave it out."""
        return self.op_results(name, *operands, dtypes=[dtype], **attributes)[0]

    def op_results(
        self, name: str, *operands: Any, dtypes: Sequence[torch.dtype], **attributes: Any
    ) -> list[Value]:
        """Like `op`, for the first several results."""
        reads = [self._operand(each) for each in operands]
        options = [
            f"{key}={_attribute(_fixed(x))}" for key, x in attributes.items() if x is not None
        ]
        call = f"{name}({', '.join(reads + options)})"
        if len(self._calls.get(call, ())) < len(dtypes):
            results = self._calls[call] = [self.new_name() for _ in dtypes]
            self.append(f"{', '.join(results)} = {call}", reads, serves=results)
        return [Value(self, *pair) for pair in zip(self._calls[call], dtypes, strict=False)]

    def iota(self, count: Size) -> Value:
        return self.op("range", 0, count, dtype=torch.int64)

    def full(self, shape: Sequence[Size], number: Term, dtype: torch.dtype) -> Value:
        return self.op("full", shape, self.value(number, dtype), dtype=dtype)

    def require(self, condition: Value, message: str, numbers: Sequence[Size] = ()) -> None:
        """Fails the call unless the condition holds, with the message and then the numbers."""
        if condition.text != "true":
            checked = condition.op("require", numbers or None, message=message)
            self.append("", [checked.text], serves=None)

    def expect(self, value: Value, shape: Sequence[Size], dtype: torch.dtype) -> None:
        """Fails any call that needs the value, unless it has this shape and type."""
        reads = [value.text, self._operand(shape)]
        self.append(f"_ = expect({', '.join(reads)}, type={type_name(dtype)})", reads, [value.text])

    def append(self, text: str, reads: Collection[str], serves: Collection[str] | None) -> None:
        """Adds one or more lines as they are."""
        lines = (
            x if x.endswith(":") else f"  {x} @ {quote(self.source)}" for x in text.splitlines()
        )
        self._statements.append(_Statement("".join(f"{x}\n" for x in lines), reads, serves))

    def finish(self, results: Sequence[Value]) -> tuple[str, set[str]]:
        """The function's body, and everything that it reads."""
        read = {each.text for each in results}
        kept = [f"  return {', '.join(each.text for each in results)}\n"]
        for statement in reversed(self._statements):
            if statement.serves is None or not read.isdisjoint(statement.serves):
                kept.append(statement.text)
                read.update(statement.reads)
        return "".join(reversed(kept)), read

    def _operand(self, operand: Any) -> str:
        if operand is None:
            return "_"
        if isinstance(operand, Value):
            return operand.text
        if not isinstance(operand, list | tuple):
            return self.value(operand, torch.int64).text
        if all(isinstance(size, int) for size in operand):
            return str([int(size) for size in operand])
        parts = [self.value(size, torch.int64).reshape([1]) for size in operand]
        return self.op("concat", *parts, dtype=torch.int64).text


def define(name: str, inputs: Mapping[str, str], outputs: Mapping[str, str], body: str) -> str:
    """A function's text. The mappings give each quoted parameter its type, which may be empty."""
    takes, gives = (
        ", ".join(f"{key}: {kind}" if kind else key for key, kind in each.items())
        for each in (inputs, outputs)
    )
    return f"func {name}({takes}) -> ({gives}) {{\n{body}}}\n"
