"""Recurrent layers and Scan against ONNX Runtime, and what their steps cost in kernels."""

import numpy as np
import pytest
from library import ShapeVmError
from models import (
    assert_same,
    everywhere,
    f32,
    natively,
    noise,
    parse,
    run_onnxruntime,
    single,
)
from onnx.reference import ReferenceEvaluator

import shapevm

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
BOTH = {"direction": "bidirectional"}


def layer(kind, length=5, batch=3, size=4, hidden=6, lengths=None, **attributes):
    """With every operand that the layer takes."""
    directions = 2 if attributes.get("direction") == "bidirectional" else 1
    width = GATES[kind] * hidden
    order = -1 if attributes.get("layout") else 1
    state = (*(directions, batch)[::order], hidden)
    operands = [
        noise(*(length, batch)[::order], size),
        noise(directions, width, size, seed=1) * f32(size**-0.5),
        noise(directions, width, hidden, seed=2) * f32(0.5 * hidden**-0.5),
        noise(directions, 2 * width, seed=3) * f32(0.3),
        None if lengths is None else np.int32(lengths),
        noise(*state, seed=4),
    ]
    if kind == "LSTM":
        operands += [noise(*state, seed=5), noise(directions, 3 * hidden, seed=6) * f32(0.3)]
    return single(kind, *operands, outputs=2 + (kind == "LSTM"), hidden_size=hidden, **attributes)


def scan(attributes, *inputs, opset=21):
    model = parse(
        f"""g (float[2] start, float[?, ?] a, float[?, ?] b) => (float[2] end, float[?, ?] all) {{
          end, all = Scan <num_scan_inputs = 2, {attributes},
            body = step (float[2] s, float[2] x, float[2] y) => (float[2] next, float[2] out) {{
              product = Mul(s, x)
              sum = Add(product, y)
              next = Tanh(sum)
              out = Neg(next)
            }}> (start, a, b)
        }}""",
        opset,
    )
    return model, noise(2), *inputs


SCAN_8 = """g (int64[3] n, float[3, 2] start, float[3, 4, 2] a) => (float[] end, float[] all) {
  end, all = Scan <num_scan_inputs = 1, directions = [1],
    body = step (float[2] s, float[2] x) => (float[2] next, float[2] out) {
      next = Add(s, x)
      out = Mul(next, x)
    }> (n, start, a)
}"""

CASES = {
    **{
        f"{kind}_{name}": layer(kind, **options)
        for kind in GATES
        for name, options in {
            "reverse_clipped": {"direction": "reverse", "lengths": [5, 1, 3], "clip": 0.7},
            "both_ways_in_blocks": {"length": 35, "lengths": [35, 17, 2], **BOTH},
        }.items()
    },
    "GRU_reset_after": layer("GRU", linear_before_reset=1, **BOTH),
    "LSTM_coupled": layer("LSTM", length=2, input_forget=1),
    "LSTM_activations": layer(
        "LSTM",
        length=2,
        activations=["HardSigmoid", "Elu", "ScaledTanh", "Sigmoid", "Affine", "Softsign"],
        activation_alpha=[0.3, 0.8, 1.2, 0.5],
        activation_beta=[0.4, 0.7, 0.1],
        **BOTH,
    ),
    "GRU_activations": layer(
        "GRU",
        length=2,
        activations=["Sigmoid", "LeakyRelu", "Softplus", "ThresholdedRelu"],
        activation_alpha=[0.2, 0.1],
        **BOTH,
    ),
    "RNN_relu": layer("RNN", activations=["Relu"]),
    "RNN_blocks_of_blocks": layer("RNN", length=1100, batch=1),
    "scan_axes_and_directions": scan(
        "scan_input_axes = [1, 0], scan_input_directions = [0, 1], "
        "scan_output_axes = [-1], scan_output_directions = [1]",
        noise(2, 5, seed=1),
        noise(5, 2, seed=2),
    ),
    "scan_too_long_to_unroll": scan("scan_output_axes = [0]", noise(99, 2), noise(99, 2, seed=1)),
    "scan_8_with_lengths": (parse(SCAN_8, 8), np.int64([4, 1, 3]), noise(3, 2), noise(3, 4, 2)),
}
LARGE = {
    f"{kind}_speech": layer(kind, 200, 8, 80, 128, np.arange(200, 0, -25), **BOTH) for kind in GATES
}


@everywhere
@pytest.mark.parametrize("name", CASES)
def test_agrees_with_onnxruntime(run, name):
    assert_same(run(*CASES[name]), run_onnxruntime(*CASES[name]))


@natively
@pytest.mark.parametrize("name", LARGE)
def test_agrees_with_onnxruntime_at_scale(run, name):
    assert_same(run(*LARGE[name]), run_onnxruntime(*LARGE[name]))


@pytest.mark.parametrize("kind", GATES)
def test_batch_first_is_the_same_layer_transposed(run_cpu, kind):
    """ONNX Runtime lacks this layout."""
    model, *inputs = layer(kind, lengths=[5, 0, 3], layout=1, **BOTH)
    swapped = [
        x.swapaxes(0, 1) if i == 0 or x.shape == (3, 2, 6) else x for i, x in enumerate(inputs)
    ]
    y, *states = run_onnxruntime(layer(kind, lengths=[5, 0, 3], **BOTH)[0], *swapped)
    expected = [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)]
    assert_same(run_cpu(model, *inputs), expected)


@everywhere
@pytest.mark.parametrize("kind", GATES)
def test_a_length_past_the_end_is_refused(run, kind):
    with pytest.raises(shapevm.OutOfRangeError, match=r"index 5 .* of size 5"):
        run(*layer(kind, length=5, lengths=[5, 6, 3]))


@everywhere
def test_a_length_below_zero_is_refused(run):
    with pytest.raises(shapevm.OutOfRangeError):
        run(*layer("RNN", lengths=[-1, 0, 5]))


@everywhere
@pytest.mark.parametrize("kind", GATES)
def test_an_empty_sequence_ends_as_in_onnxruntime(run, kind):
    case = layer(kind, length=2, lengths=[2, 0, 1], **BOTH)
    assert_same(run(*case), run_onnxruntime(*case))


@everywhere
def test_halves_stay_near_the_exact_result(run):
    model, *inputs = layer("LSTM", length=3)
    halves = [x.astype(np.float16) for x in inputs]
    results = run(*single("LSTM", *halves[:4], None, *halves[4:], outputs=3))
    expected = run_onnxruntime(model, *map(f32, halves))
    assert_same(results, [y.astype(np.float16) for y in expected], 2e-3, 2e-3)


def test_no_steps_leave_the_state_as_it_was(run_cpu):
    model, *inputs = layer("LSTM", length=0)
    assert_same(run_cpu(model, *inputs), [np.empty((0, 1, 3, 6), np.float32), *inputs[4:6]])


@everywhere
def test_long_linear_attention_agrees_with_onnx(run):
    query, key, value = (noise(2, 37, 8, seed=seed) * f32(0.5) for seed in range(3))
    gates = -abs(noise(2, 37, 2)), abs(noise(2, 37, 2, seed=1)) * f32(0.3)
    heads = {"q_num_heads": 2, "kv_num_heads": 2}
    model, *inputs = single(
        "LinearAttention", query, key, value, None, *gates, outputs=2, opset=27, **heads
    )
    feed = {given.name: x for given, x in zip(model.graph.input, inputs, strict=True)}
    assert_same(run(model, *inputs), ReferenceEvaluator(model).run(None, feed))


@pytest.mark.integration
@pytest.mark.parametrize(
    "make",
    [
        lambda length: layer("GRU", length),
        lambda length: scan("scan_output_axes = [0]", noise(length, 2), noise(length, 2)),
    ],
    ids=["GRU", "Scan"],
)
def test_steps_share_their_kernels(options_for, tmp_path, make):
    model, *inputs = make(150)
    loaded = shapevm.load(model.SerializeToString(), cache_dir=tmp_path, **options_for("emulator"))
    loaded.run(inputs)
    assert loaded.stats().kernels_compiled < 30 < 150 <= loaded.stats().launches


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (layer("RNN", activations=["Gelu"]), 'the activation "Gelu" is not one of ONNX'),
        (layer("GRU", activations=["Tanh"]), "expected 2 for each direction, got 1"),
        (layer("GRU", direction="sideways"), "forward, reverse, bidirectional"),
        (
            single("LSTM", noise(2, 1, 3), noise(1, 8, 4), noise(1, 8, 2)),
            r"weights: expected float32\[1,8,3\], got float32\[1,8,4\]",
        ),
        (scan("scan_output_axes = [0]", noise(3, 2), noise(4, 2)), "differ in length"),
        (scan("scan_input_axes = [0]", noise(3, 2), noise(3, 2)), "has 1 entries, but needs 2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_named(run_cpu, case, message):
    with pytest.raises(ShapeVmError, match=message):
        run_cpu(*case)
