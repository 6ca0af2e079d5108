"""What ONNX's node tests leave out: the older forms of operators, and operators with no case."""

import numpy as np
import pytest
from library import ShapeVmError
from models import assert_same, f32, i64, noise, run_onnxruntime, single, wrap
from onnx import TensorProto, helper, numpy_helper

X = noise(2, 3, 4)
IMAGE = noise(2, 3, 7, 9)
REGIONS = f32([[0, 0, 0, 17, 13], [1, 3, 1, 9, 5], [1, 5, 5, 5, 5], [0, -9, 8, 40, 30]])


def statistics(*shape):
    return [np.abs(noise(*shape, seed=seed)) + f32(0.5) for seed in range(4)]


AGREE_WITH_ONNXRUNTIME = {
    "batch_norm_7": single("BatchNormalization", X, *statistics(3), opset=7),
    "batch_norm_7_per_element": single(
        "BatchNormalization", X, *statistics(3, 4), opset=7, spatial=0
    ),
    "clip_6": single("Clip", X, opset=7, min=-0.5, max=0.25),
    "clip_6_from_below": single("Clip", X, opset=10, min=0.0),
    "clip_of_a_scalar_by_vectors": single("Clip", f32(2), f32([0]), f32([1])),
    "constant_of_shape_default": single("ConstantOfShape", i64([2, 3])),
    "dropout_7": single("Dropout", X, opset=7, ratio=0.3),
    "eye_like_keeps_the_type": single("EyeLike", np.zeros((3, 4), np.int32), k=1),
    "global_lp_pool": single("GlobalLpPool", IMAGE, p=3),
    "hardmax_11_merges_axes": single("Hardmax", X, opset=11),
    "log_softmax_11_merges_axes": single("LogSoftmax", X, opset=11, axis=-2),
    "max_roi_pool": single("MaxRoiPool", IMAGE, REGIONS, pooled_shape=[2, 4], spatial_scale=0.5),
    "pad_2": single("Pad", X, opset=7, pads=[0, 1, 2, 0, 0, 1], value=1.5),
    "pad_2_reflect": single("Pad", X, opset=10, pads=[0, 1, 2, 0, 0, 1], mode="reflect"),
    "reduce_mean_13": single("ReduceMean", X, opset=13, axes=[0, -1], keepdims=0),
    "reduce_sum_11": single("ReduceSum", X, opset=11, axes=[1]),
    "resize_10_linear": single("Resize", IMAGE, f32([1, 1, 1.7, 0.6]), opset=10, mode="linear"),
    "resize_10_nearest": single("Resize", IMAGE, f32([1, 1, 1.7, 0.6]), opset=10),
    "resize_11_with_empty_scales": single(
        "Resize", IMAGE, f32([]), f32([]), [2, 3, 4, 13], opset=11, mode="linear"
    ),
    "resize_11_tf_nearest": single(
        "Resize",
        *(IMAGE, f32([]), f32([]), [2, 3, 3, 2]),
        opset=11,
        coordinate_transformation_mode="tf_half_pixel_for_nn",
    ),
    "slice_1": single("Slice", X, opset=9, starts=[1, -3], ends=[1000, -1], axes=[1, 2]),
    "softmax_11_merges_axes": single("Softmax", X, opset=11),
    "softmax_11_of_nothing": single("Softmax", noise(2, 0, 3), opset=11),
    "split_11": single("Split", X, outputs=2, opset=11, axis=-1, split=[1, 3]),
    "split_11_evenly": single("Split", X, outputs=3, opset=11, axis=1),
    "squeeze_11": single("Squeeze", noise(1, 3, 1), opset=11, axes=[-1]),
    "squeeze_11_all": single("Squeeze", noise(1, 3, 1), opset=11),
    "topk_1": single("TopK", X, outputs=2, opset=9, k=2, axis=1),
    "unsqueeze_11": single("Unsqueeze", X, opset=11, axes=[4, 0]),
    "upsample_7": single("Upsample", IMAGE, opset=7, scales=[1.0, 1.0, 2.0, 1.5]),
    "upsample_9_linear": single("Upsample", IMAGE, f32([1, 1, 2, 3]), opset=9, mode="linear"),
}


@pytest.mark.parametrize("name", AGREE_WITH_ONNXRUNTIME)
def test_agrees_with_onnxruntime(run, name):
    case = AGREE_WITH_ONNXRUNTIME[name]
    assert_same(run(*case), run_onnxruntime(*case))


def test_group_normalization_18_scales_whole_groups(run):
    x, scale, bias = noise(2, 6, 5), f32([2, 3]), f32([-1, 1])
    groups = x.reshape(2, 2, 15)
    normal = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    expected = (normal * scale[:, None] + bias[:, None]).reshape(x.shape)
    case = single("GroupNormalization", x, scale, bias, opset=18, num_groups=2)
    assert_same(run(*case), [expected])


def test_dropout_7_has_a_mask_of_the_input_type(run_cpu):
    assert_same(run_cpu(*single("Dropout", X, outputs=2, opset=7)), [X, np.ones_like(X)])


def test_layer_normalization_gives_statistics_of_the_stash_type(run_cpu):
    x = noise(2, 5, dtype=np.float64)
    _, mean = run_cpu(*single("LayerNormalization", x, np.ones(5), outputs=2))
    assert_same([mean], [f32(x.mean(1, keepdims=True))])


def test_outputs_may_be_omitted(run_cpu):
    split = helper.make_node("Split", ["x"], ["", "part", "", ""], axis=2, num_outputs=4)
    pool = helper.make_node("MaxPool", ["part"], ["y", ""], kernel_shape=[1])
    assert_same(run_cpu(wrap([split, pool], {"x": X}, ["y"]), X), [X[..., 1:2]])


def sparse(indices):
    values = numpy_helper.from_array(f32([5, 7]), "values")
    return helper.make_sparse_tensor(values, numpy_helper.from_array(i64(indices)), [2, 3])


@pytest.mark.parametrize(
    ("attribute", "value", "expected"),
    [
        ("value_int", 0, i64(0)),
        ("value_ints", [-1, 2**40], i64([-1, 2**40])),
        ("value_float", 1.5, f32(1.5)),
        ("value_floats", [0.5, -2.0], f32([0.5, -2])),
        ("sparse_value", sparse([1, 5]), f32([[0, 5, 0], [0, 0, 7]])),
        ("sparse_value", sparse([[0, 1], [1, 2]]), f32([[0, 5, 0], [0, 0, 7]])),
    ],
)
def test_every_form_of_constant(run_cpu, attribute, value, expected):
    assert_same(run_cpu(*single("Constant", **{attribute: value})), [expected])


def test_an_initializer_may_be_sparse(run_cpu):
    model = wrap([], {}, ["values"])
    model.graph.sparse_initializer.append(sparse([0, 4]))
    assert_same(run_cpu(model), [f32([[5, 0, 0], [0, 7, 0]])])


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (single("Relu", X, slope=2.0), 'the attribute "slope" is not supported'),
        (single("Softmax", X, axis=1.0), '"axis": expected an integer, got a float'),
        (single("Gather", X, [0], axis=1.5), "axis"),
        (single("TopK", X, opset=9), 'the attribute "k" is missing'),
        (single("Transpose", X, X), "it has 2 inputs, but takes at most 1"),
        (single("Add", X), "add"),
        (single("Relu", X, outputs=2), "relu"),
        (single("Dropout", X, outputs=3), "it has 3 outputs, but gives only 2"),
        (single("Constant"), "it needs one numeric value"),
        (single("Conv", IMAGE, IMAGE, auto_pad="SAME"), 'SAME_LOWER, VALID; got "SAME"'),
        (single("Cast", X, to=TensorProto.STRING), "element type string is not supported"),
        (single("Cast", X, to=99), "element type 99 is not supported"),
        (single("Split", X, outputs=2, num_outputs=3), "num_outputs is 3, but it has 2 outputs"),
        (single("Attention", X, X, X, opset=23, qk_matmul_output_mode=4), "0 to 3, but is 4"),
        (single("BatchNormalization", X, *statistics(3), outputs=5, opset=9), "from opset 14"),
    ],
    ids=lambda value: value if isinstance(value, str) else value[0].graph.node[0].op_type,
)
def test_a_malformed_node_is_refused_by_name(run_cpu, case, message):
    operator = case[0].graph.node[0].op_type
    with pytest.raises(ShapeVmError, match=f'the {operator} node that gives "y0".*{message}'):
        run_cpu(*case)
