"""ONNX's own node tests, for every operator that the reference page lists."""

import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from library import ShapeVmError
from models import assert_same
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases

PAGE = Path(__file__).parents[2] / "docs" / "onnx-operators.md"
OPERATORS = {
    name: (int(first), int(last))
    for name, first, last in re.findall(r"^\| (\w+) \| (\d+) to (\d+) \|", PAGE.read_text(), re.M)
}
NEWER_THAN_PACKAGE = {name for name in OPERATORS if not onnx.defs.has(name)}
NUMPY_TYPES = {
    getattr(TensorProto, name)
    for name in ["BOOL", "FLOAT16", "FLOAT", "DOUBLE"]
    + [f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
}

# Cases that must be refused, and the words of the refusal.
REFUSED = dict.fromkeys(
    [f"test_training_dropout{suffix}" for suffix in ("", "_mask", "_default", "_default_mask")],
    "random dropout is not supported",  # They expect the very numbers of NumPy's generator.
)

# Cases that must run, but whose expected values we do not give, and why.
DISPUTED = {
    "test_logsoftmax_small_log_probability_.*_expanded(_ver18)?": (
        "this graph takes log(1 + tiny), which is 0; ONNX's own evaluator fails the case too"
    ),
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "it counts ceil_mode's overhang as padding, which ONNX Runtime and PyTorch do not"
    ),
    "test_attention_4d_causal_fp16_expanded": (
        "it expects a Softmax that rounds to f16 at each step; rounding once differs by 2 ulps"
    ),
}


def all_nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g)


def applies(case):
    graph = case.model.graph
    types = {value.type.tensor_type.elem_type for value in [*graph.input, *graph.output]}
    return types <= NUMPY_TYPES and all(
        node.domain in ("", "ai.onnx") and node.op_type in OPERATORS for node in all_nodes(graph)
    )


def collect():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")  # The cases overflow and divide by zero on purpose.
        return [case for case in collect_testcases() if applies(case)]


def to_arrays(values):
    return [
        numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)
        for value in values
    ]


def to_parameter(case):
    marks = [
        pytest.mark.xfail(reason=reason, raises=AssertionError)
        for pattern, reason in DISPUTED.items()
        if re.fullmatch(pattern, case.name)
    ]
    return pytest.param(case, id=case.name.removeprefix("test_"), marks=marks)


CASES = collect()


@pytest.mark.parametrize("case", [to_parameter(case) for case in CASES])
def test_node_case(run, case):
    for inputs, outputs in case.data_sets:
        if case.name in REFUSED:
            with pytest.raises(ShapeVmError, match=REFUSED[case.name]):
                run(case.model, *to_arrays(inputs))
        else:
            results = run(case.model, *to_arrays(inputs))
            assert_same(results, to_arrays(outputs), case.rtol, case.atol)


def test_only_operators_that_onnx_has_no_case_for_go_untested_here():
    tested = {node.op_type for case in CASES for node in all_nodes(case.model.graph)}
    assert set(OPERATORS) - tested <= {"GlobalLpPool", "MaxRoiPool"} | NEWER_THAN_PACKAGE


def test_each_operator_reaches_from_its_definition_at_opset_7_to_the_newest():
    for name in OPERATORS.keys() - NEWER_THAN_PACKAGE:
        first, last = OPERATORS[name]
        assert onnx.defs.get_schema(name, max(first, 7)).since_version == first, name
        assert first <= 7 or not onnx.defs.has(name, first - 1), name
        assert last >= onnx.defs.onnx_opset_version(), name
