"""Where the tensors of a traced graph lie in memory, which ShapeVM's own values do not say."""

import operator
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

import shapevm


def traced(node: Node) -> Any:
    """A node's value as PyTorch traced it: fake tensors and symbolic numbers."""
    return node.meta.get("val")


def owner(node: Node) -> Node:
    """The node that first held a tensor's memory: an input, or the operator that allocated it."""
    while True:
        maker = node.args[0] if node.target is operator.getitem else node
        # A complex tensor is only a pair of parts to ShapeVM, so a real view of it is a copy.
        if not getattr(maker.target, "is_view", False) or traced(maker.args[0]).is_complex():
            return node
        node = maker.args[0]


def memory_order(tensor: torch.Tensor) -> list[int]:
    """The order of the axes in which a tensor is contiguous."""
    if statically_known_true(tensor.numel() == 0):
        return list(range(tensor.dim()))
    order: list[int] = []
    remaining, stride = list(range(tensor.dim())), 1
    while remaining:
        fits = [
            axis
            for axis in remaining
            if statically_known_true(tensor.shape[axis] == 1)
            or statically_known_true(tensor.stride(axis) == stride)
            or statically_known_true(tensor.stride(axis) == _at_least_one(tensor, order))
        ]
        if not fits:
            raise shapevm.UnsupportedError(
                f"it depends on the memory of a tensor with gaps, of strides {tensor.stride()}"
            )
        order.insert(0, fits[-1])
        remaining.remove(fits[-1])
        stride *= tensor.shape[fits[-1]]
    return order


def _at_least_one(tensor: torch.Tensor, axes: list[int]) -> Any:
    """The stride beyond these axes, as PyTorch writes it for sizes that may be 0."""
    stride = 1
    for axis in reversed(axes):
        stride *= torch.sym_max(tensor.shape[axis], 1)
    return stride
