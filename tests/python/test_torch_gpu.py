"""Full-size operators and models on a real GPU, beside PyTorch. `-s` shows their latencies."""

import copy
import ctypes
import statistics
import time

import pytest

import shapevm

torch = pytest.importorskip("torch")
assert_close = torch.testing.assert_close

pytestmark = [pytest.mark.integration, pytest.mark.gpu]


@pytest.fixture(autouse=True)
def _inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def run_in_one_launch(module, x):
    model = shapevm.from_torch(torch.export.export(module, (x,)))
    results = model(x)
    assert (model.device, model.stats().launches) == ("cuda:0", 1)
    return results


class TopK(torch.nn.Module):
    def forward(self, x):
        return torch.topk(x, 10)


class Cumprod(torch.nn.Module):
    def forward(self, x):
        return torch.cumprod(x, 1)


def test_topk():
    x = torch.randn(60, 1000, 1000, device="cuda")
    values, indices = run_in_one_launch(TopK(), x)
    assert torch.equal(values, x.topk(10).values)
    # PyTorch's top-k leaves the order of ties open, but its stable sort does not.
    assert torch.equal(indices, x.argsort(descending=True, stable=True)[..., :10])


@pytest.mark.parametrize("shape", [(65536, 1), (100800, 300)])
def test_cumprod(shape):
    x = torch.rand(shape, device="cuda") * 0.2 + 0.9
    wanted = x.double().cumprod(1).float()
    assert_close(run_in_one_launch(Cumprod(), x), wanted, atol=0, rtol=shape[1] * 2**-24)


@pytest.mark.parametrize(
    ("size", "pooled"), [(8, 1), (8, 2), (8, 3), (8, 4), (8, 5), (16, 3), (7, 1), (7, 3)]
)
def test_adaptive_pool(size, pooled):
    module, x = torch.nn.AdaptiveAvgPool2d(pooled), torch.randn(2, 512, size, size, device="cuda")
    assert_close(run_in_one_launch(module, x), module(x))


def resnet():
    from transformers import ResNetConfig, ResNetModel

    module = ResNetModel(ResNetConfig()).cuda()
    # As after training: the statistics of a batch, and weak residual branches.
    for name, layer in module.named_modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            layer.weight.fill_(0.2 if name.endswith("layer.2.normalization") else 1.0)
    module.train()(torch.randn(4, 3, 224, 224, device="cuda"))
    return module, lambda: {"pixel_values": torch.randn(1, 3, 224, 224, device="cuda").half()}


def bert():
    from transformers import BertConfig, BertModel

    def inputs():
        mask = (torch.arange(128, device="cuda") < 100).long()[None]
        return {"input_ids": torch.randint(30000, (1, 128), device="cuda"), "attention_mask": mask}

    return BertModel(BertConfig()).cuda(), inputs


def cuda_state():
    context = ctypes.c_void_p()
    assert ctypes.CDLL("libcuda.so.1").cuCtxGetCurrent(ctypes.byref(context)) == 0
    return context.value, torch.cuda.current_device(), torch.cuda.current_stream()


def latency_us(function, inputs):
    times = []
    for _ in range(60):
        torch.cuda.synchronize()
        start = time.perf_counter()
        function(**inputs)
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[20:]) * 1e6


@pytest.mark.parametrize("build", [resnet, bert])
@pytest.mark.parametrize("freeze", [False, True])
def test_a_whole_model_under_torch_compile(build, freeze, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    module, make_inputs = build()
    module = module.eval().half()
    exact = copy.deepcopy(module).double()

    def check(got, inputs):
        wide = {name: x.double() if x.is_floating_point() else x for name, x in inputs.items()}
        for name, wanted in exact(**wide).items():
            assert got[name].dtype == torch.float16
            assert (got[name] - wanted).norm() <= 2 * (module(**inputs)[name] - wanted).norm(), name

    torch.compiler.reset()
    inputs = make_inputs()
    before, state = module(**inputs), cuda_state()
    backend, options = shapevm.torch.backend, {"strict": True, "freeze": freeze}
    function = torch.compile(module, backend=backend, fullgraph=True, options=options)
    models, run = [], shapevm.Model.run
    with monkeypatch.context() as patch:
        patch.setattr(
            shapevm.Model, "run", lambda m, x, out: models.append(m) or run(m, x, out=out)
        )
        check(function(**inputs), inputs)
        check(function(**inputs), inputs)
    assert models[0] is models[1]
    assert (len(models[0].inputs) == len(inputs)) == freeze
    assert cuda_state() == state

    # The inputs arrive late on the side stream, so that work on any other stream reads zeros.
    late, side = make_inputs(), torch.cuda.Stream()
    given = {name: torch.zeros_like(x) for name, x in late.items()}
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        side_state = cuda_state()
        torch.cuda._sleep(200_000_000)
        for name, x in late.items():
            given[name].copy_(x)
        got = {name: x.clone() for name, x in function(**given).items()}
        assert cuda_state() == side_state
    side.synchronize()
    check(got, late)

    assert cuda_state() == state
    assert_close(dict(module(**inputs)), dict(before), atol=0, rtol=0)
    ahead = shapevm.from_torch(module, (), inputs)
    check(ahead(**inputs), inputs)
    peers = {"torch.compile with ShapeVM": function, "from_torch": ahead, "eager": module}
    times = ", ".join(f"{name} {latency_us(each, inputs):.0f} us" for name, each in peers.items())
    print(f"\n{build.__name__}, {freeze=}, {models[0].stats().launches} launches: {times}")
