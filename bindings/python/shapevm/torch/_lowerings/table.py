"""The table of lowerings, and what each is told about its node."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import torch
from torch.fx import Node

import shapevm
from shapevm.torch._assembly import Function, Size, Value
from shapevm.torch._memory import owner, traced

# It takes a Call and then the operator's own arguments, with a Value for each tensor.
Lowering: TypeAlias = Callable[..., Any]
_L = TypeVar("_L", bound=Lowering)

LOWERINGS: dict[str, Lowering] = {}


def lowers(*names: str, table: dict[str, Lowering] = LOWERINGS) -> Callable[[_L], _L]:
    """A name is "add" for all of ATen's overloads, "max.dim" for one, or "prims::sum"."""

    def enter(lowering: _L) -> _L:
        table.update({name if "::" in name else f"aten::{name}": lowering for name in names})
        return lowering

    return enter


def find(table: Mapping[str, _L], operator: Any) -> _L | None:
    if isinstance(operator, torch._ops.HigherOrderOperator):
        return table.get(f"higher_order::{operator.name()}")
    if not isinstance(operator, torch._ops.OpOverload):
        return None
    name = operator._schema.name
    return table.get(f"{name}.{operator._overloadname}") or table.get(name)


@dataclass(frozen=True)
class Call:
    function: Function
    node: Node
    values: Mapping[Node, Any]  # Of the nodes before this one.

    @property
    def results(self) -> Sequence[Any]:
        """As PyTorch traced them."""
        example = traced(self.node)
        return example if isinstance(example, list | tuple) else [example]

    @property
    def dtype(self) -> torch.dtype:
        """That of the first result, as is the shape."""
        return self.results[0].dtype

    @property
    def shape(self) -> list[Size]:
        return list(self.results[0].shape)

    def owner(self, position: int) -> Value:
        """The tensor whose memory an argument lies in."""
        value: Value = self.values[owner(self.node.args[position])]
        return value

    def refuse(self, case: str) -> shapevm.UnsupportedError:
        return shapevm.UnsupportedError(f"ShapeVM lacks the operator {self.node.target} {case}")


def axis_of(x: Value, dim: int) -> int:
    """Counted from the front. PyTorch gives a scalar one axis."""
    return dim % max(x.rank, 1)


def with_axis(x: Value) -> Value:
    """A scalar as a vector."""
    if x.rank > 0:
        return x
    return Value(x.function, x.reshape([1]).text, x.dtype, x.traced.unsqueeze(0))


def positions(x: Value, axis: int) -> Value:
    """0, 1, 2 and so on along one axis of x, to broadcast against it."""
    return x.function.iota(x.shape[axis]).reshape([x.shape[axis]] + [1] * (x.rank - axis - 1))
