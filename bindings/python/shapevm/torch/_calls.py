"""A call of a model that overwrites some of its inputs."""

from collections.abc import Sequence
from typing import Any

import torch

import shapevm


def run(
    model: shapevm.Model, inputs: Sequence[Any], out: Sequence[Any], mutated: Sequence[torch.Tensor]
) -> Sequence[Any]:
    """Returns the results for `out`. The model's further outputs replace the inputs `mutated`."""
    if not mutated:
        return model.run(inputs, out=out)

    ties = [
        x if x.is_contiguous() and x.data_ptr() % x.element_size() == 0 else None for x in mutated
    ]
    for x, tie in zip(mutated, ties, strict=True):
        # ShapeVM checks only ties.
        if tie is None and sum(_share_memory(x, other) for other in inputs) > 1:
            raise shapevm.InvalidError("an input that is written shares memory with another")
    results = model.run(inputs, out=[*out, *ties])
    for x, tie, value in zip(mutated, ties, results[len(out) :], strict=True):
        if tie is None:
            x.detach().copy_(value)
    torch.autograd.graph.increment_version(mutated)
    return results[: len(out)]


def _share_memory(x: torch.Tensor, other: object) -> bool:
    return isinstance(other, torch.Tensor) and torch._C._is_alias_of(x, other)
