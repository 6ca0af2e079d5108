"""Translates an exported program, with its state, its writes and its assumptions about sizes."""

from dataclasses import dataclass
from typing import Any

import torch
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind

import shapevm
from shapevm.torch._decompositions import decompose
from shapevm.torch._graph import Program, Translator
from shapevm.torch._guards import require_assumptions
from shapevm.torch._memory import memory_order, traced


@dataclass(frozen=True)
class Interface:
    """The program's inputs are the arguments that are not constant, then the state. Its outputs
    are the results that are not constant, then the new values of `mutated`."""

    call_spec: Any  # The trees of the arguments and of the results.
    arguments: dict[str, Any]  # As traced: each a fake tensor, a symbol or a ConstantArgument.
    results: list[Any]  # Likewise.
    state: dict[str, torch.Tensor]  # The buffers that the program writes.
    mutated: list[str]
    orders: dict[str, list[int]]  # Of the axes in memory, for arguments that as_strided reads.


def root_cause(error: BaseException) -> str:
    """One line of what PyTorch's tracers wrap in pages of advice."""
    while error.__cause__ and not isinstance(error, shapevm.Error):
        error = error.__cause__
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _restore_guards(program: torch.export.ExportedProgram) -> None:
    """A program that was read from a file has its guards only as code. Running that code on its
    symbolic arguments records them again."""
    if program._guards_code and (guards := getattr(program.module(), "_guards_fn", None)):
        placeholders = program.graph.find_nodes(op="placeholder")
        specs = zip(program.graph_signature.input_specs, placeholders, strict=True)
        guards(*(traced(node) for spec, node in specs if spec.kind == InputKind.USER_INPUT))


def translate(
    exported: torch.export.ExportedProgram,
) -> tuple[Program, Interface, dict[str, torch.Tensor]]:
    """Also gives the weights, which are the program's other inputs."""
    try:
        program = decompose(exported)
    except Exception as error:  # A decomposition may raise anything.
        raise shapevm.UnsupportedError(
            f"PyTorch cannot decompose it: {root_cause(error)}"
        ) from error
    if exported._guards_code:
        program._guards_code = exported._guards_code
        _restore_guards(program)

    tensors = {**program.state_dict, **program.constants}
    placeholders = program.graph.find_nodes(op="placeholder")
    arguments, held, given = {}, {}, dict[str, torch.fx.Node]()
    for spec, node in zip(program.graph_signature.input_specs, placeholders, strict=True):
        if spec.kind == InputKind.USER_INPUT:
            is_constant = isinstance(spec.arg, ConstantArgument)
            arguments[node.name] = spec.arg if is_constant else traced(node)
            given |= {} if is_constant else {node.name: node}
        elif isinstance(tensors.get(spec.target), torch.Tensor):
            held[spec.target] = node
        elif spec.kind != InputKind.TOKEN:  # That is for an operator, which is refused by name.
            raise shapevm.UnsupportedError(f"it holds {spec.target}, which is not a tensor")
    # A buffer may have an argument's name.
    names = {target: f"self.{target}" if target in given else target for target in held}

    translator = Translator(program.graph_module)
    translator.take(given | {names[target]: node for target, node in held.items()})
    inputs = {name: translator.input(name) for name in given}
    require_assumptions(translator.function, inputs, program.range_constraints)
    translator.run()
    require_assumptions(translator.function, inputs, program.range_constraints)  # A lowering's own.

    results, returned, written = [], [], {}
    nodes = program.graph.output_node().args[0]
    for spec, node in zip(program.graph_signature.output_specs, nodes, strict=True):
        if isinstance(spec.arg, ConstantArgument):
            results.append(spec.arg)
        elif spec.kind == OutputKind.USER_OUTPUT:
            results.append(traced(node))
            returned.append(translator.value(node))
        else:
            name = (
                spec.target if spec.kind == OutputKind.USER_INPUT_MUTATION else names[spec.target]
            )
            written[name] = translator.value(node).to(translator.input(name).dtype)
    labels = ["output"] if len(returned) == 1 else [f"output_{i}" for i in range(len(returned))]
    outputs = dict(zip(labels, returned, strict=True))
    outputs |= {f"new_{name}": value for name, value in written.items()}
    translated = translator.finish(outputs, needed=[*given, *written])

    kept = {names[target]: tensors[target] for target in held if names[target] in translated.inputs}
    state = {name: x for name, x in kept.items() if name in written}
    weights = {name: x for name, x in kept.items() if name not in written}
    strided = translator.function.read_as_memory
    orders = {name: memory_order(x.traced) for name, x in inputs.items() if x.text in strided}
    interface = Interface(program.call_spec, arguments, results, state, [*written], orders)
    return translated, interface, weights
