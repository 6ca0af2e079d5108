"""Translates a functional graph of ATen operators into assembly, one node at a time."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import GraphModule, Node, map_arg
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

import shapevm
from shapevm.torch import _lowerings
from shapevm.torch._assembly import Function, Value, define, quote, type_name
from shapevm.torch._memory import traced
from shapevm.torch._symbols import bind, expression, is_known, sizes_of

_NUMBER_TYPES = {
    **dict.fromkeys((bool, torch.SymBool), torch.bool),
    **dict.fromkeys((int, torch.SymInt), torch.int64),
    **dict.fromkeys((float, torch.SymFloat), torch.float64),
}


class _HostCopies(Mapping[str, torch.Tensor]):
    """Brings one weight at a time to the host."""

    def __init__(self, tensors: Mapping[str, torch.Tensor]) -> None:
        self._tensors = tensors

    def __getitem__(self, name: str) -> torch.Tensor:
        return self._tensors[name].detach().cpu().contiguous()

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)


@dataclass(frozen=True)
class Program:
    """A translated graph, whose weights are inputs until they are bound at load."""

    inputs: dict[str, str]  # Each one's name and type, as are the outputs.
    outputs: dict[str, str]
    body: str
    subroutines: str
    constants: dict[str, torch.Tensor]

    def load(
        self, runtime: shapevm.Runtime, weights: Mapping[str, torch.Tensor], memory_limit: int
    ) -> shapevm.Model:
        """A model that holds copies of these inputs, and takes the others."""
        inputs = {quote(name): kind for name, kind in self.inputs.items() if name not in weights}
        outputs = {quote(name): kind for name, kind in self.outputs.items()}
        loads = "".join(f"  {name} = ${name}\n" for name in map(quote, weights))
        text = define("main", inputs, outputs, loads + self.body) + self.subroutines
        constants = _HostCopies({**self.constants, **weights})
        return runtime.assemble(text, constants=constants, memory_limit=memory_limit)


def _dtype_of(example: Any) -> torch.dtype:
    return example.dtype if isinstance(example, torch.Tensor) else _NUMBER_TYPES[type(example)]


def _describe(example: Any) -> str:
    """A parameter's type."""
    if _dtype_of(example).is_complex:
        raise shapevm.UnsupportedError("complex inputs and results are not supported")
    sizes = [expression(size) for size in getattr(example, "shape", ())]
    # A symbol may be named like a type, as u8 is.
    axes = [quote(x.name) if x.is_Symbol else str(x) if x.is_Integer else "?" for x in sizes]
    return f"{type_name(_dtype_of(example))}[{', '.join(axes)}]"


class Translator:
    """Give it the inputs, `run` it, and `finish` it with the outputs."""

    def __init__(
        self, module: GraphModule, name: str = "main", parent: "Translator | None" = None
    ) -> None:
        self.function = Function(name)
        self.written: dict[Node, Value] = {}  # The new values of inputs that the graph overwrites.
        self._module = module
        self._values: dict[Node, Any] = {node: traced(node) for node in module.graph.nodes}
        self._inputs: dict[str, tuple[Value, Any]] = {}
        self._constants: dict[str, torch.Tensor] = parent._constants if parent else {}
        self._subroutines: list[str] = parent._subroutines if parent else []

    def take(self, inputs: Mapping[str, Node]) -> None:
        """Makes these placeholders the inputs, under these names."""
        for name, node in inputs.items():
            example = traced(node)
            is_tensor = isinstance(example, torch.Tensor)
            value = Value(self.function, quote(name), _dtype_of(example), example)
            self._inputs[name] = (value, example)
            self._values[node] = value if is_tensor else example
        # A size is best read from a tensor that has it: a number that is passed counts as data.
        places = [
            (size, value.size(axis) if isinstance(example, torch.Tensor) else value)
            for value, example in sorted(
                self._inputs.values(), key=lambda each: not isinstance(each[1], torch.Tensor)
            )
            for axis, size in enumerate(sizes_of(example))
            if isinstance(size, torch.types.py_sym_types)
        ]
        for size, actual in sorted(places, key=lambda each: not expression(each[0]).is_Symbol):
            bind(self.function, size, actual)

    def input(self, name: str) -> Value:
        return self._inputs[name][0]

    def run(self) -> None:
        for node in self._module.graph.nodes:
            if node.op == "get_attr":
                self._values[node] = self._attribute(node)
            elif node.op == "call_function":
                self.function.source = f"{node.name} ({node.target})"
                try:
                    self._values[node] = self._call(node)
                except GuardOnDataDependentSymNode as error:
                    reason = f"{node.target} needs a size that depends on data"
                    raise shapevm.UnsupportedError(reason) from error
        self.function.source = "the outputs"

    def value(self, argument: Any) -> Value:
        """That of a node or a number."""
        given = self._values[argument] if isinstance(argument, Node) else argument
        if isinstance(given, _lowerings.Complex):
            raise shapevm.UnsupportedError("complex inputs and results are not supported")
        return given if isinstance(given, Value) else self.function.value(given, _dtype_of(given))

    def finish(self, outputs: Mapping[str, Value], needed: Sequence[str] = ()) -> Program:
        """The program keeps the inputs that it reads, and those that are `needed`."""
        body, read = self.function.finish(list(outputs.values()))
        inputs = {
            name: _describe(example)
            for name, (value, example) in self._inputs.items()
            if value.text in read or name in needed
        }
        results = {
            name: type_name(x.dtype) if x.traced is None else _describe(x.traced)
            for name, x in outputs.items()
        }
        return Program(inputs, results, body, "".join(self._subroutines), self._constants)

    def _attribute(self, node: Node) -> Any:
        found = operator.attrgetter(node.target)(self._module)
        if isinstance(found, GraphModule):
            return self._subroutine(found)
        if not isinstance(found, torch.Tensor):
            raise shapevm.UnsupportedError(f"the graph holds a {type(found).__name__}")
        _describe(found)
        name = f"constant.{len(self._constants)}"
        self._constants[name] = found
        return Value(self.function, f"${name}", found.dtype, found)

    def _subroutine(self, module: GraphModule) -> _lowerings.Subroutine:
        """The body of a branch or a loop."""
        inner = Translator(module, f"{self.function.name}{self.function.new_name()}", self)
        inner.take({node.name: node for node in module.graph.find_nodes(op="placeholder")})
        inner.run()
        if inner.written:
            raise shapevm.UnsupportedError("a branch or a loop overwrites one of its operands")
        returned = module.graph.output_node().args[0]
        results = [inner.value(x) for x in ([returned] if isinstance(returned, Node) else returned)]
        inputs = dict.fromkeys(map(quote, inner._inputs), "")
        outputs = {f"output_{index}": "" for index in range(len(results))}
        body, _ = inner.function.finish(results)
        self._subroutines.append(define(inner.function.name, inputs, outputs, body))
        return _lowerings.Subroutine(inner.function.name, [x.dtype for x in results])

    def _call(self, node: Node) -> Any:
        example = traced(node)
        args, kwargs = map_arg((node.args, node.kwargs), self._values.__getitem__)
        if node.target is operator.getitem:
            if args[0][args[1]] is None and node.users:
                raise shapevm.UnsupportedError(f"it uses result {args[1]} of {node.args[0].target}")
            return args[0][args[1]]
        if node.target is torch.ops.aten.copy_.default and node.args[0].op == "placeholder":
            new = self.value(node.args[1]).to(example.dtype).op("expand", list(example.shape))
            self.written[node.args[0]] = replace(new, traced=example)
            return self.written[node.args[0]]
        is_about_sizes = not isinstance(node.target, OpOverload) or "sym_" in str(node.target)
        if type(example) in _NUMBER_TYPES and is_about_sizes:
            return example  # Its expression spells out the arithmetic.
        call = _lowerings.Call(self.function, node, self._values)
        return self._check(_lowerings.lower(call, args, kwargs), example)

    def _check(self, result: Any, example: Any) -> Any:
        """Holds a result to the traced type and shape, and learns the sizes that came from data."""
        function = self.function
        if result is None:
            return None
        if isinstance(example, list | tuple):
            return [self._check(*pair) for pair in zip(result, example, strict=True)]
        if isinstance(result, _lowerings.Complex):
            part = example.real
            return _lowerings.Complex(
                self._check(result.real, part), self._check(result.imag, part)
            )
        if not isinstance(example, torch.Tensor):
            number = result.to(_dtype_of(example)).reshape([])
            if is_known(function, example):
                function.require(
                    number.equal(example), f"tracing assumed {example}, but got", [number]
                )
            bind(function, example, number)
            return example

        if result.dtype.is_floating_point and example.dtype.is_floating_point:
            result = result.to(example.dtype)  # A lowering may compute in a wider type.
        for axis, size in enumerate(example.shape):
            if not is_known(function, size):
                bind(function, size, result.size(axis))
        shape = [
            x if is_known(function, x) else result.size(i) for i, x in enumerate(example.shape)
        ]
        function.expect(result, shape, example.dtype)
        return Value(function, result.text, example.dtype, example)
