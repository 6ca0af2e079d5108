"""What quantized and fused operators launch, and the memory that they take."""

import json

import numpy as np
import onnx
import pytest
from ml_dtypes import float8_e4m3fn, int4, uint4
from models import i64, noise
from onnx import TensorProto
from runtime_models import Decoder, Stored, chain, fused, levels, scales, standard

f16 = np.float16


@pytest.fixture
def launches(tool, tmp_path):
    def plan(model, *_, flags=()):
        onnx.save(model, tmp_path / "model.onnx")
        done = tool("vmc")(tmp_path / "model.onnx", "--target", "sm_90", "--plan", *flags)
        return json.loads(done.stdout)["launches"]

    return plan


def families(launches):
    return [launch["kernel"].split("_")[0] for launch in launches]


X = noise(2, 128, 256, dtype=f16)
ROW, MATRIX = Stored(noise(256, dtype=f16)), Stored(noise(256, 256, dtype=f16))
PROJECTION = Stored(noise(256, 768, dtype=f16)), Stored(noise(768, dtype=f16))
TABLE = Stored(noise(128, 32, dtype=f16))
POSITIONS = i64([range(128)] * 2)
PRODUCT = ("MatMul", [X, MATRIX], {})
HEADS = {"q_num_heads": 4, "kv_num_heads": 4, "opset": 23}

# A fused form, its standard form, and the families of the kernels that both launch.
FORMS = {
    "bias_gelu": (
        chain(PRODUCT, ("com.microsoft.BiasGelu", [..., ROW], {})),
        chain(PRODUCT, ("Add", [..., ROW], {}), ("Gelu", [...], {})),
        ["matmul"],
    ),
    "fast_gelu": (
        chain(PRODUCT, ("com.microsoft.FastGelu", [...], {})),
        chain(PRODUCT, ("Gelu", [...], {"approximate": "tanh"})),
        ["matmul"],
    ),
    "quick_gelu": (
        chain(PRODUCT, ("com.microsoft.QuickGelu", [...], {})),
        chain(PRODUCT, ("Swish", [...], {"alpha": 1.702}), opset=24),
        ["matmul"],
    ),
    "skip_norm": (
        fused("SkipLayerNormalization", X, X, ROW, ROW),
        chain(("Add", [X, X], {}), ("LayerNormalization", [..., ROW, ROW], {})),
        ["reduce"],
    ),
    "skip_simplified_norm": (
        fused("SkipSimplifiedLayerNormalization", X, X, ROW),
        chain(("Add", [X, X], {}), ("RMSNormalization", [..., ROW], {}), opset=23),
        ["reduce"],
    ),
    "rotary": (
        fused("RotaryEmbedding", X, POSITIONS, TABLE, TABLE),
        standard("RotaryEmbedding", X, TABLE, TABLE, POSITIONS, num_heads=4, opset=23),
        ["map"],
    ),
    "multi_head": (
        fused("MultiHeadAttention", X, X, X, num_heads=4, unidirectional=1),
        standard("Attention", X, X, X, is_causal=1, **HEADS),
        ["attention"],
    ),
    "grouped_prompt": (
        fused(
            "GroupQueryAttention",
            *(X, X, X, None, None, np.int32([127, 127]), Stored(np.int32(128))),
            num_heads=4,
            kv_num_heads=4,
        ),
        standard("Attention", X, X, X, is_causal=1, **HEADS),
        ["attention"],
    ),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_fused_operator_launches_what_its_standard_form_does(launches, name):
    ours, standard_form, expected = FORMS[name]
    plan = launches(*ours)
    assert families(plan) == expected
    assert plan == launches(*standard_form)


def test_attention_with_its_projection_and_padding_is_two_launches(launches):
    case = fused("Attention", X, *PROJECTION, np.int32([128, 70]), num_heads=4)
    assert families(launches(*case)) == ["matmul", "attention"]


def test_embeddings_and_their_norm_are_one_launch(launches):
    ids = np.int32(POSITIONS)
    case = fused("EmbedLayerNormalization", ids, ids, MATRIX, MATRIX, MATRIX, ROW, ROW)
    assert families(launches(*case)) == ["reduce"]


def test_a_norm_finds_the_extremes_for_the_quantization_after_it(launches):
    norm = ("LayerNormalization", [noise(128, 256), Stored(noise(256))], {})
    case = chain(norm, ("DynamicQuantizeLinear", [...], {}))
    assert families(launches(*case)) == ["reduce", "reduce", "map"]


@pytest.mark.parametrize(
    ("case", "kernel"),
    [
        (
            standard("MatMulInteger", levels(128, 1024), Stored(levels(1024, 256)), np.uint8(3)),
            "matmul_packed",
        ),
        (
            standard(
                "ConvInteger", levels(1, 64, 28, 28), Stored(levels(64, 64, 3, 3)), pads=[1] * 4
            ),
            "matmul_wgmma",
        ),
    ],
    ids=["matmul", "conv"],
)
def test_an_integer_product_runs_on_tensor_cores(launches, case, kernel):
    kernels = [launch["kernel"] for launch in launches(*case)]
    assert [name for name in kernels if name.startswith("matmul")] == [kernel]


def test_a_decode_step_reads_no_data_and_writes_its_caches_in_place(launches):
    """vmc refuses to plan a call whose course depends on data."""
    decoder = Decoder(f16)
    flags = ["--shape", "input_ids=1x1", "--shape", "mask=1x64"]
    for name in decoder.caches:
        flags += ["--shape", f"past_{name}=1x2x64x32", "--tie", f"present_{name}=past_{name}"]
    plan = families(launches(decoder.model, flags=flags))
    assert plan.count("attention") == Decoder.LAYERS
    assert plan.count("scatter") == Decoder.LAYERS
    assert plan.count("map") == 0


SIZE = 512


def dequantized(weights, *parameters, **attributes):
    step = ("DequantizeLinear", [Stored(weights), *map(Stored, parameters)], attributes)
    return lambda x: chain(step, ("MatMul", [x, ...], {}))


def integer_product(x):
    weights = Stored(levels(SIZE, SIZE, dtype=np.int8)), Stored(scales(SIZE))
    return fused("DynamicQuantizeMatMul", x.astype(np.float32), *weights)


def nbits(x):
    weights = Stored(levels(SIZE, SIZE // 32, 16)), Stored(scales(SIZE, SIZE // 32, dtype=f16))
    return fused("MatMulNBits", x, *weights, K=SIZE, N=SIZE, bits=4, block_size=32)


def bnb4(x):
    weights = Stored(levels(SIZE * SIZE // 2)), Stored(scales(SIZE * SIZE // 64, dtype=f16))
    return fused("MatMulBnb4", x, *weights, K=SIZE, N=SIZE, block_size=64, quant_type=1)


def gguf(x):
    blocks = levels(SIZE * SIZE // 32, 18)
    blocks[:, 1] = 0x24  # Scales near 0.02.
    options = {"format": "gguf:q4_0", "shape": [SIZE, SIZE], "output_dtype": TensorProto.FLOAT16}
    step = ("DequantizePacked", [Stored(blocks.ravel())], options)
    return chain(step, ("Gemm", [x, ...], {"transB": 1}), opset=29)


BY_BLOCK = scales(SIZE // 32, SIZE, dtype=f16)
PACKED = {
    "uint8": dequantized(levels(SIZE, SIZE), scales(SIZE, dtype=f16), levels(SIZE)),
    "int4": dequantized(levels(SIZE, SIZE, dtype=int4), BY_BLOCK, axis=0, block_size=32),
    "uint4": dequantized(
        *(levels(SIZE, SIZE, dtype=uint4), BY_BLOCK, levels(*BY_BLOCK.shape, dtype=uint4)),
        axis=0,
        block_size=32,
    ),
    "float8": dequantized(noise(SIZE, SIZE).astype(float8_e4m3fn), f16(0.5)),
    "integer": integer_product,
    "nbits": nbits,
    "bnb4": bnb4,
    "gguf": gguf,
}


@pytest.mark.parametrize("rows", [1, 16])
@pytest.mark.parametrize("name", sorted(PACKED.keys() - {"integer"}))
def test_weights_are_unpacked_by_the_kernel_that_multiplies(launches, name, rows):
    family = "reduce" if rows == 1 and name in ("float8", "int4", "uint4") else "matmul"
    assert families(launches(*PACKED[name](noise(rows, SIZE, dtype=f16)))) == [family]


@pytest.mark.integration
@pytest.mark.parametrize("name", PACKED)
def test_weights_stay_packed_on_the_device(vmrun_cuda, tmp_path, name):
    model, x = PACKED[name](noise(16, SIZE, dtype=f16))
    onnx.save(model, tmp_path / "model.onnx")
    result = vmrun_cuda.run(tmp_path / "model.onnx", {model.graph.input[0].name: x}, "--check")
    as_halves = 2 * SIZE * SIZE
    assert result.stats["peak_device_bytes"] < model.ByteSize() + as_halves
