"""Measures modules of very many functions. Each mode prints one JSON object.

same        loads functions that are all one add, and calls each by name
chain       imports and runs an ONNX model that chains such local functions
precompile  bundles functions that all differ, with no GPU
run         runs those from their bundle, with no NVRTC, and checks every result

The modes that call functions need a GPU, or else build/emulate in front of them.
"""

import argparse
import json
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from built import BUILD, shapevm
from numpy.typing import NDArray

Array = NDArray[np.float32]
Figures = dict[str, Any]

SHAPE = (32, 96)
SHAPE_FLAG = ("--shape", "a=" + "x".join(map(str, SHAPE)))
OPS = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
STEPS = [(op, operand) for op in OPS for operand in "ab"]
STEPS_PER_FUNCTION = 5


def steps_of(number: int) -> list[tuple[str, str]]:
    """Each digit of a function's number picks a step, so no two functions have one kernel."""
    return [STEPS[int(digit)] for digit in f"{number:0{STEPS_PER_FUNCTION}}"]


def different_body(number: int) -> str:
    return "  y = sub(a, b)\n" + "".join(f"  y = {op}(y, {x})\n" for op, x in steps_of(number))


def different_result(number: int, a: Array, b: Array) -> Array:
    result = a - b
    for op, operand in steps_of(number):
        result = OPS[op](result, a if operand == "a" else b)
    return result


def write_module(path: Path, count: int, body: Callable[[int], str]) -> Path:
    signature = "(a: f32[m, n], b: f32[m, n]) -> (y: f32[m, n])"
    functions = (f"func function{i}{signature} {{\n{body(i)}  return y\n}}\n" for i in range(count))
    path.write_text("".join(functions))
    return path


def call_each(
    model: shapevm.Model, names: list[str], expected: Callable[[int, Array, Array], Array]
) -> Figures:
    """Every result must equal NumPy's to the bit."""
    a, b = np.random.default_rng(0).uniform(-2, 2, (2, *SHAPE)).astype(np.float32)
    inputs = [model.upload(a), model.upload(b)]
    start = time.perf_counter()
    for number, name in enumerate(names):
        if not np.array_equal(model[name](*inputs), expected(number, a, b)):
            raise SystemExit(f"function {name} gave a wrong result")
    seconds = time.perf_counter() - start
    stats = model.stats()
    return {
        "calls_checked": len(names),
        "calls_s": round(seconds, 2),
        "kernels_compiled": stats.kernels_compiled,
        "cache_hits": stats.cache_hits,
    }


def timed_load(path: Path) -> tuple[shapevm.Model, float]:
    runtime = shapevm.Runtime("cuda")
    start = time.perf_counter()
    return runtime.load(path), round(time.perf_counter() - start, 3)


def function_names(count: int) -> list[str]:
    return [f"function{number}" for number in range(count)]


def same(options: argparse.Namespace) -> Figures:
    text = write_module(options.folder / "same.svm", options.count, lambda _: "  y = add(a, b)\n")
    bytecode = text.with_suffix(".bc")
    subprocess.run([BUILD / "vmc", text, "-o", bytecode], check=True)
    figures = {"load_assembly_s": timed_load(text)[1]}
    model, figures["load_bytecode_s"] = timed_load(bytecode)
    return figures | call_each(model, function_names(options.count), lambda _, a, b: a + b)


def write_chain(path: Path, count: int) -> Path:
    from onnx import TensorProto, helper  # Only this mode needs it.

    def value(name: str) -> Any:
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["m", "n"])

    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("local", 1)]
    add = helper.make_node("Add", ["a", "b"], ["y"])
    names = function_names(count)
    functions = [
        helper.make_function("local", name, ["a", "b"], ["y"], [add], opsets[:1]) for name in names
    ]
    nodes = [
        helper.make_node(name, [source, "b"], [name], domain="local")
        for name, source in zip(names, ["a", *names], strict=False)
    ]
    graph = helper.make_graph(nodes, "chain", [value("a"), value("b")], [value(names[-1])])
    model = helper.make_model(graph, functions=functions, opset_imports=opsets)
    path.write_bytes(model.SerializeToString())
    return path


def chain(options: argparse.Namespace) -> Figures:
    def expected(_: int, a: Array, b: Array) -> Array:
        for _ in range(options.count):
            a = a + b
        return a

    model, seconds = timed_load(write_chain(options.folder / "chain.onnx", options.count))
    return {"import_s": seconds} | call_each(model, ["main"], expected)


def precompile(options: argparse.Namespace) -> Figures:
    module = write_module(options.folder / "different.svm", options.count, different_body)
    bundle = module.with_suffix(".kernels")
    command: list[str | Path] = [BUILD / "vmc", module, "--target", options.target, *SHAPE_FLAG]
    command += ["--kernels", bundle]
    if options.interrupt_after:
        with subprocess.Popen(command) as first:
            time.sleep(options.interrupt_after)
            first.kill()

    start = time.perf_counter()
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as vmc:
        assert vmc.stderr is not None
        report = vmc.stderr.read()
        _, status, usage = os.wait4(vmc.pid, 0)
    counts = re.search(r"bundled (\d+) .* (\d+) from the cache", report)
    if status != 0 or counts is None:
        raise SystemExit(report)
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return {
        "kernels": int(counts[1]),
        "from_cache": int(counts[2]),
        "wall_s": round(time.perf_counter() - start, 1),
        "cpu_s": round(cpu_seconds, 1),
        "cpu_ms_per_kernel": round(1e3 * cpu_seconds / int(counts[1]), 2),
        "peak_memory_mib": usage.ru_maxrss >> 10,
        "bundle_mib": round(bundle.stat().st_size / 2**20, 1),
    }


def run(options: argparse.Namespace) -> Figures:
    os.environ["SHAPEVM_NVRTC_LIBRARY"] = str(options.folder / "no-nvrtc")
    module = options.folder / "different.svm"
    model = shapevm.load(module, "cuda", bundle=module.with_suffix(".kernels"))
    return call_each(model, function_names(options.count), different_result)


def main() -> None:
    modes = {mode.__name__: mode for mode in (same, chain, precompile, run)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("mode", choices=modes)
    parser.add_argument("--count", type=int, default=50_000, help="of functions")
    parser.add_argument("--folder", type=Path, help="for the modules and the bundle")
    parser.add_argument("--target", default="sm_90", help="to precompile for")
    parser.add_argument(
        "--interrupt-after", type=float, metavar="SECONDS", help="kill a first precompile then"
    )
    options = parser.parse_args()
    options.folder = options.folder or BUILD / "many_kernels"
    options.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as empty_cache:
        os.environ["SHAPEVM_CACHE_DIR"] = empty_cache
        print(json.dumps(modes[options.mode](options)))


if __name__ == "__main__":
    main()
