#!/usr/bin/env python3
"""Times a call through ONNX Runtime with our provider, beside vmrun's call from C.

The models have float16 and seeded weights. Their tensors stay on the device, and each call includes
its wait. The provider's results must match those of ONNX Runtime's own CPU provider.
"""

import argparse
import importlib
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from built import vmrun
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

Array = NDArray[Any]

NVIDIA = 0x10DE
CONTRIB = "com.microsoft"
TOLERANCE = 0.02  # Of an output's error, relative to its norm.


@dataclass
class Graph:
    """A model with fixed shapes, and values for its inputs."""

    title: str
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    weights: dict[str, Array] = field(default_factory=dict)
    inputs: dict[str, Array] = field(default_factory=dict)
    outputs: dict[str, tuple[int, ...]] = field(default_factory=dict)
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

    def save(self, path: Path) -> None:
        tensors = []
        with path.with_name("weights").open("wb") as file:
            for name, value in self.weights.items():
                if value.nbytes < 1024:
                    tensors.append(numpy_helper.from_array(value, name))
                    continue
                tensor = TensorProto(name=name, dims=value.shape, data_type=TensorProto.FLOAT16)
                tensor.data_location = TensorProto.EXTERNAL
                place = {"location": "weights", "offset": file.tell(), "length": value.nbytes}
                for key, entry in place.items():
                    tensor.external_data.add(key=key, value=str(entry))
                value.tofile(file)
                tensors.append(tensor)
        declare = helper.make_tensor_value_info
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
        gain, shift = graph.weight(width, scale=0.02, mean=1), graph.weight(width, scale=0.02)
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


def decoder(tiny: bool) -> Graph:
    """One step of a Llama with half-filled caches, as onnxruntime-genai's builder writes it."""
    sizes = (2, 64, 64, 2, 1, 64, 4) if tiny else (30, 576, 1536, 9, 3, 49152, 512)
    layers, width, hidden, heads, key_heads, vocabulary, room = sizes
    head = width // heads
    graph = Graph(f"Llama-style {'tiny' if tiny else '135M'}, one token, a cache of {room}")
    node = graph.node

    def gain() -> str:
        return graph.weight(width, scale=0.02, mean=1)

    def add_and_normalize(residual: str, x: str) -> tuple[str, str]:
        results = (f"normal{len(graph.nodes)}", "", "", f"sum{len(graph.nodes)}")
        operator = "SkipSimplifiedLayerNormalization"
        return node(operator, residual, x, gain(), results=results, domain=CONTRIB), results[3]

    ids = graph.input("input_ids", np.array([[7]]))
    mask = graph.input("attention_mask", (np.arange(room) <= room // 2).astype(np.int64)[None])
    one = graph.constant(np.array([1]))
    last = node("Sub", node("ReduceSum", mask, one, keepdims=0), one)
    last = node("Cast", last, to=TensorProto.INT32)
    total = node("Gather", node("Shape", mask), graph.constant(np.array(1)))
    total = node("Cast", total, to=TensorProto.INT32)
    angles = np.arange(room)[:, None] * 1e4 ** (-np.arange(0, head, 2) / head)
    tables = [graph.constant(wave(angles).astype(np.float16)) for wave in (np.cos, np.sin)]
    residual = node("Gather", graph.weight(vocabulary, width), ids)
    x = node("SimplifiedLayerNormalization", residual, gain())
    for layer in range(layers):
        caches = {f"present.{layer}.{part}": f"past.{layer}.{part}" for part in ("key", "value")}
        for present, past in caches.items():
            graph.outputs[present] = (1, key_heads, room, head)
            graph.input(past, graph.random(*graph.outputs[present]))
        graph.ties |= caches
        packed = graph.project(x, width, width + 2 * key_heads * head)
        x = node(
            "GroupQueryAttention",
            *(packed, "", "", *caches.values(), last, total, *tables),
            results=(f"attended{layer}", *caches),
            domain=CONTRIB,
            num_heads=heads,
            kv_num_heads=key_heads,
            do_rotary=1,
        )
        x, residual = add_and_normalize(residual, graph.project(x, width, width))
        gate, up = graph.project(x, width, hidden), graph.project(x, width, hidden)
        x = node("Mul", node("Mul", gate, node("Sigmoid", gate)), up)
        x, residual = add_and_normalize(residual, graph.project(x, hidden, width))
    graph.outputs[graph.project(x, width, vocabulary)] = (1, 1, vocabulary)
    return graph


MODELS = {"bert": bert, "decoder": decoder}


@dataclass
class Bound:
    """A session's call, and the tensors that it reads and writes, by name."""

    call: Callable[[], None]
    values: dict[str, Any]

    def read(self, name: str) -> Array:
        return np.asarray(self.values[name].numpy(), np.float32)


@dataclass
class Prepared:
    """A model's file, and a session that has run it once."""

    graph: Graph
    device: str
    folder: tempfile.TemporaryDirectory[str]
    bound: Bound


def run_in_place(graph: Graph, session: Any, device: str) -> Bound:
    """Runs once, with each cache's past and present in one buffer."""
    place = ("cpu", 0) if device == "cpu" else ("gpu", int(device.partition(":")[2] or 0), NVIDIA)
    upload = onnxruntime.OrtValue.ortvalue_from_numpy
    binding, values = session.io_binding(), {}
    for name, array in graph.inputs.items():
        values[name] = upload(array.copy(), *place)
        binding.bind_ortvalue_input(name, values[name])
    for name, shape in graph.outputs.items():
        if name in graph.ties:
            values[name] = values[graph.ties[name]]
        else:
            values[name] = upload(np.zeros(shape, np.float16), *place)
        binding.bind_ortvalue_output(name, values[name])
    call = partial(session.run_with_iobinding, binding)
    call()
    return Bound(call, values)


def prepare(name: str, device: str, *, tiny: bool) -> Prepared:
    graph, folder = MODELS[name](tiny), tempfile.TemporaryDirectory()
    path = Path(folder.name) / "model.onnx"
    graph.save(path)
    np.savez(path.with_name("inputs.npz"), allow_pickle=False, **graph.inputs)
    onnxruntime.set_default_logger_severity(3)
    # Only `built` puts the package on the path.
    session = importlib.import_module("shapevm.onnxruntime").session(path, device=device)
    ours = run_in_place(graph, session, device)
    theirs = run_in_place(graph, onnxruntime.InferenceSession(path), "cpu")
    for _ in range(2):  # Warm calls take another path, and write the same token again.
        ours.call()
    for output in graph.outputs:
        got, expected = ours.read(output), theirs.read(output)
        error = np.linalg.norm(got - expected) / np.linalg.norm(expected)
        if not error < TOLERANCE:
            raise SystemExit(f"{graph.title}: {output} differs from ONNX Runtime's by {error:.3f}")
    return Prepared(graph, device, folder, ours)


def measure(prepared: Prepared, calls: int) -> str:
    """A row of the table, with the median time of a call each way."""
    times = []
    for _ in range(calls):
        start = time.perf_counter()
        prepared.bound.call()
        times.append((time.perf_counter() - start) * 1e6)
    through = statistics.median(times)

    folder = Path(prepared.folder.name)
    flags = ["-i", str(folder / "inputs.npz"), "--repeat", str(calls)]
    flags += ["--tie", "present.*=past.*"] if prepared.graph.ties else []
    own = vmrun(folder / "model.onnx", *flags, device=prepared.device)["latency_us"]
    return f"| {prepared.graph.title} | {own:.0f} | {through:.0f} | {1.15 * own + 50:.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=MODELS)
    parser.add_argument("--device", default="cuda", help="cpu, cuda or cuda:N")
    parser.add_argument("--calls", type=int, default=300)
    parser.add_argument("--tiny", action="store_true", help="shrink the models, for a quick check")
    options = parser.parse_args()
    print("| Model | From C, us | Through ONNX Runtime, us | Target, us |\n|---|---|---|---|")
    for name in [options.only] if options.only else MODELS:
        prepared = prepare(name, options.device, tiny=options.tiny)
        with prepared.folder:
            print(measure(prepared, options.calls), flush=True)


if __name__ == "__main__":
    main()
