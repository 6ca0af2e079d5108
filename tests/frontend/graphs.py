"""Takes the weights out of ONNX graphs, and makes up weights and inputs for them from a seed."""

import math
from collections import defaultdict

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

# Smaller float tensors are an operator's parameters, such as an epsilon or Resize's scales.
SMALLEST_WEIGHT = 8
PASSES_VALUES_ON = {"Cast", "Identity", "Reshape", "Unsqueeze", "Expand"}


def is_weight(tensor):
    is_float = tensor.data_type in (TensorProto.FLOAT, TensorProto.FLOAT16)
    return is_float and math.prod(tensor.dims) >= SMALLEST_WEIGHT


def is_stripped(tensor):
    return is_weight(tensor) and not (
        tensor.HasField("raw_data") or tensor.float_data or tensor.int32_data
    )


def strip(model):
    """Leaves the structure alone: no weights, names, stack traces or inferred shapes."""
    graph = model.graph
    names = {value.name: value.name for value in [*graph.input, *graph.output]} | {"": ""}

    def shorten(name):
        return names.setdefault(name, np.base_repr(len(names), 36))

    for tensor in graph.initializer:
        tensor.name = shorten(tensor.name)
        if is_weight(tensor):
            tensor.CopyFrom(
                TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type)
            )
    for node in graph.node:
        node.ClearField("name")
        node.input[:] = map(shorten, node.input)
        node.output[:] = map(shorten, node.output)
        for attribute in node.attribute:
            assert not attribute.HasField("g"), "a subgraph would need its names shortened too"
            if attribute.HasField("t"):
                attribute.t.ClearField("name")
    graph.ClearField("value_info")
    for part in [model, graph, *graph.node, *graph.initializer, *graph.input, *graph.output]:
        part.ClearField("doc_string")
        part.ClearField("metadata_props")
    return model


def fill(model, seed=0):
    """Gives every stripped weight values that keep the activations near 1."""
    random = np.random.default_rng(seed)
    readers = defaultdict(list)
    for node in model.graph.node:
        for position, name in enumerate(node.input):
            readers[name].append((node, position))

    def first_use(name):
        node, position = readers[name][0] if readers[name] else (onnx.NodeProto(), 0)
        return first_use(node.output[0]) if node.op_type in PASSES_VALUES_ON else (node, position)

    def is_factor(name):
        node, position = first_use(name)
        if node.op_type == "Add":  # A variance meets its epsilon first.
            return first_use(node.output[0])[0].op_type == "Sqrt"
        is_scale_or_variance = node.op_type.endswith("Normalization") and position in (1, 4)
        return is_scale_or_variance or node.op_type in ("Mul", "Div", "Sqrt")

    def fan_in(name, shape):
        node, _ = first_use(name)
        transposed = any(a.name == "transB" and a.i for a in node.attribute)
        is_matrix = node.op_type in ("MatMul", "Gemm") and not transposed
        return shape[0] if is_matrix else math.prod(shape[1:])

    for tensor in filter(is_stripped, model.graph.initializer):
        shape = tuple(tensor.dims)
        values = random.random(shape, np.float32)
        if is_factor(tensor.name):
            values += 0.5
        else:
            is_vector = math.prod(shape) == max(shape)
            values -= 0.5
            values *= 0.2 if is_vector else math.sqrt(12 / fan_in(tensor.name, shape))
        dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
        tensor.CopyFrom(numpy_helper.from_array(values.astype(dtype, copy=False), tensor.name))
    return model


def make_input(name, shape, random, vocabulary):
    if name.endswith("input_ids"):
        return random.integers(vocabulary, size=shape)
    if name == "token_type_ids":
        return random.integers(2, size=shape)
    if name == "attention_mask":
        mask = np.ones(shape, np.int64)
        mask[1:, -2:] = 0
        return mask
    return random.standard_normal(shape, np.float32)


def make_inputs(shapes, sizes, vocabulary=50):
    """Inputs of `shapes`, whose named dimensions are looked up in `sizes`."""
    random = np.random.default_rng(1)
    return {
        name: make_input(name, [sizes.get(size, size) for size in shape], random, vocabulary)
        for name, shape in shapes.items()
    }


def input_shapes(model):
    return {
        value.name: [d.dim_param or d.dim_value for d in value.type.tensor_type.shape.dim]
        for value in model.graph.input
    }
