"""Runs several requests as one call, joined along their first axis, where their shapes allow."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from shapevm._model import Model, Parameter

Arrays: TypeAlias = dict[str, NDArray[Any]]


class Batcher:
    def __init__(self, model: Model, timeout: float | None = None) -> None:
        self.model = model
        self.timeout = timeout
        sizes = {each.name: _first_size(each) for each in model.inputs}
        rows = next((size for size in sizes.values() if isinstance(size, str)), None)
        # The other inputs serve a whole call, so requests must agree on them.
        self.joinable = {name for name, size in sizes.items() if size in (None, rows)}

    def run(self, requests: Sequence[Arrays]) -> list[Arrays | Exception]:
        """Gives each request its results, or the error that it would have met alone."""
        groups: defaultdict[Hashable, list[int]] = defaultdict(list)
        for index, request in enumerate(requests):
            groups[self._kind(request) or index].append(index)
        answers: dict[int, Arrays | Exception] = {}
        for indices in groups.values():
            answers.update(zip(indices, self._run([requests[i] for i in indices]), strict=True))
        return [answers[index] for index in range(len(requests))]

    def _joined_part(self, request: Arrays) -> Arrays:
        return {name: x for name, x in request.items() if name in self.joinable and x.ndim}

    def _kind(self, request: Arrays) -> Hashable:
        """Equal for requests that can be joined, and None for one that has no one count of rows."""
        joined = self._joined_part(request)
        if len({len(x) for x in joined.values()}) != 1:
            return None
        return frozenset(
            (name, x.dtype, x.shape[1:])
            if name in joined
            else (name, x.dtype, x.shape, x.tobytes())
            for name, x in request.items()
        )

    def _run(self, group: list[Arrays]) -> Sequence[Arrays | Exception]:
        try:
            return self._run_together(group) if len(group) > 1 else [self._call(group[0])]
        except Exception as error:
            if len(group) == 1:
                return [error]
        # Halving finds a bad request in few calls, and also gets under a limit on memory.
        return [*self._run(group[: len(group) // 2]), *self._run(group[len(group) // 2 :])]

    def _run_together(self, group: list[Arrays]) -> list[Arrays]:
        names = list(self._joined_part(group[0]))
        joined = {name: np.concatenate([request[name] for request in group]) for name in names}
        results = self._call(group[0] | joined)
        ends = np.cumsum([len(request[names[0]]) for request in group])
        if any(result.shape[:1] != (ends[-1],) for result in results.values()):
            raise ValueError("a result has not one row for each of the inputs'")
        parts = {name: np.split(result, ends[:-1]) for name, result in results.items()}
        return [{name: parts[name][index] for name in parts} for index in range(len(group))]

    def _call(self, request: Arrays) -> Arrays:
        results = self.model.run(request, timeout=self.timeout)
        return {each.name: x for each, x in zip(self.model.outputs, results, strict=True)}


def _first_size(parameter: Parameter) -> int | str | None:
    return parameter.shape[0] if parameter.shape else None
