"""Compares vmrun with ONNX Runtime on whole models, at two shapes each, side by side.

A model whose weights were stripped, to carry it to another machine, gets seeded ones first.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat
from pathlib import Path

import graphs
import numpy as np
import onnx
import onnxruntime

SIZES = [
    {"batch": 1, "length": 128, "past": 0, "total": 128, "height": 224, "width": 224},
    {"batch": 2, "length": 5, "past": 37, "total": 42, "height": 161, "width": 250},
]
SYNONYMS = {"batch_size": "batch", "sequence_length": "length"}

# Of the largest difference in an output, as a share of that output's largest value.
TOLERANCE = 1e-4
HALF_TOLERANCE = 1e-2


def run_vmrun(command, path, inputs, folder):
    arguments = [*command, path, "-o", folder, "--stats", folder / "stats.json"]
    for name, array in inputs.items():
        np.save(folder / f"{name}.npy", array)
        arguments += ["-i", f"{name}={folder / name}.npy"]
    return subprocess.run(arguments, capture_output=True, text=True, check=False)


def relative_error(got, want):
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return np.inf
    return np.abs(got.astype(float) - want).max() / np.abs(want).max()


def compare(path, command):
    """Gives (whether it matches, a line that says how well) for each shape."""
    model = onnx.load(path)
    shapes = graphs.input_shapes(model)
    has_halves = any(t.data_type == onnx.TensorProto.FLOAT16 for t in model.graph.initializer)
    reports = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if any(map(graphs.is_stripped, model.graph.initializer)):
            path = folder / path.name
            onnx.save(graphs.fill(model), path)
        del model
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 2
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        session = onnxruntime.InferenceSession(path, options)
        for sizes in SIZES:
            synonyms = {theirs: sizes[ours] for theirs, ours in SYNONYMS.items()}
            inputs = graphs.make_inputs(shapes, sizes | synonyms, vocabulary=30_000)
            label = f"{path.stem} {list(next(iter(inputs.values())).shape)}"
            done = run_vmrun(command, path, inputs, folder)
            if done.returncode:
                reports.append((False, f"{label}: exit {done.returncode}: {done.stderr.strip()}"))
                continue
            results = [np.load(folder / f"{output.name}.npy") for output in session.get_outputs()]
            error = np.max(list(map(relative_error, results, session.run(None, inputs))))
            stats = json.loads((folder / "stats.json").read_text())
            line = (
                f"{label}: error {error:.1e}, {stats['launches']} launches, "
                f"first result after {stats['first_result_ms']:.0f} ms"
            )
            reports.append((error <= (HALF_TOLERANCE if has_halves else TOLERANCE), line))
    return reports


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    action = parser.add_mutually_exclusive_group(required=True)
    action.add_argument("--vmrun", type=str.split, help='such as "build/vmrun --device cuda"')
    action.add_argument("--strip", type=Path, metavar="DIR", help="write weightless copies instead")
    options = parser.parse_args()
    if options.strip:
        options.strip.mkdir(parents=True, exist_ok=True)
        for path in options.models:
            onnx.save(graphs.strip(onnx.load(path)), options.strip / path.name)
        return

    failures = 0
    with ProcessPoolExecutor() as pool:
        for reports in pool.map(compare, options.models, repeat(options.vmrun)):
            for matches, line in reports:
                print("ok  " if matches else "FAIL", line, flush=True)
                failures += not matches
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
