"""Calls inside torch.cuda.graph, on a real GPU."""

import time

import numpy as np
import pytest
from programs import ACCUMULATE, DOUBLE, LOOK_UP, NONZERO

import shapevm

pytestmark = pytest.mark.gpu

WEIGHTS = np.random.default_rng(0).integers(-2, 3, (64, 64))

# It has weights, tensor maps on sm_90, and several launches that need the arena.
LAYERS = f"""
const $w = f16[64, 64]{{{", ".join(map(str, WEIGHTS.flat))}}}

func main(x: f16[n, 64]) -> (y) {{
  y = matmul(x, $w)
  y = tanh(y)
  y = matmul(y, $w)
  y = softmax(y, axis=0)
  y = matmul(y, $w)
  return y
}}

func negate(x) -> (y) {{
  y = neg(x)
  return y
}}
"""
NOISY = "func main(x) -> (y) {\n  y, _ = dropout(x, 0.5, true)\n  return y\n}\n"


@pytest.fixture(scope="module")
def torch():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    return torch


def rows(torch, count):
    return torch.randn(count, 64, device="cuda", dtype=torch.float16)


def capture(torch, work):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = work()
    return graph, result


@pytest.mark.parametrize("warm_calls", [1, 3])
def test_replays_outlast_whatever_the_model_does_next(torch, warm_calls):
    model = shapevm.assemble(LAYERS, "cuda", memory_limit=64 << 20)
    reference = shapevm.assemble(LAYERS, "cuda")
    x = rows(torch, 256)
    for _ in range(warm_calls):
        model(x)
    graph, y = capture(torch, lambda: model(x))

    def check():
        x.copy_(rows(torch, 256))
        graph.replay()
        assert torch.equal(y, reference(x))

    check()
    with torch.cuda.stream(torch.cuda.Stream()):
        larger = rows(torch, 4096)  # The arena grows.
        assert torch.equal(model(larger), reference(larger))
    check()
    for count in range(1, 300):  # Every plan is evicted.
        model["negate"](rows(torch, count))
    model.wait()
    check()
    with pytest.raises(shapevm.Error, match="memory limit"):  # All that can be freed is.
        model.upload(np.empty(128 << 20, np.uint8))
    check()
    assert torch.equal(model(x), y)


def test_replays_may_overlap_each_other_and_plain_calls(torch):
    model = shapevm.assemble(LAYERS, "cuda")
    inputs = [rows(torch, 4096) for _ in range(3)]
    expected = [model(x) for x in inputs]
    graphs = [capture(torch, lambda x=x: model(x)) for x in inputs[:2]]
    streams = [torch.cuda.Stream() for _ in graphs]
    for _ in range(50):
        for (graph, _), stream in zip(graphs, streams, strict=True):
            with torch.cuda.stream(stream):
                graph.replay()
        plain = model(inputs[2])
        torch.cuda.synchronize()
        assert all(map(torch.equal, [*(y for _, y in graphs), plain], expected))


def test_state_goes_on_from_replay_to_replay(torch):
    model = shapevm.assemble(ACCUMULATE, "cuda")
    state, step = torch.zeros(1000, device="cuda"), torch.ones(1000, device="cuda")
    model(state, step, out=state)
    graph, _ = capture(torch, lambda: [model(state, step, out=state) for _ in range(2)])
    for _ in range(3):
        graph.replay()
    assert state.tolist() == [7] * 1000


def test_a_refusal_leaves_the_capture_valid(torch):
    double, nonzero, noisy = (shapevm.assemble(text, "cuda") for text in (DOUBLE, NONZERO, NOISY))
    add = shapevm.assemble(ACCUMULATE, "cuda")
    x = torch.ones(8, device="cuda")
    double(x), nonzero(x), noisy(x), add(x, x)
    refused = {
        "before the capture": lambda: double(x[:4]),
        "depends on data": lambda: nonzero(x),
        "random numbers": lambda: noisy(x),
        "host memory": lambda: add(x, torch.ones(8)),
    }

    def work():
        for reason, call in refused.items():
            with pytest.raises(shapevm.UnsupportedError, match=reason):
                call()
        return double(x)

    graph, y = capture(torch, work)
    x.fill_(3)
    graph.replay()
    assert y.tolist() == [6] * 8


def test_a_background_compile_and_a_closing_model_leave_the_capture_valid(torch, tmp_path):
    model = shapevm.assemble(LAYERS, "cuda", cache_dir=tmp_path)
    doomed = [shapevm.assemble(DOUBLE, "cuda")]
    x = rows(torch, 200)
    doomed[0](x)
    model(rows(torch, 100))
    for _ in range(8):  # The last call starts to compile the exact kernels.
        expected = model(x)

    def work():
        doomed.clear()
        for _ in range(600):
            if model.stats().kernels_compiled_in_background < 2:
                time.sleep(0.05)
        return model(x)

    graph, y = capture(torch, work)
    graph.replay()
    assert torch.equal(y, expected)
    assert model.stats().kernels_compiled_in_background >= 2


def test_an_index_out_of_range_in_a_replay_is_raised_by_the_next_call(torch):
    model = shapevm.assemble(LOOK_UP, "cuda")
    table, ids = rows(torch, 10), torch.tensor([1, 2], device="cuda")
    model(table, ids)
    graph, picked = capture(torch, lambda: model(table, ids))
    ids[1] = 10
    graph.replay()
    assert torch.equal(picked[0], table[1]) and picked[1].isnan().all()
    ids[1] = 9
    with pytest.raises(shapevm.OutOfRangeError, match="index 10"):
        model(table, ids)
    assert torch.equal(model(table, ids), table[ids])
    model.wait()
