"""The quantization operators and the narrow types, against ONNX Runtime and ONNX's evaluator."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from library import ShapeVmError
from ml_dtypes import float8_e4m3fn, float8_e8m0fnu, int4, uint4
from models import assert_same, f32, i64, noise, parse, run_onnxruntime
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator
from runtime_models import Stored, chain, fused, i32, levels, scales, skip_if_emulated, standard

u8, i8 = np.uint8, np.int8
X = noise(2, 6, 10)
TO_F32 = ("Cast", [...], {"to": TensorProto.FLOAT})
NARROW_INTEGERS = ["int2", "uint2", "int4", "uint4"]
NARROW_FLOATS = ["float4_e2m1fn"] + [
    f"float8_{f}" for f in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")
]


@pytest.fixture(autouse=True)
def _quick(request):
    if "run" in request.fixturenames:
        skip_if_emulated(request.getfixturevalue("device"))


def evaluate(model, *inputs):
    feeds = {value.name: x for value, x in zip(model.graph.input, inputs, strict=True)}
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model).run(None, feeds)


def element_type(name):
    return helper.np_dtype_to_tensor_dtype(np.dtype(getattr(ml_dtypes, name)))


def assert_identical(results, expected):
    assert_same(results, expected, rtol=0, atol=0)


def quantized(*shape, dtype=u8, seed=0, around=0.02):
    """Levels, their scale and their zero point."""
    zero = levels(dtype=dtype, seed=seed + 7)
    return (
        levels(*shape, dtype=dtype, seed=seed),
        Stored(scales(around=around, seed=seed)),
        Stored(zero),
    )


def output_of(around, dtype=u8):
    return Stored(f32(around)), Stored(np.asarray(np.iinfo(dtype).min + 121, dtype))


def conv_operands(channels, groups=1, dtype=u8):
    weights = Stored(levels(4, channels // groups, 3, 3, dtype=dtype, seed=1))
    filters = weights, Stored(scales(4)), Stored(np.full(4, np.iinfo(dtype).min + 128, dtype))
    return *quantized(2, channels, 6, 7, dtype=dtype), *filters, *output_of(0.03 * channels, dtype)


# Without VNNI, ONNX Runtime's products of uint8 by int8 saturate. NumPy judges those below.
EXACT = {
    "quantize": standard("QuantizeLinear", X, f32(0.01)),
    "quantize_ties": standard("QuantizeLinear", f32(np.arange(-9, 9) / 2), f32(1), i8(3)),
    "quantize_specials": standard(
        "QuantizeLinear", f32([np.nan, np.inf, -np.inf] * 4), f32(1), i8(3)
    ),
    "quantize_16_bits": standard("QuantizeLinear", X, f32(5e-5), np.int16(-7)),
    "quantize_by_axis": standard("QuantizeLinear", X, scales(10), levels(10), axis=-1),
    "quantize_by_block": standard(
        "QuantizeLinear", X, scales(2, 6, 3), levels(2, 6, 3, dtype=i8), axis=2, block_size=4
    ),
    "quantize_in_runtime_domain": fused("QuantizeLinear", X, f32(1e-4), np.uint16(30000)),
    "quantize_to_int4_and_back": chain(
        ("QuantizeLinear", [X, f32(0.2), Stored(np.asarray(1, int4))], {}),
        ("DequantizeLinear", [..., f32(0.2), Stored(np.asarray(1, int4))], {}),
    ),
    "dequantize_i32": standard("DequantizeLinear", i32([-70000, 3]), scales(2), axis=0),
    "dequantize_halves": standard("DequantizeLinear", levels(5, 7), np.float16(0.013), u8(9)),
    "dequantize_in_runtime_domain": fused("DequantizeLinear", *quantized(3, 5)),
    "dequantize_uint4_by_block": standard(
        "DequantizeLinear",
        *(Stored(levels(37, 5, dtype=uint4)), scales(3, 5), Stored(levels(3, 5, dtype=uint4))),
        axis=0,
        block_size=16,
    ),
    "dynamic_quantize": standard("DynamicQuantizeLinear", X, outputs=3),
    "dynamic_quantize_positive": standard("DynamicQuantizeLinear", X + 9, outputs=3),
    "dynamic_quantize_zeros": standard("DynamicQuantizeLinear", X * 0, outputs=3),
    "matmul_integer_by_column": standard(
        "MatMulInteger", levels(2, 5, 600), Stored(levels(600, 9)), u8(3), Stored(levels(9))
    ),
    "matmul_integer_stacks": standard(
        "MatMulInteger", levels(2, 1, 5, 520), levels(3, 520, 9), u8(250), u8(1)
    ),
    "conv_integer": standard(
        "ConvInteger",
        *(levels(2, 128, 6, 7), levels(4, 64, 3, 3), u8(200), u8(9)),
        group=2,
        pads=[1, 0, 2, 1],
        strides=[2, 1],
    ),
    "conv_integer_depthwise": standard(
        "ConvInteger", levels(1, 3, 9), levels(3, 1, 4), u8(7), group=3, auto_pad="SAME_LOWER"
    ),
    "qlinear_matmul": standard(
        "QLinearMatMul",
        *quantized(2, 5, 300),
        *(Stored(levels(300, 7)), Stored(scales(7)), Stored(levels(7))),
        *output_of(9),
    ),
    "qlinear_conv": standard(
        "QLinearConv", *conv_operands(80), Stored(i32([-9000, 0, 77, 40000])), pads=[1, 1, 1, 1]
    ),
    "qlinear_conv_groups": standard("QLinearConv", *conv_operands(6, 2), group=2, dilations=[2, 1]),
    "gather_bytes": fused(
        "GatherBlockQuantized",
        *(Stored(levels(9, 24)), i64([[8, 0, -2]]), Stored(scales(9, 3)), Stored(levels(9, 2))),
        block_size=16,
    ),
    "gather_bytes_with_no_zero_points": fused(
        "GatherBlockQuantized", Stored(levels(9, 32)), i64([3]), scales(9, 2), block_size=16, bits=8
    ),
    "gather_out_of_range": fused(
        "GatherBlockQuantized",
        Stored(levels(4, 16)),
        i64([[1, 4], [-4, -5]]),
        scales(4, 2),
        block_size=16,
    ),
    "gather_out_of_range_along_columns": fused(
        "GatherBlockQuantized",
        Stored(levels(2, 3, 32, dtype=int4)),
        i64([2, 3]),
        scales(2, 3, 2),
        block_size=16,
        gather_axis=1,
        quantize_axis=2,
    ),
    "gather_int4": fused(
        "GatherBlockQuantized",
        Stored(levels(9, 40, dtype=int4)),
        i64([3, 1]),
        scales(9, 3),
        block_size=16,
    ),
    "gather_uint4": fused(
        "GatherBlockQuantized",
        Stored(levels(9, 32, dtype=uint4)),
        i64(2),
        scales(9, 1),
        block_size=32,
    ),
}


@pytest.mark.parametrize("name", EXACT)
def test_gives_onnxruntimes_very_numbers(run, name):
    assert_identical(run(*EXACT[name]), run_onnxruntime(*EXACT[name]))


def nbits(bits, zero_points=None, bias=None, inner=72, rows=(2, 3), dtype=np.float32):
    blocks = -(-inner // 32)
    stored = [levels(5, blocks, 4 * bits), scales(5, blocks, dtype=dtype), zero_points, None, bias]
    operands = [None if x is None else Stored(x) for x in stored]
    x = noise(*rows, inner, dtype=dtype)
    return fused("MatMulNBits", x, *operands, K=inner, N=5, bits=bits, block_size=32)


def bnb4(kind, **options):
    weights = Stored(levels(5 * 24 // 2)), Stored(scales(8, around=1))
    return fused(
        "MatMulBnb4",
        noise(2, 3, 24),
        *weights,
        K=24,
        N=5,
        block_size=16,
        quant_type=kind,
        **options,
    )


WEIGHTS = Stored(levels(10, 7)), Stored(scales(7)), Stored(levels(7, seed=3))
CLOSE = {
    "nbits_2": nbits(2),
    "nbits_4": nbits(4),
    "nbits_4_vector": nbits(4, inner=64, rows=(1,)),
    "nbits_4_packed_zero_points": nbits(4, levels(5, 2), noise(5)),
    "nbits_4_real_zero_points": nbits(4, scales(5, 3, around=8)),
    "nbits_8": nbits(8, levels(5, 3)),
    "bnb4_float": bnb4(0),
    "bnb4_normal": bnb4(1),
    "dynamic_quantize_matmul": fused("DynamicQuantizeMatMul", X, *WEIGHTS, noise(7)),
    "matmul_integer_to_float": fused(
        "MatMulIntegerToFloat", levels(3, 10), WEIGHTS[0], f32(0.1), WEIGHTS[1], u8(9), WEIGHTS[2]
    ),
    "qgemm_to_floats": fused("QGemm", *quantized(10, 3), *WEIGHTS, transA=1, alpha=0.5),
}


@pytest.mark.parametrize("name", CLOSE)
def test_agrees_with_onnxruntime(run, name):
    assert_same(run(*CLOSE[name]), run_onnxruntime(*CLOSE[name]))


A, B, IMAGE = quantized(3, 20), quantized(20, seed=1), quantized(2, 3, 6, 7, dtype=i8)
REQUANTIZED = {
    "add": fused("QLinearAdd", *A, *B, *output_of(0.05)),
    "add_with_no_zero_point": fused("QLinearAdd", *IMAGE, *IMAGE, Stored(f32(0.07))),
    "average_pool": fused(
        "QLinearAveragePool", *IMAGE, *output_of(0.03, i8), kernel_shape=[3, 2], pads=[1, 0, 1, 1]
    ),
    "concat": fused("QLinearConcat", *output_of(0.03), *A, *quantized(2, 20, seed=2), axis=0),
    "gemm": fused(
        "QGemm", *A, *quantized(7, 20, seed=1), Stored(i32(range(7)) * 999), *output_of(1), transB=1
    ),
    "global_average_pool": fused("QLinearGlobalAveragePool", *IMAGE, *output_of(0.03, i8)),
    "leaky_relu": fused("QLinearLeakyRelu", *A, *output_of(0.01), alpha=0.2),
    "mul": fused("QLinearMul", *A, *B, *output_of(0.2)),
    "sigmoid": fused("QLinearSigmoid", *A, *output_of(0.01)),
    "where": fused("QLinearWhere", noise(3, 20) > 0, *A, *B, *output_of(0.04)),
}
for version in (11, 13):
    REQUANTIZED[f"softmax_{version}"] = chain(
        (
            "com.microsoft.QLinearSoftmax",
            [*quantized(3, 4, 2), Stored(f32(1 / 256)), Stored(u8(0))],
            {"opset": version, "axis": 1},
        )
    )


@pytest.mark.parametrize("name", REQUANTIZED)
def test_rounds_as_onnxruntime_does_but_near_a_tie(run, name):
    [got], [want] = run(*REQUANTIZED[name]), run_onnxruntime(*REQUANTIZED[name])
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    assert len(np.unique(want)) > 3
    difference = np.abs(got.astype(int) - want)
    assert difference.max() <= 1
    assert difference.mean() < 0.02


def test_half_scales_meet_sums_beyond_the_range_of_a_half(run):
    a, b, a_scale, b_scale = levels(3, 64), levels(64, 5), np.float16(1e-4), np.float16(2e-4)
    expected = (i32(a) @ b * float(a_scale) * float(b_scale)).astype(np.float16)
    assert_same(run(*fused("MatMulIntegerToFloat", a, b, a_scale, b_scale)), [expected], 1e-3, 0)


@pytest.mark.parametrize("inner", [1, 258, 259, 521, 1536, 4096])
@pytest.mark.parametrize("b_type", [u8, i8])
def test_an_integer_product_is_exact_beyond_24_bits(run, inner, b_type):
    a = 255 - levels(9, inner) % 2
    b = (levels(inner, 11, seed=1) % 2 + (254 if b_type is u8 else 128)).astype(b_type)
    row_zeros = levels(9) % 2
    expected = (a.astype(np.int32) - row_zeros[:, None]) @ b
    assert_identical(run(*standard("MatMulInteger", a, Stored(b), row_zeros)), [expected])


@pytest.mark.parametrize(
    ("a", "b"), [((600,), (2, 600, 3)), ((2, 3, 600), (600,)), ((3, 0), (0, 2))]
)
def test_an_integer_product_takes_vectors_and_empty_sums(run, a, b):
    a, b = levels(*a), levels(*b, dtype=i8)
    assert_identical(run(*standard("MatMulInteger", a, b)), [a.astype(np.int32) @ b])


@pytest.mark.parametrize(("channels", "window"), [(96, 3), (31, 3), (2, 17)])
def test_an_integer_convolution_is_exact_beyond_24_bits(run, channels, window):
    x = 255 - levels(1, channels, window, window) % 2
    weights = 255 - levels(3, channels, window, window) % 2
    zeros = u8([0, 1, 2])
    sums = (x * (weights.astype(np.int32) - zeros[:, None, None, None])).sum((1, 2, 3), np.int32)
    results = run(*standard("ConvInteger", x, Stored(weights), None, Stored(zeros)))
    assert_identical(results, [sums.reshape(1, 3, 1, 1)])


@pytest.mark.parametrize("name", [*NARROW_INTEGERS, *NARROW_FLOATS, "float8_e8m0fnu"])
def test_every_code_of_a_narrow_type_is_decoded(run, name):
    bits = int(next(filter(str.isdigit, name)))
    codes = (np.arange(3 * 87) % 2**bits).astype(u8).reshape(3, 87).view(getattr(ml_dtypes, name))
    [got] = run(*standard("Cast", Stored(codes), to=TensorProto.FLOAT, opset=25))
    want = codes.astype(np.float32)
    assert_identical([got], [want])
    assert np.array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


def test_a_narrow_tensor_may_list_its_values(run_cpu):
    model, *_ = standard("Cast", Stored(f32(0)), to=TensorProto.INT32)
    listed = helper.make_tensor("x0_0", TensorProto.INT4, [3], [-8, 7, -1])
    model.graph.initializer[0].CopyFrom(listed)
    assert_identical(run_cpu(model), [i32([-8, 7, -1])])


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("name", NARROW_FLOATS)
def test_a_cast_rounds_to_a_narrow_float(run, name, saturate):
    halves = np.arange(0, 2**16, 16, dtype=np.uint16).view(np.float16).astype(np.float32)
    with np.errstate(invalid="ignore"):  # Every tie, and both of its neighbors.
        x = np.stack([halves, np.nextafter(halves, 0), np.nextafter(halves, halves * 2)])
    case = chain(("Cast", [x], {"to": element_type(name), "saturate": saturate}), TO_F32, opset=25)
    assert_identical(run(*case), evaluate(*case))


@pytest.mark.parametrize(
    ("mode", "exponents"),
    [
        ("up", [-127, -127, -127, -126, 0, 0, 1, 1, 2, 127, np.nan]),
        ("down", [-127, -127, -127, -127, -1, 0, 0, 0, 1, 127, np.nan]),
        ("nearest", [-127, -127, -127, -127, -1, 0, 0, 1, 2, 127, np.nan]),
    ],
    ids=["up", "down", "nearest"],
)
def test_a_cast_rounds_to_a_power_of_two(run, mode, exponents):
    """Before onnx 1.24, its evaluator misrounds subnormals: it moves 2^-127 itself up."""
    x = f32([0, 2**-130, 2**-127, 1.4 * 2**-127, 0.7, 1, 1.49, 1.5, 3.1, 3e38, np.nan])
    to = {"to": TensorProto.FLOAT8E8M0, "round_mode": mode}
    case = chain(("Cast", [x], to), TO_F32, opset=25)
    assert_identical(run(*case), [f32(np.exp2(exponents))])


def test_a_power_of_two_out_of_range_is_nan_unless_it_saturates(run):
    to = {"to": TensorProto.FLOAT8E8M0, "saturate": 0}
    case = chain(("Cast", [f32([0, 3, 3e38, np.inf])], to), TO_F32, opset=25)
    assert_identical(run(*case), [f32([np.nan, 4, np.nan, np.nan])])


@pytest.mark.parametrize("name", NARROW_INTEGERS)
def test_a_cast_wraps_into_a_narrow_integer(run, name):
    like = Stored(np.zeros(1, getattr(ml_dtypes, name)))
    case = chain(("CastLike", [i32(range(-20, 20)), like], {}), TO_F32, opset=25)
    assert_identical(run(*case), evaluate(*case))


def test_a_cast_rounds_a_float_to_the_nearest_even_narrow_integer(run):
    """As ONNX's page on these types says. Its evaluator truncates."""
    case = chain(("Cast", [f32([2.7, -2.7, 2.5, 3.5, 8.6])], {"to": TensorProto.INT4}), TO_F32)
    assert_identical(run(*case), [f32([3, -3, 2, 4, -7])])


@pytest.mark.parametrize("name", NARROW_INTEGERS + NARROW_FLOATS)
def test_quantizes_to_a_narrow_type(run, name):
    x = X * f32(10) ** f32(np.arange(10) - 4)
    case = chain(
        ("QuantizeLinear", [x, scales(6, around=1)], {"output_dtype": element_type(name)}),
        ("Transpose", [...], {}),
        ("DequantizeLinear", [..., scales(6, around=1)], {}),
        opset=25,
    )
    assert_identical(run(*case), evaluate(*case))


def test_a_zero_point_keeps_its_narrow_type_when_it_moves(run):
    zero = ("Reshape", [Stored(np.zeros((1, 1), int4)), Stored(i64([]))], {})
    case = chain(zero, ("QuantizeLinear", [f32([-99, 3, 99]), f32(1), ...], {}), TO_F32)
    assert_identical(run(*case), [f32([-8, 3, 7])])


def test_dequantizes_by_powers_of_two(run):
    x, scale = X[0].astype(float8_e4m3fn), f32([[0.25, 8]] * 6).astype(float8_e8m0fnu)
    options = {"axis": 1, "block_size": 5, "output_dtype": TensorProto.FLOAT16, "opset": 25}
    results = run(*standard("DequantizeLinear", Stored(x), Stored(scale), **options))
    assert_identical(results, [(f32(x) * f32(scale).repeat(5, 1)).astype(np.float16)])


needs_packing = pytest.mark.skipif(not onnx.defs.has("Pack"), reason="this onnx has no Pack")


@needs_packing
@pytest.mark.parametrize("words", [TensorProto.UINT8, TensorProto.UINT32])
@pytest.mark.parametrize(("radix", "group"), [(2, 1), (8, 1), (256, 1), (3, 5), (5, 3), (3, 39)])
def test_packs_and_unpacks_codes(run, radix, group, words):
    codes = (i32(levels(2, 83, 3)) % radix).astype(u8)
    options = {"radix": radix, "group_size": group, "axis": 1, "opset": 29}
    case = standard("Pack", codes, output_type=words, **options)
    packed = evaluate(*case)
    assert_identical(run(*case), packed)
    assert_identical(run(*standard("Unpack", *packed, Stored(i64(83)), **options)), [codes])


# Elements and bytes in a block.
GGUF = {
    "q1_0": (128, 18), "q2_0": (64, 18), "q4_0": (32, 18), "q4_1": (32, 20), "q5_0": (32, 22),
    "q5_1": (32, 24), "q8_0": (32, 34), "q8_1": (32, 36), "q2_k": (256, 84), "q3_k": (256, 110),
    "q4_k": (256, 144), "q5_k": (256, 176), "q6_k": (256, 210), "q8_k": (256, 292),
    "iq4_nl": (32, 18), "iq4_xs": (256, 136), "tq1_0": (256, 54), "tq2_0": (256, 66),
    "mxfp4": (32, 17), "nvfp4": (64, 36),
}  # fmt: skip


@needs_packing
@pytest.mark.parametrize("name", GGUF)
def test_dequantizes_gguf_blocks(run, name):
    elements, size = GGUF[name]
    blocks = levels(8, size)
    blocks[:4, 0] = [0, 1, 2, 127]  # The scales of mxfp4 and nvfp4 that are special.
    options = {"format": f"gguf:{name}", "shape": [4, 2 * elements], "opset": 29}
    case = standard("DequantizePacked", blocks.ravel(), **options)
    assert_identical(run(*case), evaluate(*case))


NIBBLES = Stored(levels(4, dtype=int4))
REFUSALS = [
    (standard("Cast", X, to=TensorProto.INT4), 'output "y0" cannot be int4'),
    (standard("Neg", NIBBLES), "does not take int4"),
    (standard("BitCast", NIBBLES, to=TensorProto.UINT8, opset=26), "does not take int4"),
    ((parse("g (int4[2] x) => (float[2] y) { y = Cast<to = 1>(x) }"),), "int4 is not supported"),
    (standard("DequantizeLinear", NIBBLES, f32(1), i8(0)), "zero point must have the type"),
    (standard("QuantizeLinear", X, f32(1), i8(0), output_dtype=TensorProto.INT4), "output_dtype"),
    (standard("QuantizeLinear", X, scales(5)), "scale: expected 6 elements, got 5"),
    (standard("QuantizeLinear", X, scales(2, 3, 10), block_size=4), r"expected shape \[2,2,10\]"),
    (standard("MatMulInteger", X, levels(10, 2)), "a: expected int8 or uint8, got float32"),
    (standard("MatMulInteger", levels(2, 3), levels(4, 2)), "inner sizes 3 and 4 differ"),
    (fused("MatMulNBits", X, X, X, None, i32([0]), K=10, N=1), "g_idx is not supported"),
    (fused("MatMulNBits", X, levels(1, 1, 8), f32([1]), K=16, N=1, block_size=16), "attribute K"),
    (fused("GatherBlockQuantized", levels(4, 4), i64(0), scales(4, 1), block_size=0), "positive"),
    (bnb4(1, transB=0), '"transB": only 1 is supported'),
    (standard("Unpack", levels(3), i64(9), bits=3, opset=29), "9 codes take 4 words"),
    (standard("Pack", levels(3), radix=3, group_size=40, opset=29), "does not fit 63 bits"),
    (standard("DequantizePacked", levels(50), format="gguf:iq1_s", shape=[256], opset=29), "iq1_s"),
]


@pytest.mark.parametrize(("case", "words"), REFUSALS, ids=[words for _, words in REFUSALS])
def test_refuses(run_cpu, case, words):
    with pytest.raises(ShapeVmError, match=words):
        run_cpu(*case)
