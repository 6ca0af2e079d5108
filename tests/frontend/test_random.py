"""The random operators: their distributions, and what their numbers depend on."""

import math
import os

import numpy as np
import pytest
from models import assert_same, everywhere, f32, noise, parse, single
from onnx import TensorProto

import shapevm

COUNT = 40_000

# A fair sample's distribution strays further than this once in a thousand times.
KOLMOGOROV = 1.95 / math.sqrt(COUNT)


def assert_uniform(fractions):
    assert np.abs(np.sort(fractions) - (np.arange(COUNT) + 0.5) / COUNT).max() < KOLMOGOROV


def assert_unrelated(rows):
    rows = np.asarray(rows)
    assert np.abs(np.corrcoef(rows) - np.eye(len(rows))).max() < 4 / math.sqrt(rows.shape[1])


def split_mix(state, position):
    x = (state + (position + 1) * 0x9E3779B97F4A7C15) % 2**64
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


@everywhere
def test_the_numbers_are_those_of_split_mix(run):
    start = split_mix(split_mix(int(f32(7).view(np.uint32)), 0), 0)
    bits = [split_mix(start, i) for i in range(200)]
    options = {"shape": [200], "seed": 7.0, "dtype": TensorProto.DOUBLE}
    uniform = np.array([(x >> 11) / 2**53 for x in bits])
    assert_same(run(*single("RandomUniform", **options)), [uniform], 0, 0)
    radius = np.sqrt(-2 * np.log([x / 2**64 for x in bits]))
    angle = np.pi * (np.array([split_mix(x, 0) / 2**64 for x in bits]) - 0.5)
    assert_same(run(*single("RandomNormal", **options)), [radius * np.sin(angle)], 1e-12, 1e-14)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_distributions(run_cpu, dtype):
    like = np.empty(COUNT, dtype)
    (unit,) = run_cpu(*single("RandomUniformLike", like, seed=0.0))
    (uniform,) = run_cpu(*single("RandomUniformLike", like, low=-1.0, high=3.0, seed=1.0))
    (normal,) = run_cpu(*single("RandomNormalLike", like, mean=1.0, scale=2.0, seed=0.0))
    assert unit.dtype == uniform.dtype == normal.dtype == dtype
    assert 0 <= unit.min() < unit.max() < 1
    assert_uniform((uniform.astype(float) + 1) / 4)
    assert_uniform([(1 + math.erf((x - 1) / math.sqrt(8))) / 2 for x in normal.tolist()])
    assert_unrelated([unit[1:], unit[:-1], uniform[1:]])


def test_choices_follow_their_probabilities(run_cpu):
    chances = f32([[0.1, 0, 0.6, 0.3], [0.25, 0.25, 0.49, 0.01]])
    with np.errstate(divide="ignore"):
        (classes,) = run_cpu(
            *single("Multinomial", np.log(5 * chances), sample_size=COUNT, seed=0.0)
        )
    assert (classes.dtype, classes.shape) == (np.int32, (2, COUNT))
    assert 1 not in classes[0]
    np.testing.assert_allclose([np.bincount(row) / COUNT for row in classes], chances, atol=0.01)
    (heads,) = run_cpu(*single("Bernoulli", np.tile(f32([0, 0.2, 1]), (COUNT, 1)), seed=0.0))
    np.testing.assert_allclose(heads.mean(0), [0, 0.2, 1], atol=0.01)


def test_dropout_drops_only_in_training(run_cpu):
    x = noise(COUNT)
    y, kept = run_cpu(*single("Dropout", x, f32(0.25), np.array(True), outputs=2, seed=0))
    assert abs(kept.mean() - 0.75) < 0.01
    assert_same([y], [x * kept / f32(0.75)])
    assert_same(run_cpu(*single("Dropout", x, f32(0.25), np.array(False))), [x], 0, 0)


@everywhere
@pytest.mark.parametrize(
    "case",
    [
        single("RandomNormalLike", noise(3000), mean=0.1, scale=0.3, seed=0.0),
        single("RandomNormal", shape=[3000], dtype=TensorProto.DOUBLE, seed=0.0),
        single("RandomUniformLike", noise(3000, dtype=np.float16), low=0.1, high=0.7, seed=0.0),
        single("Multinomial", noise(3, 50), sample_size=100, seed=2.0),
        single("Dropout", noise(3000), None, np.array(True), seed=3),
    ],
    ids=lambda case: case[0].graph.node[0].op_type,
)
def test_a_seed_gives_the_same_bits_on_every_device(run, run_cpu, case):
    assert_same(run(*case), run_cpu(*case), 0, 0)


def test_nodes_steps_and_calls_of_a_function_are_unrelated(run_cpu):
    model = parse("""
        g () => (float[] y) {
          a = RandomNormal <shape = [1, 9000], seed = 0.0> ()
          b = RandomNormalLike <seed = 0.0> (a)
          c = local.noise(a)
          d = local.noise(a)
          three = Constant <value = int64 {3}> ()
          steps = Loop <body = f (int64 i, bool go) => (bool on, float[] row) {
            on = Identity(go)
            row = RandomNormal <shape = [9000], seed = 1.0> ()
          }> (three, "")
          e = RandomNormalLike <seed = 1.0> (a)
          y = Concat <axis = 0> (a, b, c, d, steps, e)
        }
        <domain: "local", opset_import: ["": 21]>
        noise (x) => (y) { y = RandomNormalLike <seed = 0.0> (x) }""")
    (rows,) = run_cpu(model)
    assert len(rows) == 8
    assert_unrelated(rows)


def load(runtime, **attributes):
    model, *_ = single("RandomUniform", shape=[200], dtype=TensorProto.DOUBLE, **attributes)
    return runtime.load(model.SerializeToString())


@everywhere
def test_a_seeded_operator_goes_on_from_call_to_call(runtime):
    seed = split_mix(int(f32(7).view(np.uint32)), 0)
    expected = [
        [(split_mix(split_mix(seed, draw), i) >> 11) / 2**53 for i in range(200)]
        for draw in range(4)
    ]
    model = load(runtime, seed=7.0)
    model.warm_up()
    warm = model.stats()
    out = np.empty(200)  # With the same memory, a call is repeated unchecked.
    assert [model(out=out).tolist() for _ in range(4)] == expected
    assert model.stats().replays == warm.replays + 4
    assert model.stats().kernels_compiled == warm.kernels_compiled
    clone = model.clone()
    assert [clone().tolist() for _ in range(4)] == expected


@everywhere
def test_an_unseeded_operator_never_repeats_itself(runtime):
    first, second = load(runtime), load(runtime)
    numbers = np.concatenate([first(), first(), first(), second(), first.clone()()])
    assert len(set(numbers)) == len(numbers)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_draws_numbers_of_its_own():
    model = load(shapevm.Runtime("cpu"))
    model()
    source, sink = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.write(sink, model().tobytes())
        finally:
            os._exit(0)
    os.close(sink)
    with os.fdopen(source, "rb") as pipe:
        theirs = np.frombuffer(pipe.read())
    os.waitpid(child, 0)
    assert len({*theirs, *model()}) == 400


def test_an_op_that_is_given_its_draw_repeats_it():
    text = "func main() -> (y) {{\n  y = random_uniform([100], 0.0, 1.0{})\n  return y\n}}"
    fixed = shapevm.assemble(text.format(", 1"), "cpu")
    counting = shapevm.assemble(text.format(", seed=0"), "cpu")
    assert counting().tolist() != fixed().tolist() == fixed().tolist() == counting().tolist()


def test_vmrun_checks_an_unseeded_model_and_otherwise_draws_anew(vmrun, tmp_path):
    path = tmp_path / "noise.onnx"
    path.write_bytes(single("RandomUniform", shape=[200])[0].SerializeToString())
    assert "check passed" in vmrun(path, "--check").stdout
    assert vmrun(path).stdout != vmrun(path).stdout
