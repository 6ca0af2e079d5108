"""The single operators that operators.py times."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

Inputs = dict[str, Tensor]
Shape = tuple[int, ...]
Maker = Callable[..., Tensor]


@dataclass(frozen=True)
class Case:
    group: str
    name: str
    target_us: float  # On an H100.
    inputs: Callable[[], Inputs]
    assembly: str  # Statements, joined by "; ", that compute the outputs.
    peer: Callable[..., Tensor | tuple[Tensor, ...]]
    outputs: tuple[str, ...] = ("out",)
    tolerance: float | None = None  # By the result's type, unless given.

    # For where the peer, run in a wider type, does not define the result.
    reference: Callable[..., Tensor | tuple[Tensor, ...]] | None = None


def uniform(*shape: int) -> Tensor:
    return torch.rand(*shape, device="cuda")


def normal(*shape: int, scale: float = 1) -> Tensor:
    return torch.randn(*shape, device="cuda") * scale


def half(*shape: int, scale: float = 1) -> Tensor:
    return normal(*shape, scale=scale).half()


def near_one(*shape: int) -> Tensor:
    return 1 + normal(*shape, scale=0.02)


def along(group: str, op: str, target_us: float, make: Maker, shape: Shape, axis: int) -> Case:
    method, sizes = op.removeprefix("reduce_"), ",".join(map(str, shape))
    name = f"{method} f32 ({sizes})" + (f", axis {axis}" if len(shape) > 1 else "")
    code, peer = f"out = {op}(x, {axis})", getattr(torch, method)
    return Case(group, name, target_us, lambda: {"x": make(*shape)}, code, lambda x: peer(x, axis))


def top_k(name: str, target_us: float, make: Callable[[], Tensor], k: int) -> Case:
    def stable(x: Tensor) -> tuple[Tensor, ...]:
        return tuple(part[..., :k] for part in x.sort(descending=True, stable=True))

    return Case(
        "origin",
        f"top-k f32 {name}, k={k}",
        target_us,
        lambda: {"x": make()},
        f"out, indices = topk(x, {k})",
        lambda x: tuple(x.topk(k)),
        outputs=("out", "indices"),
        tolerance=0,
        reference=stable,
    )


ORIGIN = [
    top_k("(60,1000,1000)", 100, lambda: uniform(60, 1000, 1000), 10),
    top_k("(60,1000,1000) sorted", 400, lambda: uniform(60, 1000, 1000).sort()[0], 10),
    top_k("(60,1000,1000) of 3 values", 400, lambda: (uniform(60, 1000, 1000) * 3).floor(), 10),
    top_k("(60,1000,1000) all equal", 400, lambda: uniform(60, 1000, 1000) * 0, 10),
    top_k("(64,128256)", 40, lambda: uniform(64, 128256), 50),
    top_k("(64,128256) sorted", 160, lambda: uniform(64, 128256).sort()[0], 50),
    top_k("(64,128256) of 3 values", 160, lambda: (uniform(64, 128256) * 3).floor(), 50),
    Case(
        "origin",
        "sort f32 (16384,1024)",
        290,
        lambda: {"x": uniform(16384, 1024)},
        "out = sort(x)",
        lambda x: x.sort()[0],
        tolerance=0,
    ),
    along("origin", "cumprod", 87, near_one, (100800, 300), 1),
    along("origin", "cumsum", 235, uniform, (1 << 26,), 0),
    along("origin", "cumsum", 250, uniform, (16384, 4096), 0),
    Case(
        "origin",
        "adaptive average pool f32 (128,256,56,56) to 5x5",
        170,
        lambda: {"x": uniform(128, 256, 56, 56)},
        "out = adaptive_avg_pool(x, [5, 5])",
        lambda x: functional.adaptive_avg_pool2d(x, 5),
    ),
]

FUSED = [
    Case(
        "fused",
        "gelu(x+bias)*y f16 (8192,8192)",
        140,
        lambda: {"x": half(8192, 8192), "bias": half(8192), "y": half(8192, 8192)},
        "x = add(x, bias); x = gelu(x); out = mul(x, y)",
        lambda x, bias, y: functional.gelu(x + bias) * y,
    ),
    Case(
        "fused",
        "softmax f16 (65536,1024)",
        96,
        lambda: {"x": half(65536, 1024)},
        "out = softmax(x)",
        lambda x: x.softmax(-1),
    ),
    Case(
        "fused",
        "softmax f32 (256,128256)",
        140,
        lambda: {"x": normal(256, 128256)},
        "out = softmax(x)",
        lambda x: x.softmax(-1),
    ),
    Case(
        "fused",
        "layer_norm(x+y) f16 (65536,768)",
        106,
        lambda: {"x": half(65536, 768), "y": half(65536, 768), "w": half(768), "b": half(768)},
        "x = add(x, y); out = layer_norm(x, w, b)",
        lambda x, y, w, b: functional.layer_norm(x + y, (768,), w, b),
    ),
    along("fused", "reduce_sum", 97, uniform, (16384, 4096), 0),
    along("fused", "reduce_sum", 102, uniform, (5000000, 13), 1),
    Case(
        "fused",
        "transpose f32 (8191,8193)",
        235,
        lambda: {"x": uniform(8191, 8193)},
        "out = transpose(x)",
        lambda x: x.t().contiguous(),
        tolerance=0,
    ),
]


def linear(name: str, target_us: float, make: Maker, *sizes: int) -> Case:
    rows, columns, inner = sizes
    return Case(
        "tensor",
        f"matmul {name} {rows}x{columns}x{inner}",
        target_us,
        lambda: {"x": make(rows, inner), "w": make(columns, inner, scale=inner**-0.5)},
        "w = transpose(w); out = matmul(x, w)",
        functional.linear,
    )


def linear_gelu(target_us: float, rows: int) -> Case:
    return Case(
        "tensor",
        f"matmul f16 {rows}x3072x768, bias, GELU",
        target_us,
        lambda: {"x": half(rows, 768), "w": half(3072, 768, scale=768**-0.5), "b": half(3072)},
        "w = transpose(w); x = matmul(x, w); x = add(x, b); out = gelu(x)",
        lambda x, w, b: functional.gelu(functional.linear(x, w, b)),
    )


def convolve_channels_last(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    y = functional.conv2d(x.permute(0, 3, 1, 2), w.permute(0, 3, 1, 2), b, padding=1)
    return y.relu().permute(0, 2, 3, 1)


TENSOR = [
    linear("f16", 185, half, 4096, 4096, 4096),
    linear_gelu(44, 4096),
    linear_gelu(6.9, 128),
    linear("f16", 43, half, 1, 14336, 4096),
    linear("f32", 1500, normal, 4096, 4096, 4096),
    Case(
        "tensor",
        "conv 3x3 f16 (32,128,28,28) to 128, channels last, bias, ReLU",
        23,
        lambda: {"x": half(32, 28, 28, 128), "w": half(128, 3, 3, 128, scale=0.03), "b": half(128)},
        "x = transpose(x, [0, 3, 1, 2]); w = transpose(w, [0, 3, 1, 2]); "
        "x = conv(x, w, b, pads=[1, 1, 1, 1]); x = relu(x); out = transpose(x, [0, 2, 3, 1])",
        convolve_channels_last,
    ),
    Case(
        "tensor",
        "attention f16 (4,16,2048,128), causal",
        160,
        lambda: {name: half(4, 16, 2048, 128) for name in "qkv"},
        "out = attention(q, k, v, causal=true)",
        lambda q, k, v: functional.scaled_dot_product_attention(q, k, v, is_causal=True),
        tolerance=1e-2,  # The weights are rounded to f16 for the second product.
    ),
]

CASES = ORIGIN + FUSED + TENSOR
