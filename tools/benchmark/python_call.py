#!/usr/bin/env python3
"""Measures what a warm call from Python adds to the same call from C, which vmrun makes.

The program is one small kernel, so that the host's time is all there is. Each call from Python
makes a new array for its result; vmrun reuses one.
"""

import argparse
import importlib
import importlib.util
import os
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from built import shapevm, vmrun

PROGRAM = Path(__file__).resolve().parents[2] / "examples" / "add.svm"


def from_c(device: str, shape: str, calls: int) -> float:
    flags = ["--shape", f"a={shape}", "--shape", f"b={shape}", "--repeat", str(calls)]
    times: list[float] = [vmrun(PROGRAM, *flags, device=device)["device_us"] for _ in range(3)]
    return statistics.median(times)


def from_python(model: shapevm.Model, make: Callable[[Any], Any], shape: str, calls: int) -> float:
    """Microseconds a call, back to back, in the median of several rounds."""
    values = np.ones([int(size) for size in shape.split("x")], np.float32)
    a, b = make(values), make(values)
    if float(model(a, b).sum()) != 2 * values.size:
        raise SystemExit("the sum is wrong")
    rounds = []
    for _ in range(9):
        start = time.perf_counter()
        for _ in range(calls):
            model(a, b)
        model.wait()
        rounds.append((time.perf_counter() - start) / calls * 1e6)
    return statistics.median(rounds)


def libraries(device: str) -> Iterator[tuple[str, Callable[[Any], Any]]]:
    """The installed ones that have arrays on that device, each with what makes an array."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    for name in ["numpy", "torch"] if device == "cpu" else ["torch", "cupy", "jax.numpy"]:
        if importlib.util.find_spec(name.partition(".")[0]):
            module = importlib.import_module(name)
            options = {"device": device} if name == "torch" else {}
            yield name, partial(module.asarray, **options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", action="append", help="repeatable; default: cpu and any GPU")
    parser.add_argument("--calls", type=int, default=2000, help="in each round")
    parser.add_argument("--shape", default="4x4", help="of the inputs and the result")
    options = parser.parse_args()
    print("| Device | Arrays | From C, us | From Python, us | Added, us |\n|---|---|---|---|---|")
    for device in options.device or sorted({"cpu", shapevm.Runtime().device}):
        model, base = shapevm.load(PROGRAM, device), from_c(device, options.shape, options.calls)
        for name, make in libraries(device):
            ours = from_python(model, make, options.shape, options.calls)
            print(
                f"| {device} | {name} | {base:.1f} | {ours:.1f} | {ours - base:.1f} |", flush=True
            )


if __name__ == "__main__":
    main()
