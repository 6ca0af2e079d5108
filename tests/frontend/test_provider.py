"""The plugin execution provider, inside the stock onnxruntime wheel."""

import importlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import graphs
import numpy as np
import onnx
import onnxruntime
import pytest
from compare_models import TOLERANCE, relative_error
from models import assert_same, f32, i64, noise, parse, resident_bytes, run_onnxruntime, wrap
from onnx import helper

PROVIDER = "ShapeVMExecutionProvider"
VERSION = tuple(map(int, onnxruntime.__version__.split(".")[:2]))
ML = helper.make_opsetid("ai.onnx.ml", 3)


def our_devices():
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == PROVIDER]


@pytest.fixture
def provider(build_dir):
    library = build_dir / "libshapevm_onnxruntime.so"
    if not library.exists():
        pytest.skip("the build found no ONNX Runtime headers")
    if not our_devices():
        onnxruntime.register_execution_provider_library(PROVIDER, str(library))
    return our_devices()[0]


class Session:
    """A session that can say who ran what."""

    def __init__(self, provider, model, folder, log_level=3, **options):
        settings = onnxruntime.SessionOptions()
        settings.log_severity_level = log_level
        settings.intra_op_num_threads = 1
        settings.enable_profiling = True
        settings.profile_file_prefix = str(folder / "profile")
        settings.add_provider_for_devices([provider], {k: str(v) for k, v in options.items()})
        source = model if isinstance(model, Path) else model.SerializeToString()
        self.session = onnxruntime.InferenceSession(source, settings)

    def __call__(self, *inputs):
        names = [value.name for value in self.session.get_inputs()]
        return self.session.run(None, dict(zip(names, inputs, strict=True)))

    def ran(self):
        """Each node that has run, in order: "ShapeVM" for one of our groups, else its operator."""
        events = json.loads(Path(self.session.end_profiling()).read_text())
        nodes = {e["name"]: e["args"] for e in events if e["name"].endswith("_kernel_time")}
        return ["ShapeVM" if n["provider"] == PROVIDER else n["op_name"] for n in nodes.values()]


@pytest.fixture
def on_cpu(provider, tmp_path):
    return lambda model, **options: Session(
        provider, model, tmp_path, **{"device": "cpu"} | options
    )


@pytest.fixture
def on_device(on_cpu, device, build_dir, monkeypatch):
    if device == "emulator":
        for name in ("cuda", "nvrtc"):
            library = build_dir / "emulator" / f"libemulated_{name}.so"
            monkeypatch.setenv(f"SHAPEVM_{name.upper()}_LIBRARY", str(library))
    choice = "cpu" if device == "cpu" else "cuda"
    return lambda model, **options: on_cpu(model, device=choice, **options)


def with_ml(text):
    model = parse(text)
    model.opset_import.append(ML)
    return model


def check(session, model, *inputs):
    assert_same(session(*inputs), run_onnxruntime(model, *inputs), 1e-4, 1e-4)


def test_leaves_only_an_operator_that_it_lacks_and_says_why(on_device, device, capfd):
    model = with_ml("""g (float[n, 2] x) => (float[n, 2] y) <float[2] w = {2, -3}> {
        a = Mul(x, w)
        aside = Sigmoid(x)
        b = ai.onnx.ml.Binarizer<threshold = 0.5>(a)
        c = Add(b, aside)
        y = Mul(c, w)
    }""")
    session = on_device(model, log_level=1)
    check(session, model, noise(5, 2))
    check(session, model, noise(0, 2))
    assert session.ran() == ["ShapeVM", "Binarizer", "ShapeVM"]
    log = capfd.readouterr().err
    assert "leaves the Binarizer node" in log
    assert "operators that ShapeVM lacks" in log
    assert f"takes 4 of 5 nodes, in 2 groups, on {'cpu' if device == 'cpu' else 'cuda:0'}" in log


@pytest.mark.parametrize(
    "draw",
    [
        "RandomNormalLike(x)",
        "RandomUniform<shape = [1, 64]>()",
        "Bernoulli(x)",
        "Dropout(x, half, training)",
    ],
)
def test_random_numbers_differ_from_run_to_run(on_cpu, draw):
    session = on_cpu(
        parse(f"""g (float[1, 64] x) => (float[1, 64] y)
            <float half = {{0.5}}, bool training = {{1}}> {{
            drawn = {draw}
            y = Add(x, drawn)
        }}""")
    )
    x = np.full((1, 64), 0.5, np.float32)
    assert not np.array_equal(session(x), session(x))
    assert session.ran() == ["ShapeVM"]


@pytest.mark.parametrize("seed", range(20))
def test_makes_the_fewest_groups_of_a_random_graph(on_cpu, seed):
    random = np.random.default_rng(seed)
    nodes = []
    # For each value: the most runs of our nodes on any path to it, and whether ours gives it.
    runs = {"x": (0, False)}
    for number in range(14):
        a, b = random.choice(list(runs)[-4:], 2)
        name = f"v{number}"
        if random.random() < 0.35:
            scale = {"scale": [1 + number / 8], "offset": [0.0]}
            nodes.append(helper.make_node("Scaler", [a], [name], domain="ai.onnx.ml", **scale))
            runs[name] = runs[a][0], False
        else:
            nodes.append(helper.make_node("Sub", [a, b], [name]))
            runs[name] = max(count + (not ours) for count, ours in (runs[a], runs[b])), True
    x = noise(1, 3)
    model = wrap(nodes, {"x": x}, list(runs)[1:])
    model.opset_import.append(ML)
    session = on_cpu(model)
    check(session, model, x)
    ran = session.ran()
    assert set(ran) <= {"ShapeVM", "Scaler"}
    assert ran.count("ShapeVM") == max(count for count, _ in runs.values())


def test_passes_on_every_kind_of_attribute_and_shapes_that_come_from_data(on_device):
    model = parse("""g (float[1, 1, h, w] x) => (int64[4, k] at, float16[1, 1, h, w] filled) {
        pooled = MaxPool<kernel_shape = [2, 2], auto_pad = "SAME_UPPER">(x)
        leaky = LeakyRelu<alpha = 0.25>(pooled)
        whole = Cast<to = 7>(leaky)
        at = NonZero(whole)
        shape = Shape(x)
        filled = ConstantOfShape<value = float16[1] {15360}>(shape)
    }""")
    session = on_device(model)
    check(session, model, noise(1, 1, 4, 5))
    assert session.ran() == ["ShapeVM"]


def test_keeps_sequences_and_strings_off_its_borders(on_cpu):
    model = parse("""g (float[n] x, string[n] text) => (float[n] y, string[n] z) {
        number = Cast<to = 1>(text)
        pair = SequenceConstruct(x, number)
        all = ConcatFromSequence<axis = 0, new_axis = 1>(pair)
        y = ReduceMax<keepdims = 0>(all, axes)
        z = StringConcat(text, text)
    }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(i64([0]), "axes"))
    session = on_cpu(model)
    y, z = session(f32([1, 7]), np.array(["3", "5"], object))
    assert (y.tolist(), z.tolist()) == ([3, 7], ["33", "55"])
    assert session.ran().count("ShapeVM") == 1


CONTROL_FLOW = {
    "nested": """y = If(c) <
        then_branch = t () => (float[2] p) <float[2] own = {5, 7}, int64 three = {3}> {
            p = Loop(three, "", a) <body = l (int64 i, bool go, float[2] v)
                => (bool on, float[2] u) {
                on = Identity(go)
                scaled = Mul(v, w)
                u = Add(scaled, own)
            }>
        },
        else_branch = e () => (float[2] q) { q = Add(a, w) }>""",
    "counter_of_rank_1": """count = Cast<to = 7>(c)
        y = Loop(count, "", a) <body = l (int64[1] i, bool[1] go, float[n] v)
            => (bool[1] on, float[m] u) {
            on = Identity(go)
            step = Cast<to = 1>(i)
            u = Concat<axis = 0>(v, step, w)
        }>""",
    "loop_that_may_not_run": """count = Cast<to = 7>(c)
        y = Loop(count, "") <body = l (int64 i, bool go) => (bool on, float[2] row) {
            on = Identity(go)
            row = Mul(a, w)
        }>""",
    "scan": """last, y = Scan<num_scan_inputs = 1, body = s (float[2] v, float e)
        => (float[2] u, float[2] row) { u = Mul(v, e) row = Add(u, a) }>(w, a)""",
}


@pytest.mark.skipif(VERSION < (1, 27), reason="ONNX Runtime keeps control flow")
@pytest.mark.parametrize("name", CONTROL_FLOW)
def test_takes_control_flow_whole(on_cpu, name):
    model = parse(f"""g (float[2] x, bool c) => (y) <float[2] w = {{2, 3}}> {{
        a = Neg(x)
        {CONTROL_FLOW[name]}
    }}""")
    session = on_cpu(model)
    for condition in (True, False):
        check(session, model, f32([1, 5]), np.array(condition))
    assert session.ran() == ["ShapeVM"]


def test_runs_what_it_can_of_the_bodies_of_a_node_that_it_leaves(on_cpu):
    model = with_ml("""g (float[2] x, bool c) => (float[2] y) <float[2] w = {2, 3}> {
        a = Neg(x)
        b = If(c) <
            then_branch = t () => (float[2] p) { p = Mul(a, w) },
            else_branch = e () => (float[2] q) { q = ai.onnx.ml.Binarizer(a) }>
        y = Abs(b)
    }""")
    session = on_cpu(model)
    for condition in (True, False):
        check(session, model, f32([1, 5]), np.array(condition))
    bodies = ["Mul" if VERSION < (1, 25) else "ShapeVM", "Binarizer"]
    assert sorted(session.ran()) == sorted(["ShapeVM", "If", *bodies, "ShapeVM"])


def test_survives_a_node_that_onnxruntime_expands(on_cpu):
    session = on_cpu(
        parse("""g (seq(float[n]) xs, float[1] w) => (seq(float[n]) ys) {
            ys = SequenceMap(xs) <body = b (float[n] x) => (float[n] y) { y = Mul(x, w) }>
        }""")
    )
    (ys,) = session([f32([1, 2]), f32([3])], f32([2]))
    assert [y.tolist() for y in ys] == [[2, 4], [6]]


def test_an_initializer_that_is_an_input_can_be_overridden(on_cpu):
    session = on_cpu(parse("g (float[2] x, float[2] w = {2, 3}) => (float[2] y) { y = Mul(x, w) }"))
    assert session(f32([1, 1]))[0].tolist() == [2, 3]
    assert session.session.run(None, {"x": f32([1, 1]), "w": f32([4, 5])})[0].tolist() == [4, 5]
    assert session.ran() == ["ShapeVM"]


@pytest.mark.parametrize("external", [False, True])
def test_holds_weights_once(on_cpu, tmp_path, external):
    table = np.arange(9 << 20, dtype=np.float32)  # So large that malloc gives it back at once.
    at = i64([5, 1 << 23])
    model = wrap(
        [helper.make_node("Gather", ["table", "at"], ["y"])],
        {"at": at},
        ["y"],
        stored={"table": table},
    )
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=external)
    before = resident_bytes()
    session = on_cpu(tmp_path / "model.onnx")
    assert session(at)[0].tolist() == at.tolist()
    assert round((resident_bytes() - before) / table.nbytes) == 1
    assert session.ran() == ["ShapeVM"]


def test_one_plan_serves_a_range_of_sizes_in_each_group(on_device, device, capfd):
    if device == "cpu":
        pytest.skip("only a GPU logs its plans")
    model = with_ml("""g (float[n, 2] x) => (float[n, 2] y) {
        a = Neg(x)
        b = ai.onnx.ml.Binarizer(a)
        y = Neg(b)
    }""")
    session = on_device(model, log_level=1)
    for size in (5, 6, 9, 7):
        check(session, model, noise(size, 2))
    assert capfd.readouterr().err.count("planning") == 2


@pytest.mark.parametrize("stale", [[1, 2], ["n"]], ids=["size", "rank"])
def test_a_stale_shape_between_groups_does_no_harm(on_cpu, stale):
    model = with_ml("""g (float[n] x, int64[r] shape) => (float[m, 2] y) <float[2] w = {2, -3}> {
        a = Reshape(x, shape)
        b = ai.onnx.ml.Binarizer(a)
        y = Mul(b, w)
    }""")
    model.graph.output[0].type.tensor_type.ClearField("shape")
    model.graph.value_info.append(helper.make_tensor_value_info("b", onnx.TensorProto.FLOAT, stale))
    session = on_cpu(model)
    for rows in (1, 3, 1):
        x = noise(rows, 2)
        assert_same(session(x.ravel(), i64(x.shape)), [(x > 0) * f32([2, -3])])


def test_bindings_may_change_between_warm_runs(on_cpu):
    model = parse("g (float[n] x, float[n] d) => (float[n] y) { y = Add(x, d) }")
    session = on_cpu(model).session
    binding = session.io_binding()
    for size in (6, 7, 0, 6):
        arrays = [noise(size, seed=seed) for seed in range(3)]
        values = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in arrays]
        # Each gives the buffers of x, d and y.
        for x, d, y in 4 * [(0, 1, 2)] + 2 * [(0, 1, 0)] + [(0, 1, 1), (2, 1, 0), (2, 1, 2)]:
            expected = arrays[x] + arrays[d]
            binding.bind_ortvalue_input("x", values[x])
            binding.bind_ortvalue_input("d", values[d])
            binding.bind_ortvalue_output("y", values[y])
            session.run_with_iobinding(binding)
            assert_same([arrays[y]], [expected], 0, 0)


def test_a_size_that_comes_from_data_may_change_between_warm_runs(on_cpu):
    session = on_cpu(parse("g (int64[1] n) => (float[m] y) { y = ConstantOfShape(n) }"))
    sizes = [2, 2, 2, 2, 5, 2]
    assert [session(i64([size]))[0].size for size in sizes] == sizes


def test_serves_many_threads_and_outlives_an_error(on_device):
    session = on_device(
        parse("""g (int64[3] at) => (float[3] y) <float[4] table = {1, 2, 4, 8}> {
            picked = Gather(table, at)
            y = Neg(picked)
        }""")
    )
    with pytest.raises(Exception, match=r"INVALID_ARGUMENT.*out of range"):
        session(i64([0, 1, 4]))
    requests = np.random.default_rng(0).integers(4, size=(200, 3))
    with ThreadPoolExecutor(4) as pool:
        results = [y for (y,) in pool.map(session, requests)]
    np.testing.assert_array_equal(results, -(2.0**requests))
    assert session.ran() == ["ShapeVM"]


NEGATE = parse("g (float[2] x) => (float[2] y) { y = Neg(x) }")


def test_its_options_reach_the_runtime(on_device, device, tmp_path):
    assert (
        on_device(NEGATE, cache_dir=tmp_path / "cache", precision="tf32")(f32([1, 2]))[0][1] == -2
    )
    assert any((tmp_path / "cache").glob("**/*")) == (device != "cpu")
    if device != "cpu":
        with pytest.raises(Exception, match="no_such_bundle"):
            on_device(NEGATE, bundle=tmp_path / "no_such_bundle")
        with pytest.raises(Exception, match="no_such_nvrtc"):
            on_device(NEGATE, cache_dir=tmp_path / "cold", nvrtc_library="/no_such_nvrtc")(
                f32([1, 2])
            )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "cuda"}, "cannot load the CUDA driver"),
        ({"device": "gpu"}, "expected auto, cpu, cuda or cuda:N"),
        ({"precision": "half"}, "expected exact, tf32, f16 or tf32-conv"),
        ({"user_compute_stream": "main"}, "expected the address of a CUDA stream"),
        ({"devise": "cpu"}, 'no provider option "devise"'),
    ],
)
def test_refuses_what_it_cannot_honour(on_cpu, monkeypatch, options, message):
    monkeypatch.setenv("SHAPEVM_CUDA_LIBRARY", "/no/driver")
    with pytest.raises(Exception, match=message):
        on_cpu(NEGATE, **options)


def test_auto_warns_when_it_takes_the_cpu(on_cpu, monkeypatch, capfd):
    monkeypatch.setenv("SHAPEVM_CUDA_LIBRARY", "/no/driver")
    on_cpu(NEGATE, device="auto", log_level=2)
    assert "running on the CPU" in capfd.readouterr().err


@pytest.mark.parametrize("name", ["bert", "detr", "gpt2", "resnet", "vit", "whisper"])
def test_takes_all_of_an_exported_model(on_cpu, name):
    model = graphs.fill(onnx.load(Path(__file__).parent / "exports" / f"{name}_dynamo.onnx"))
    sizes = {"batch": 2, "length": 3, "past": 4, "total": 7, "height": 32, "width": 32}
    session = on_cpu(model)
    check(session, model, *graphs.make_inputs(graphs.input_shapes(model), sizes).values())
    assert session.ran() == ["ShapeVM"]


@pytest.mark.integration
def test_takes_all_of_minilm(on_device, device):
    """SHAPEVM_TEST_MINILM names a copy for a machine with no network. It may be stripped."""
    if device == "emulator":
        pytest.skip("a whole model is too slow to emulate")
    path = os.environ.get("SHAPEVM_TEST_MINILM")
    if path is None:
        hub = importlib.import_module("huggingface_hub")
        path = hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    model = graphs.fill(onnx.load(path))
    session = on_device(model)
    for batch, length in [(1, 16), (3, 7)]:
        sizes = {"batch_size": batch, "sequence_length": length}
        inputs = graphs.make_inputs(graphs.input_shapes(model), sizes, vocabulary=30_000).values()
        (got,), (want,) = session(*inputs), run_onnxruntime(model, *inputs)
        assert relative_error(got, want) < TOLERANCE
    assert session.ran() == ["ShapeVM"]


def test_the_benchmark_checks_and_times_both_models(provider, examples):
    benchmark = examples.parent / "tools/benchmark/provider.py"
    command = [sys.executable, benchmark, "--device", "cpu", "--tiny", "--calls", "3"]
    table = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert "| BERT-tiny" in table
    assert "| Llama-style tiny" in table


def test_the_example_runs_through_the_python_package(provider, build_dir, examples):
    if not (build_dir / "python" / "shapevm").exists():
        pytest.skip("the build has no Python package")
    done = subprocess.run(
        [sys.executable, examples / "onnxruntime_provider.py"],
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    assert done.stdout.splitlines() == [f"{PROVIDER} CPUExecutionProvider", "dog eel cat"]
