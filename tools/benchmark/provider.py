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
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx_models
import onnxruntime
from built import vmrun
from onnx_models import Array, Graph

NVIDIA = 0x10DE
TOLERANCE = 0.02  # Of an output's error, relative to its norm.


def decoder(tiny: bool) -> Graph:
    """One step, at fixed shapes, with half-filled caches."""
    name, room = ("tiny", 4) if tiny else ("135m", 512)
    graph = onnx_models.decoder(name, 16, room)
    graph.title = f"Llama-style {name}, one token, a cache of {room}"
    graph.open_shapes.clear()
    return graph


MODELS = {"bert": onnx_models.bert, "decoder": decoder}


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
    flags += ["--tie", "present.*=past_key_values.*"] if prepared.graph.ties else []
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
