"""shapevm.backend, through the interface that ONNX defines."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

from shapevm import backend

X = np.float32([1, 2, 3])


def parse(graph):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {graph}')


SCALE = parse("""
scale (float[1] factor, float[n] x) => (float[n] y, float[n] negated) <float[1] factor = {2}> {
  y = Mul(x, factor)
  negated = Neg(x)
}""")


@pytest.mark.parametrize(
    ("inputs", "factor"), [(X, 2), ([X], 2), ({"x": X}, 2), ([np.float32([5]), X], 5)]
)
def test_inputs_may_skip_initializers_and_outputs_have_names(inputs, factor):
    outputs = backend.prepare(SCALE, "CPU").run(inputs)
    assert_array_equal(outputs, [factor * X, -X])
    assert outputs["negated"] is outputs[1]


def test_a_runtimes_options_reach_it(device, options_for):
    prepared = backend.prepare(SCALE, rtol=0.1, **options_for(device))
    assert_array_equal(prepared.run([X])[0], 2 * X)
    assert prepared.model.device == ("cpu" if device == "cpu" else "cuda:0")


def test_a_memory_limit_reaches_the_model():
    with pytest.raises(MemoryError):
        backend.prepare(SCALE, "CPU", memory_limit=1).run([X])


def test_one_node_runs_with_an_operand_left_out():
    node = onnx.helper.make_node("Clip", ["x", "", "top"], ["y"])
    assert_array_equal(backend.run_node(node, [X, np.float32(2)], "CPU")[0], [1, 2, 2])


def test_it_tells_what_it_cannot_run():
    strings = parse("strings (string[1] x) => (string[1] y) { y = Identity(x) }")
    sequence = parse("sequence (float[1] x) => (seq(float[1]) y) { y = SequenceConstruct(x) }")
    assert [backend.is_compatible(each, "CPU") for each in (SCALE, strings, sequence)] == [
        True,
        False,
        False,
    ]
    assert [backend.supports_device(each) for each in ("CPU", "CUDA:99", "TPU")] == [
        True,
        False,
        False,
    ]
