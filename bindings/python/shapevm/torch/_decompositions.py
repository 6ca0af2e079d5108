"""Has PyTorch reduce a graph to the operators that ShapeVM lowers."""

import copy
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch._decomp import decomposition_table

from shapevm.torch._lowerings import has_lowering
from shapevm.torch._transformer import encoder_layer, multi_head_attention

aten = torch.ops.aten

# PyTorch always decomposes its composite operators, except in an export, which may keep some whole.
_WHOLE = (
    aten.gru.input,
    aten.linear.default,
    aten.lstm.input,
    aten.rnn_relu.input,
    aten.rnn_tanh.input,
    aten.scaled_dot_product_attention.default,
)


def _is_wanted(operator: Any) -> bool:
    if not isinstance(operator, torch._ops.OpOverload) or operator.namespace != "aten":
        return False
    # A refusal can name what is random, but not what that is made of.
    is_random = torch.Tag.nondeterministic_seeded in operator.tags and "rrelu" not in str(operator)
    is_kept = is_random or has_lowering(operator) or operator._schema.is_mutable
    return not is_kept and not operator._can_decompose()


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    return {
        **{
            operator: rule for operator, rule in decomposition_table.items() if _is_wanted(operator)
        },
        aten._native_multi_head_attention.default: multi_head_attention,
        aten._transformer_encoder_layer_fwd.default: encoder_layer,
    }


@cache
def _for_export() -> dict[Any, Callable[..., Any]]:
    # The defaults leave out those that are in Core ATen.
    core = {
        op: rule
        for op, rule in decomposition_table.items()
        if torch.Tag.core in getattr(op, "tags", ())
    }
    rules = core | torch.export.default_decompositions().materialize()
    composite = {op: rule for op, rule in rules.items() if op._can_decompose() and op not in _WHOLE}
    return composite | decompositions()


def _alias_idle_dropout(node: torch.fx.Node) -> None:
    """Dropout that drops nothing gives its input itself, which the graph may go on to write."""
    given = dict(zip(("input", "p", "training"), node.args, strict=False)) | node.kwargs
    if given.get("p") == 0 or False in (given.get("training"), given.get("train")):
        node.target, node.args, node.kwargs = aten.alias.default, (given["input"],), {}


def _reshape_last_states(lstm: torch.fx.Node) -> None:
    """An LSTM's last states have the shapes of its first."""
    for state in [user for user in lstm.users if user.args[1] > 0]:
        with lstm.graph.inserting_after(state):
            first = lstm.args[1][state.args[1] - 1]
            mended = lstm.graph.call_function(aten.view_as.default, (state, first))
        mended.meta = state.meta
        state.replace_all_uses_with(mended, lambda user, mended=mended: user is not mended)
        mended.name, state.name = state.name, mended.name  # An export's signature has the name.


def mend_tracing(root: torch.fx.GraphModule) -> None:
    """Undoes where PyTorch 2.11 traces a call otherwise than it runs it."""
    dropouts = (torch.nn.functional.dropout, torch.dropout, aten.dropout.default)
    for module in root.modules():  # With the bodies of its control flow.
        if not isinstance(module, torch.fx.GraphModule):
            continue
        for node in list(module.graph.nodes):
            if node.target in dropouts:
                _alias_idle_dropout(node)
            elif node.target is aten.lstm.input:
                _reshape_last_states(node)
        module.recompile()


def decompose(program: torch.export.ExportedProgram) -> torch.export.ExportedProgram:
    program = copy.copy(program)
    program._graph_module = copy.deepcopy(program.graph_module)  # It holds no weights.
    mend_tracing(program.graph_module)
    return program.run_decompositions(dict(_for_export()))
