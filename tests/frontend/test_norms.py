"""Norms as exporters write them: spelled out in halves, and followed by other work."""

import math

import numpy as np
import onnx.parser
import pytest
from models import assert_same, everywhere, noise


def parse(x, body, stored=""):
    """A model from x to y, with the last axis as `axes`."""
    kind = {np.float16: "float16", np.float32: "float"}[x.dtype.type]
    return onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21]>
        graph ({kind}{list(x.shape)} x) => ({kind}{list(x.shape)} y)
        <int64[1] axes = {{-1}} {stored}> {{ {body} }}""")


def rms_norm(x):
    return x / np.sqrt(np.mean(x**2, -1, keepdims=True))


def layer_norm(x):
    return rms_norm(x - x.mean(-1, keepdims=True))


def layer_norm_of_halves(x):
    """The mean is a half, as the graph says."""
    return rms_norm(x - x.mean(-1, keepdims=True).astype(np.float16))


def l2_norm(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


SCALARS = "two = CastLike(f2, x) epsilon = CastLike(small, x) power = CastLike(root, x)"
SPELLINGS = {
    "mul": (rms_norm, "s = Mul(x, x) m = ReduceMean(s, axes) r = Sqrt(m) y = Div(x, r)"),
    "pow_reciprocal": (
        rms_norm,
        "s = Pow(x, two) m = ReduceMean(s, axes) e = Add(m, epsilon) r = Sqrt(e) "
        "i = Reciprocal(r) y = Mul(i, x)",
    ),
    "sum_by_count": (
        rms_norm,
        "s = Mul(x, x) t = ReduceSum<keepdims=0>(s, axes) n = Shape<start=-1>(x) "
        "c = CastLike(n, x) m = Div(t, c) u = Unsqueeze(m, axes) r = Pow(u, power) y = Mul(x, r)",
    ),
    "centered": (
        layer_norm_of_halves,
        "u = ReduceMean(x, axes) d = Sub(x, u) again = Sub(x, u) s = Mul(d, again) "
        "v = ReduceMean(s, axes) e = Add(v, epsilon) r = Sqrt(e) y = Div(d, r)",
    ),
    "moments": (
        layer_norm_of_halves,
        "u = ReduceMean(x, axes) s = Mul(x, x) m = ReduceMean(s, axes) uu = Mul(u, u) "
        "v = Sub(m, uu) p = Max(v, epsilon) r = Sqrt(p) d = Sub(x, u) y = Div(d, r)",
    ),
    "reduce_l2": (
        l2_norm,
        "n = ReduceL2(x, axes) c = Clip(n, epsilon) z = Shape(x) e = Expand(c, z) y = Div(x, e)",
    ),
    "sum_square": (l2_norm, "s = ReduceSumSquare(x, axes) r = Sqrt(s) y = Div(x, r)"),
    "abs_pow": (
        l2_norm,
        "a = Abs(x) s = Pow(a, two) t = ReduceSum(s, axes) r = Sqrt(t) y = Div(x, r)",
    ),
}


@everywhere
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_norm_spelled_out_in_halves_does_not_overflow(run, spelling):
    norm, body = SPELLINGS[spelling]
    x = (6000 * noise(3, 257) + 500).astype(np.float16)
    stored = ", float f2 = {2}, float small = {1e-3}, float root = {-0.5}"
    expected = norm(x.astype(float)).astype(np.float16)
    assert_same(run(parse(x, f"{SCALARS} {body}", stored), x), [expected], 2e-3, 1e-6)


@everywhere
def test_an_explicit_cast_of_squares_still_rounds(run):
    x = np.float16([[300, 3]])
    body = """w = Cast<to=1>(x) s = Mul(w, w) h = Cast<to=10>(s) rounded = Sqrt(h)
        same = Mul(x, x) kept = Sqrt(same) y = Add(rounded, kept)"""
    assert_same(run(parse(x, body), x), [np.float16([[np.inf, 6]])], 0, 0)


@everywhere
def test_gelu_after_a_norm_of_odd_rows(run):
    x = noise(8, 159)
    body = "n = Shape<start=-1>(x) g = Expand(one, n) z = LayerNormalization(x, g) y = Gelu(z)"
    z = layer_norm(x.astype(float))
    expected = z * (1 + np.vectorize(math.erf)(z / math.sqrt(2))) / 2
    results = run(parse(x, body, ", float one = {1}"), x)
    assert_same(results, [expected.astype(np.float32)], 1e-4, 1e-5)
