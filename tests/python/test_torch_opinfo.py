"""PyTorch's own samples of its operators (OpInfo): each gives eager's result, or is refused.

By default it takes a few operators of each kind, none of which may be refused. With
SHAPEVM_TEST_SLOW=1 it takes them all, in every type, and skips those that are refused.
"""

import os
import re

import pytest

import shapevm

torch = pytest.importorskip("torch")
from torch.testing._internal.common_methods_invocations import op_db  # noqa: E402
from torch.testing._internal.opinfo import core  # noqa: E402
from torch.utils import _pytree as pytree  # noqa: E402

pytestmark = [pytest.mark.integration, pytest.mark.filterwarnings("ignore")]

EVERYTHING = os.getenv("SHAPEVM_TEST_SLOW") == "1"
QUICK = {
    torch.float32: """
        addbmm argmax as_strided atan2 bucketize cdist cummax diagonal_scatter digamma
        div.floor_rounding erfinv fft.irfft2 gather index_put index_reduce.mean lgamma log2 logdet
        logaddexp masked_scatter median nextafter nn.functional.avg_pool2d
        nn.functional.conv_transpose2d nn.functional.embedding_bag nn.functional.grid_sample
        nn.functional.interpolate.bicubic nn.functional.max_pool2d nn.functional.pad.reflect
        scatter_reduce.amax slice_scatter special.i1e unfold var_mean
        """,
    torch.float16: "add nn.functional.conv_transpose2d nn.functional.layer_norm pow softmax sum",
    torch.bfloat16: "cumsum mul nn.functional.group_norm",
    torch.int64: "bincount div.floor_rounding linspace prod remainder searchsorted",
}
# Their results are random, or not initialized.
UNDEFINED = re.compile(
    r"empty|rand|dropout|jiterator|rrelu|fractional_max_pool|_lowrank|^resize_"
    r"|^(bernoulli|cauchy|exponential|geometric|log_normal|multinomial|normal|uniform)\b"
)
# PyTorch's default for these is unstable, and halves and integers have many ties.
UNSTABLE = {"argsort", "kthvalue", "sort", "topk"}
TOLERANCES = {torch.float64: 1e-6, torch.float32: 2e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}
MAX_SAMPLES = 20 if EVERYTHING else 6

# OpInfo's numbers lie within [-9, 9], where a formula that overflows or cancels still looks right.
EDGES = [0, *(sign * x for x in (1e-4, 0.5, 1, 2, 3, 20, 100, 1e4) for sign in (1, -1))]

CASES = [
    pytest.param(op, dtype, id=f"{op.full_name}-{str(dtype).removeprefix('torch.')}")
    for dtype, names in QUICK.items()
    for op in op_db
    if op.supports_dtype(dtype, "cpu") and not UNDEFINED.search(op.full_name)
    if dtype == torch.float32 or op.full_name not in UNSTABLE
    if EVERYTHING or op.full_name in names.split()
]


def samples_of(op, dtype):
    torch.manual_seed(0)
    given = list(op.sample_inputs("cpu", dtype))
    samples = given[:: max(1, -(-len(given) // MAX_SAMPLES))]
    edges = torch.tensor(EDGES).to(dtype)
    if dtype != torch.float32:
        return samples
    if isinstance(op, core.UnaryUfuncInfo) and not op.sample_kwargs("cpu", dtype, edges)[0]:
        samples.append(core.SampleInput(edges))
    elif isinstance(op, core.BinaryUfuncInfo):
        x, y = torch.cartesian_prod(edges, edges[1:]).T
        samples.append(core.SampleInput(x, y, **op.sample_kwargs("cpu", dtype, x)[0]))
    return samples


class Samples(torch.nn.Module):
    """Calls an operator on each sample. The samples' tensors are the module's arguments."""

    def __init__(self, op, samples):
        super().__init__()
        self.op = op
        self.leaves, self.tree = pytree.tree_flatten([(x.input, x.args, x.kwargs) for x in samples])

    def arguments(self):
        return tuple(x.detach().clone() for x in self.leaves if torch.is_tensor(x))

    def forward(self, *tensors):
        given = iter(tensors)
        calls = self.tree.unflatten([next(given) if torch.is_tensor(x) else x for x in self.leaves])
        return [pytree.tree_leaves(self.op(x, *args, **kwargs)) for x, args, kwargs in calls]


def difference(got, wanted):
    """How two lists of results differ, if they do."""
    try:
        for ours, theirs in zip(got, wanted, strict=True):
            tolerance = TOLERANCES.get(getattr(theirs, "dtype", None), 0)
            torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance, equal_nan=True)
    except AssertionError as error:
        return str(error)
    return None


def test_the_quick_sample_names_operators_that_exist():
    found = {(case.values[0].full_name, case.values[1]) for case in CASES}
    assert {(name, dtype) for dtype, names in QUICK.items() for name in names.split()} <= found


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("op", "dtype"), CASES)
@torch.no_grad()
def test_an_operator_is_right_or_refused(op, dtype, place):
    module = Samples(op, samples_of(op, dtype))
    may_refuse = op.full_name not in QUICK[dtype].split()
    try:
        wanted = module(*module.arguments())
        program = torch.export.export(module, module.arguments())
    except Exception as error:
        if may_refuse:
            pytest.skip(f"PyTorch cannot export it: {type(error).__name__}")
        raise
    try:
        got = shapevm.from_torch(program, device=place)(*module.arguments())
    except shapevm.Error as error:
        if may_refuse:
            pytest.skip(f"refused: {error}")
        raise
    # Some of PyTorch's kernels round halves between their steps, and so miss by more than we do.
    exact = wanted
    if dtype in (torch.float16, torch.bfloat16) and any(map(difference, got, wanted)):
        exact = module(*(x.double() if x.dtype == dtype else x for x in module.arguments()))
        exact = pytree.tree_map(lambda x, like: x.to(like.dtype), exact, wanted)
    for number, (ours, theirs, best) in enumerate(zip(got, wanted, exact, strict=True)):
        assert not (difference(ours, theirs) and difference(ours, best)), f"sample {number}"
