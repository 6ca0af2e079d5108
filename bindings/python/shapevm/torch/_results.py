"""Gives a compiled graph's results the strides, the aliasing and the numbers that PyTorch would."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils import _pytree as pytree

import shapevm
from shapevm.torch._memory import memory_order, owner, traced
from shapevm.torch._symbols import expression, sizes_of

_MAX_LAYOUTS = 1024


class Results:
    """ShapeVM computes each block of memory that the graph returns, in the order in which it lies.
    The results are then views of those blocks or of the arguments."""

    def __init__(self, graph: torch.fx.Graph) -> None:
        placeholders = graph.find_nodes(op="placeholder")
        self._outputs = graph.output_node().args[0]
        self._owners = {
            node: owner(node)
            for node in self._outputs
            if isinstance(node, Node) and isinstance(traced(node), torch.Tensor)
        }
        self._positions = {node: index for index, node in enumerate(placeholders)}
        # The nodes to compute, each with its order of axes.
        self.blocks = {
            source: self._order(traced(source))
            for source in self._owners.values()
            if source not in self._positions
        }

        # Where each symbol's value is found: an argument, and its axis if that is a tensor.
        self.symbols: dict[Any, tuple[int, int | None]] = {}
        for index, node in enumerate(placeholders):
            is_tensor = isinstance(traced(node), torch.Tensor)
            for axis, size in enumerate(sizes_of(traced(node)) if traced(node) is not None else ()):
                symbol = expression(size)
                if symbol.is_Symbol and (is_tensor or symbol not in self.symbols):
                    self.symbols[symbol] = (index, axis if is_tensor else None)
        self._layout = lru_cache(_MAX_LAYOUTS)(self._make_layout)

    @staticmethod
    def _order(block: torch.Tensor) -> list[int]:
        if free_unbacked_symbols(block) or block.is_contiguous():
            return list(range(block.dim()))
        return memory_order(block)

    def layout(self, args: Sequence[Any]) -> "Layout":
        places = self.symbols.values()
        return self._layout(
            *[args[i] if axis is None else args[i].size(axis) for i, axis in places]
        )

    def _make_layout(self, *values: int) -> "Layout":
        known = {symbol: expression(x) for symbol, x in zip(self.symbols, values, strict=True)}

        def evaluate(size: Any) -> Any:
            value = expression(size).xreplace(known)
            if value.free_symbols:
                raise shapevm.UnsupportedError("a number or a view that it returns depends on data")
            kinds = {torch.SymFloat: float, float: float, torch.SymBool: bool, bool: bool}
            return kinds.get(type(size), int)(value)

        layout = Layout()
        for source, order in self.blocks.items():
            block = traced(source)
            shape = (
                None if free_unbacked_symbols(block) else [evaluate(block.size(i)) for i in order]
            )
            layout.blocks.append((shape, block.dtype, block.device))

        blocks = {source: index for index, source in enumerate(self.blocks)}
        for output in self._outputs:
            if not isinstance(output, Node) or traced(output) is None:
                layout.results.append((None, None if isinstance(output, Node) else output))
            elif output not in self._owners:
                layout.results.append((None, evaluate(traced(output))))
            else:
                source = self._owners[output]
                tensor, base = traced(output), traced(source)
                if tensor.dtype != base.dtype:
                    raise shapevm.UnsupportedError("it returns a view of another type")
                view = None
                if tensor is not base or (order := self.blocks.get(source, [])) != sorted(order):
                    offset = tensor.storage_offset() - base.storage_offset()
                    view = pytree.tree_map(evaluate, ([*tensor.shape], tensor.stride(), offset))
                place = ~blocks[source] if source in blocks else self._positions[source]
                layout.results.append((place, view))
        return layout


class Layout:
    """The blocks and the results, for one set of sizes."""

    def __init__(self) -> None:
        # Shape, type and device. There is no shape if it depends on data.
        self.blocks: list[tuple[list[int] | None, torch.dtype, torch.device]] = []
        # An argument's index, or the complement of a block's, with the view of it if there is one.
        # Or else None, with the result itself.
        self.results: list[tuple[int | None, Any]] = []

    def allocate(self) -> list[torch.Tensor | None]:
        return [
            None if shape is None else torch.empty(shape, dtype=dtype, device=device)
            for shape, dtype, device in self.blocks
        ]

    def assemble(self, args: Sequence[Any], blocks: Sequence[torch.Tensor]) -> tuple[Any, ...]:
        results = []
        for source, detail in self.results:
            if source is None:
                results.append(detail)
                continue
            tensor = args[source] if source >= 0 else blocks[~source]
            if detail:
                shape, strides, offset = detail
                tensor = tensor.as_strided(shape, strides, tensor.storage_offset() + offset)
            results.append(tensor)
        return tuple(results)
