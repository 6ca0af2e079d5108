"""An ONNX backend: this module has the functions of `onnx.backend.base.Backend`."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from shapevm._errors import InvalidError, UnavailableError, UnsupportedError
from shapevm._model import Model
from shapevm._runtime import Options, Runtime


class BackendRep(base.BackendRep):
    def __init__(self, model: Model, graph: onnx.GraphProto) -> None:
        self.model = model
        self._all = [each.name for each in graph.input]
        self._required = [each.name for each in model.inputs if not each.has_default]
        self._outputs = base.namedtupledict("Outputs", [each.name for each in model.outputs])

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        """Takes one array, a dict, or a list, which may skip all that have an initializer."""
        if not isinstance(inputs, Mapping):
            arrays = inputs if isinstance(inputs, tuple | list) else [inputs]
            names = self._all if len(arrays) > len(self._required) else self._required
            if len(arrays) > len(names):
                raise InvalidError(f"the graph has {len(names)} inputs, but got {len(arrays)}")
            inputs = dict(zip(names, arrays, strict=False))
        return self._outputs(*self.model.run(inputs))


def prepare(model: onnx.ModelProto, device: str = "auto", **options: Any) -> BackendRep:
    """`device` may be "CPU", "CUDA" or "CUDA:N". Of the options, those of `shapevm.load` count.

    ONNX's test runner passes its own too, such as tolerances.
    """
    ours: Any = {name: options[name] for name in options.keys() & Options.__annotations__.keys()}
    runtime = Runtime(device.lower(), **ours) if ours else _shared_runtime(device.lower())
    loading = {name: options[name] for name in options.keys() & {"memory_limit", "path"}}
    return BackendRep(runtime.load(model.SerializeToString(), **loading), model.graph)


def run_model(
    model: onnx.ModelProto, inputs: Any, device: str = "auto", **options: Any
) -> tuple[Any, ...]:
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Sequence[Any] | Mapping[str, Any],
    device: str = "auto",
    outputs_info: Any = None,
    **options: Any,
) -> tuple[Any, ...]:
    """Runs one operator, by default at ONNX's newest `opset_version`."""
    if not isinstance(inputs, Mapping):
        inputs = dict(zip(filter(None, node.input), inputs, strict=True))
    arrays = {name: np.asarray(value) for name, value in inputs.items()}
    make = onnx.helper
    sources = [
        make.make_tensor_value_info(name, make.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in arrays.items()
    ]
    results = [make.make_empty_tensor_value_info(name) for name in node.output if name]
    opsets = {node.domain: 1, "": options.get("opset_version", onnx.defs.onnx_opset_version())}
    model = make.make_model(
        make.make_graph([node], node.op_type, sources, results),
        opset_imports=[make.make_opsetid(*each) for each in opsets.items()],
    )
    return run_model(model, arrays, device, **options)


def supports_device(device: str) -> bool:
    try:
        _shared_runtime(device.lower())
    except (InvalidError, UnavailableError):
        return False
    return True


def is_compatible(model: onnx.ModelProto, device: str = "auto", **_: Any) -> bool:
    """False for an operator or a type that ShapeVM lacks, or a sequence or optional at the edge."""
    try:
        prepare(model, "cpu")
    except UnsupportedError:
        return False
    return supports_device(device)


@cache
def _shared_runtime(device: str) -> Runtime:
    return Runtime(device)
