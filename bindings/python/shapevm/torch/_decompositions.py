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


def alias_idle_dropout(root: torch.fx.GraphModule) -> None:
    """Dropout that drops nothing gives its input itself, which the graph may go on to write.
    PyTorch 2.11 traces it as a copy."""
    dropouts = (torch.nn.functional.dropout, torch.dropout, aten.dropout.default)
    for module in root.modules():  # With the bodies of its control flow.
        if not isinstance(module, torch.fx.GraphModule):
            continue
        for node in [node for node in module.graph.nodes if node.target in dropouts]:
            given = dict(zip(("input", "p", "training"), node.args, strict=False)) | node.kwargs
            if given.get("p") == 0 or False in (given.get("training"), given.get("train")):
                node.target, node.args, node.kwargs = aten.alias.default, (given["input"],), {}
        module.recompile()


def decompose(program: torch.export.ExportedProgram) -> torch.export.ExportedProgram:
    program = copy.copy(program)
    program._graph_module = copy.deepcopy(program.graph_module)  # It holds no weights.
    alias_idle_dropout(program.graph_module)
    return program.run_decompositions(dict(_for_export()))
