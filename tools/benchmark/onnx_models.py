"""ONNX models with float16 and seeded weights, which take seconds to write."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

Array = NDArray[Any]

CONTRIB = "com.microsoft"
BLOCK = 32  # Of 4-bit weights.
POSITIONS = 8192  # The most that a decoder takes.


@dataclass
class Graph:
    """A model, and values for its inputs. Their shapes are fixed, but for the `open_shapes`."""

    title: str
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    weights: dict[str, Array] = field(default_factory=dict)
    inputs: dict[str, Array] = field(default_factory=dict)
    outputs: dict[str, tuple[int, ...]] = field(default_factory=dict)
    open_shapes: dict[str, tuple[int | str, ...]] = field(default_factory=dict)
    ties: dict[str, str] = field(default_factory=dict)  # The input that an output replaces.
    noise: Array = field(default_factory=lambda: np.random.default_rng(0).normal(size=100_003))

    def random(self, *shape: int, scale: float = 1, mean: float = 0) -> Array:
        """Repeats a short sequence, since drawing every weight would take seconds."""
        turn = 7919 * (len(self.weights) + len(self.inputs))
        return np.resize((np.roll(self.noise, turn) * scale + mean).astype(np.float16), shape)

    def constant(self, value: Array) -> str:
        name = f"weight{len(self.weights)}"
        self.weights[name] = value
        return name

    def weight(self, *shape: int, scale: float = 1, mean: float = 0) -> str:
        return self.constant(self.random(*shape, scale=scale, mean=mean))

    def input(self, name: str, value: Array) -> str:
        self.inputs[name] = value
        return name

    def node(self, operator: str, *inputs: str, results: tuple[str, ...] = (), **more: Any) -> str:
        results = results or (f"value{len(self.nodes)}",)
        self.nodes.append(helper.make_node(operator, inputs, results, **more))
        return results[0]

    def project(self, x: str, inner: int, columns: int) -> str:
        return self.node("MatMul", x, self.weight(inner, columns, scale=inner**-0.5))

    def packed(self, *shape: int) -> tuple[str, str]:
        """4-bit levels and their scales. The last size is the inner one."""
        *lines, inner = shape
        levels = np.random.default_rng(len(self.weights)).integers(1, 16, (2, 100_003), np.uint8)
        pairs = np.resize(levels[0] << 4 | levels[1], (*lines, inner // 2))
        return self.constant(pairs), self.weight(*lines, inner // BLOCK, scale=0.2 * inner**-0.5)

    def project_packed(self, x: str, inner: int, columns: int) -> str:
        layout: dict[str, Any] = {"K": inner, "N": columns, "bits": 4, "block_size": BLOCK}
        return self.node("MatMulNBits", x, *self.packed(columns, inner), domain=CONTRIB, **layout)

    def gain(self, width: int) -> str:
        return self.weight(width, scale=0.02, mean=1)

    def add_and_normalize(self, residual: str, x: str, width: int) -> tuple[str, str]:
        """Gives the RMS norm of the sum, and the sum."""
        results = (f"normal{len(self.nodes)}", "", "", f"sum{len(self.nodes)}")
        operands = ("SkipSimplifiedLayerNormalization", residual, x, self.gain(width))
        return self.node(*operands, results=results, domain=CONTRIB), results[3]

    def save(self, path: Path) -> None:
        tensors = []
        with path.with_name("weights").open("wb") as file:
            for name, value in self.weights.items():
                if value.nbytes < 1024:
                    tensors.append(numpy_helper.from_array(value, name))
                    continue
                kind = helper.np_dtype_to_tensor_dtype(value.dtype)
                tensor = TensorProto(name=name, dims=value.shape, data_type=kind)
                tensor.data_location = TensorProto.EXTERNAL
                place = {"location": "weights", "offset": file.tell(), "length": value.nbytes}
                for key, entry in place.items():
                    tensor.external_data.add(key=key, value=str(entry))
                value.tofile(file)
                tensors.append(tensor)

        def declare(name: str, kind: int, shape: tuple[int, ...]) -> onnx.ValueInfoProto:
            return helper.make_tensor_value_info(name, kind, self.open_shapes.get(name, shape))

        inputs = [
            declare(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
            for name, value in self.inputs.items()
        ]
        outputs = [declare(name, TensorProto.FLOAT16, dims) for name, dims in self.outputs.items()]
        graph = helper.make_graph(self.nodes, self.title, inputs, outputs, tensors)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid(CONTRIB, 1)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)


def bert(tiny: bool) -> Graph:
    """In standard operators, as PyTorch's exporter writes it."""
    sizes = (1, 32, 2, 64, 8) if tiny else (12, 768, 12, 30522, 128)
    layers, width, heads, vocabulary, length = sizes
    graph = Graph(f"BERT-{'tiny' if tiny else 'base'}, 1x{length}")
    node = graph.node

    def linear(x: str, inner: int = width, columns: int = width) -> str:
        return node("Add", graph.project(x, inner, columns), graph.weight(columns, scale=0.02))

    def add_and_normalize(x: str, y: str) -> str:
        gain, shift = graph.gain(width), graph.weight(width, scale=0.02)
        return node("LayerNormalization", node("Add", x, y), gain, shift)

    def by_head(x: str, *order: int) -> str:
        split = node("Reshape", linear(x), graph.constant(np.array([1, length, heads, -1])))
        return node("Transpose", split, perm=order)

    ids = graph.input("input_ids", np.random.default_rng(0).integers(vocabulary, size=(1, length)))
    words = node("Gather", graph.weight(vocabulary, width), ids)
    x = add_and_normalize(words, graph.weight(length, width))
    scale = graph.constant(np.array((width // heads) ** -0.5, np.float16))
    for _ in range(layers):
        scores = node("MatMul", by_head(x, 0, 2, 1, 3), by_head(x, 0, 2, 3, 1))
        mixed = node("MatMul", node("Softmax", node("Mul", scores, scale)), by_head(x, 0, 2, 1, 3))
        mixed = node("Transpose", mixed, perm=[0, 2, 1, 3])
        mixed = node("Reshape", mixed, graph.constant(np.array([1, length, width])))
        x = add_and_normalize(x, linear(mixed))
        hidden = node("Gelu", linear(x, width, 4 * width))
        x = add_and_normalize(x, linear(hidden, 4 * width))
    graph.outputs[x] = (1, length, width)
    return graph


class Llama(NamedTuple):
    layers: int
    width: int
    hidden: int
    heads: int
    key_heads: int
    vocabulary: int


LLAMAS = {
    "tiny": Llama(2, 64, 64, 2, 1, 64),
    "135m": Llama(30, 576, 1536, 9, 3, 49152),
    "1b": Llama(16, 2048, 8192, 32, 8, 128256),
    "8b": Llama(32, 4096, 14336, 32, 8, 128256),
}


def decoder(name: str, bits: int, room: int) -> Graph:
    """As onnxruntime-genai's builder writes it. The inputs are a token and half-filled caches."""
    layers, width, hidden, heads, key_heads, vocabulary = LLAMAS[name]
    head = width // heads
    graph = Graph(f"{name}-{bits}")
    node = graph.node
    project = graph.project if bits == 16 else graph.project_packed

    ids = graph.input("input_ids", np.array([[7]]))
    mask = graph.input("attention_mask", (np.arange(room) <= room // 2).astype(np.int64)[None])
    graph.open_shapes |= {ids: ("batch", "length"), mask: ("batch", "total")}
    one = graph.constant(np.array([1]))
    last = node("Sub", node("ReduceSum", mask, one, keepdims=0), one)
    last = node("Cast", last, to=TensorProto.INT32)
    total = node("Gather", node("Shape", mask), graph.constant(np.array(1)))
    total = node("Cast", total, to=TensorProto.INT32)
    angles = np.arange(POSITIONS)[:, None] * 1e4 ** (-np.arange(0, head, 2) / head)
    tables = [graph.constant(wave(angles).astype(np.float16)) for wave in (np.cos, np.sin)]
    residual = node("Gather", graph.weight(vocabulary, width), ids)
    x = node("SimplifiedLayerNormalization", residual, graph.gain(width))
    graph.outputs["logits"] = (1, 1, vocabulary)
    graph.open_shapes["logits"] = ("batch", 1, vocabulary)
    for layer in range(layers):
        caches = {f"present.{layer}.{x}": f"past_key_values.{layer}.{x}" for x in ("key", "value")}
        for present, past in caches.items():
            graph.outputs[present] = (1, key_heads, room, head)
            graph.input(past, graph.random(*graph.outputs[present]))
            graph.open_shapes[past] = ("batch", key_heads, "past", head)
            graph.open_shapes[present] = ("batch", key_heads, "total", head)
        graph.ties |= caches
        packed = project(x, width, width + 2 * key_heads * head)
        x = node(
            "GroupQueryAttention",
            *(packed, "", "", *caches.values(), last, total, *tables),
            results=(f"attended{layer}", *caches),
            domain=CONTRIB,
            num_heads=heads,
            kv_num_heads=key_heads,
            do_rotary=1,
        )
        x, residual = graph.add_and_normalize(residual, project(x, width, width), width)
        gate, up = project(x, width, hidden), project(x, width, hidden)
        x = node("Mul", node("Mul", gate, node("Sigmoid", gate)), up)
        x, residual = graph.add_and_normalize(residual, project(x, hidden, width), width)
    x = node("Slice", x, graph.constant(np.array([-1])), graph.constant(np.array([2**62])), one)
    node("Identity", project(x, width, vocabulary), results=("logits",))
    return graph


def mixture(layers: int, width: int, hidden: int, experts: int, chosen: int) -> Graph:
    """Layers of 4-bit experts for one token, each with its norm, its router and its residual."""
    graph = Graph(f"{chosen} of {experts} experts, {width}x{hidden}")
    residual = graph.input("x", graph.random(1, 1, width))
    x = graph.node("SimplifiedLayerNormalization", residual, graph.gain(width))
    for _ in range(layers):
        routes = graph.node("Flatten", graph.project(x, width, experts), axis=2)
        way_in, way_out = (
            graph.packed(experts, 2 * hidden, width),
            graph.packed(experts, width, hidden),
        )
        y = graph.node(
            "QMoE",
            *(x, routes, *way_in, "", *way_out),
            domain=CONTRIB,
            k=chosen,
            block_size=BLOCK,
            normalize_routing_weights=1,
            activation_type="swiglu",
            swiglu_fusion=1,
        )
        x, residual = graph.add_and_normalize(residual, y, width)
    graph.outputs[x] = (1, 1, width)
    return graph
