"""Branches, loops, assertions, and numbers that the host reads from tensors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from shapevm.torch._assembly import Term, Value
from shapevm.torch._lowerings.table import Call, lowers
from shapevm.torch._symbols import is_known


@dataclass(frozen=True)
class Subroutine:
    """A function of the program, which stands for a subgraph."""

    name: str
    dtypes: Sequence[torch.dtype]  # Of its results.


def _texts(call: Call, operands: Sequence[Term]) -> list[str]:
    return [
        (x if isinstance(x, Value) else call.function.value(x, torch.int64)).text for x in operands
    ]


def _assign(names: Sequence[str], body: Subroutine, operands: Sequence[str]) -> str:
    return f"{', '.join(names)} = call {body.name}({', '.join(operands)})"


def _finish(
    call: Call, lines: Sequence[str], reads: Sequence[str], names: Sequence[str], body: Subroutine
) -> list[Value]:
    call.function.append("\n".join(lines), reads, serves=names)
    return [Value(call.function, *pair) for pair in zip(names, body.dtypes, strict=True)]


@lowers("higher_order::cond")
def _cond(
    call: Call, condition: Term, if_true: Subroutine, if_false: Subroutine, operands: Sequence[Term]
) -> list[Value]:
    new_name = call.function.new_name
    yes, no, end, names = new_name(), new_name(), new_name(), [new_name() for _ in if_true.dtypes]
    test, given = call.function.value(condition, torch.bool).text, _texts(call, operands)
    lines = [f"branch {test}, {yes}, {no}"]
    lines += [f"{yes}:", _assign(names, if_true, given), f"jump {end}"]
    lines += [f"{no}:", _assign(names, if_false, given), f"{end}:"]
    return _finish(call, lines, [test, *given], names, if_true)


@lowers("higher_order::while_loop")
def _while_loop(
    call: Call,
    condition: Subroutine,
    body: Subroutine,
    carried: Sequence[Term],
    fixed: Sequence[Term],
) -> list[Value]:
    new_name = call.function.new_name
    start, step, end, test = (new_name() for _ in range(4))
    names, first, extra = [new_name() for _ in carried], _texts(call, carried), _texts(call, fixed)
    lines = [f"{', '.join(names)} = {', '.join(first)}"]
    lines += [
        f"{start}:",
        _assign([test], condition, names + extra),
        f"branch {test}, {step}, {end}",
    ]
    lines += [f"{step}:", _assign(names, body, names + extra), f"jump {start}", f"{end}:"]
    return _finish(call, lines, first + extra, names, body)


@lowers("higher_order::scan")
def _scan(
    call: Call,
    body: Subroutine,
    carried: Sequence[Value],
    sequences: Sequence[Value],
    fixed: Sequence[Term],
) -> list[Value]:
    """The body takes the carried values and a slice of each sequence. Its other results stack."""
    new_name = call.function.new_name
    start, step, end, count, test = (new_name() for _ in range(5))
    names, slices = [new_name() for _ in body.dtypes], [new_name() for _ in sequences]
    state, lists = names[: len(carried)], names[len(carried) :]
    latest = [new_name() for _ in lists]
    *extra, length = _texts(call, [*fixed, sequences[0].shape[0]])
    first, sources = _texts(call, carried), _texts(call, sequences)

    lines = [f"{', '.join([count, *state])} = {', '.join(['0', *first])}"]
    lines += [f"{name} = list_empty()" for name in lists]
    lines += [f"{start}:", f"{test} = less({count}, {length})", f"branch {test}, {step}, {end}"]
    lines += [f"{step}:"]
    lines += [f"{x} = gather({whole}, {count})" for x, whole in zip(slices, sources, strict=True)]
    lines += [_assign(state + latest, body, state + slices + extra)]
    lines += [f"{name} = list_append({name}, {x})" for name, x in zip(lists, latest, strict=True)]
    lines += [f"{count} = add({count}, 1)", f"jump {start}", f"{end}:"]
    lines += [f"{name} = list_stack({name})" for name in lists]
    return _finish(call, lines, [*first, *sources, *extra, length], names, body)


@lowers("higher_order::map_impl")
def _map(
    call: Call, body: Subroutine, sequences: Sequence[Value], fixed: Sequence[Term]
) -> list[Value]:
    return _scan(call, body, [], sequences, fixed)


@lowers("higher_order::invoke_subgraph")
def _invoke(call: Call, body: Subroutine, _: str, *operands: Term) -> list[Value]:
    names, given = [call.function.new_name() for _ in body.dtypes], _texts(call, operands)
    return _finish(call, [_assign(names, body, given)], given, names, body)


@lowers("_local_scalar_dense", "prims::item")
def _item(call: Call, x: Value) -> Value:
    return x


@lowers("_assert_scalar", "_assert_async")
def _assert(call: Call, condition: Term, message: str = "an assertion failed") -> None:
    # The rest are PyTorch's notes on where a view lies in memory.
    if isinstance(condition, Value) or is_known(call.function, condition):
        call.function.require(call.function.value(condition, torch.bool), message)


@lowers("_assert_tensor_metadata", "sym_constrain_range", "sym_constrain_range_for_size")
def _hint(call: Call, *_: Any, **__: Any) -> None:
    """These are for the tracer. A range that matters has an assertion of its own."""
