#!/usr/bin/env python3
"""Exports whole models from PyTorch, checks them and times them on a GPU.

Needs PyTorch with CUDA, torchvision, transformers and onnxscript, and for --zoo also timm and
diffusers. Exports and compiles run side by side in processes of their own; a process times a row
only while no other uses the GPU.
"""

import argparse
import gc
import importlib
import json
import multiprocessing
import os
import re
import shlex
import signal
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection, wait
from pathlib import Path

import torch
from harness import DEFAULT_VMRUN
from model_cases import CASES, Case
from model_jobs import Job, Settings, measure_peers, measure_shapevm
from model_table import COLUMNS, Row, markdown, speedup, time_cell, verdict
from zoo_cases import ZOO


@dataclass(frozen=True)
class Task:
    """What one process does, and the cells that it owes."""

    work: Callable[[Job], None]
    cases: Sequence[Case]
    columns: Sequence[str]


def our_tasks(cases: Sequence[Case]) -> Iterator[Task]:
    for name in dict.fromkeys(case.model.name for case in cases):
        group = [case for case in cases if case.model.name == name]
        yield Task(partial(measure_shapevm, group), group, ["shapevm"])


def peer_tasks(cases: Sequence[Case], peers: bool, autotune: str | None) -> Iterator[Task]:
    for case in cases:
        if peers:
            columns = ["compile", "eager"]
            yield Task(partial(measure_peers, case, columns), [case], columns)
        if autotune is not None and re.search(autotune, case.name):
            yield Task(partial(measure_peers, case, ["autotune"]), [case], ["autotune"])


def serve(task: Task, settings: Settings, pipe: Connection) -> None:
    gc.disable()  # Exporters and compilers make millions of objects, and scanning them is slow.
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    task.work(Job(settings, lambda case, figures: pipe.send((case.name, figures))))
    pipe.send(None)
    time.sleep(10 * settings.timeout)  # Tearing down a CUDA context would disturb another's timing.


def import_libraries(zoo: bool) -> None:
    """Once, before the processes fork, since each would take many seconds over it."""
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # A child cannot use CUDA if its parent has.
    names = [
        "transformers.modeling_utils",
        "torchvision",
        "torch._inductor.compile_fx",
        "onnxscript",
    ]
    for name in [*names, "timm"] if zoo else names:
        importlib.import_module(name)


def run(options: argparse.Namespace, settings: Settings) -> Iterator[tuple[str, Row]]:
    """Yields each row's name and figures as they arrive. The caller must not have used CUDA yet."""
    import_libraries(options.zoo)
    ours = list(our_tasks(options.cases))
    for tasks in (ours, list(peer_tasks(options.cases, options.peers, options.autotune))):
        for first in range(0, len(tasks), options.processes):
            yield from run_together(tasks[first : first + options.processes], settings)


def run_together(tasks: Sequence[Task], settings: Settings) -> Iterator[tuple[str, Row]]:
    context = multiprocessing.get_context("fork")
    running = {}
    owed = {(case.name, column) for task in tasks for case in task.cases for column in task.columns}
    try:
        for task in tasks:
            reader, writer = context.Pipe(duplex=False)
            process = context.Process(target=serve, args=(task, settings, writer))
            process.start()
            writer.close()
            running[reader] = task, process
        while running:
            ready = wait(list(running))
            reader = next(each for each in running if each in ready)
            try:
                message = reader.recv()
            except EOFError:
                task, process = running.pop(reader)
                process.join()
                reason = f"its process ended with status {process.exitcode}"
                if process.exitcode == -signal.SIGALRM:
                    reason = f"a step took over {settings.timeout} s: raise --timeout"
                for case in task.cases:
                    yield (
                        case.name,
                        {key: reason for key in task.columns if (case.name, key) in owed},
                    )
                continue
            if message is None:
                del running[reader]
            else:
                owed -= {(message[0], key) for key in message[1]}
                yield message
    finally:
        for child in multiprocessing.active_children():
            child.kill()
            child.join()


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", metavar="PATTERN", help="the rows to measure")
    parser.add_argument("--zoo", action="store_true", help="add the models of zoo_cases.py")
    parser.add_argument("--peers", action="store_true", help="time eager and torch.compile too")
    parser.add_argument("--autotune", metavar="PATTERN", help="rows to time with max-autotune too")
    parser.add_argument("--profile", action="store_true", help="add each row's kernels to the JSON")
    parser.add_argument("--json", type=Path, help="also write the figures here, as they arrive")
    parser.add_argument("--folder", type=Path, help="keep the exports here, and reuse them")
    parser.add_argument("--timeout", type=int, default=240, help="seconds for any one step")
    parser.add_argument(
        "--processes", type=int, default=16, help="at once; each holds a model on the GPU"
    )
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--vmrun", type=Path, default=DEFAULT_VMRUN)
    parser.add_argument("flags", nargs="*", help="for vmrun, after --")
    options = parser.parse_args()
    cases = [*CASES, *ZOO] if options.zoo else CASES
    options.cases = [case for case in cases if re.search(options.only, case.name)]
    if not options.cases:
        parser.error(f"--only matches none of {', '.join(case.name for case in cases)}")
    if not options.vmrun.is_file():
        parser.error(f"{options.vmrun} does not exist: run tools/quickstart, or pass --vmrun")
    return options


def main() -> int:
    options = parse_options()
    began = time.monotonic()
    rows: dict[str, Row] = {
        case.name: {"title": case.title, "target_us": case.target_us} for case in options.cases
    }
    results = {
        "device": options.device,
        "pytorch": torch.__version__,
        "command": shlex.join(sys.argv),
        "rows": rows,
    }
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.folder or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        vmrun = options.vmrun.resolve()
        settings = Settings(
            vmrun, options.flags, options.device, folder, options.timeout, options.profile
        )
        for name, figures in run(options, settings):
            rows[name].update(figures)
            results["device"] = figures.get("stats", results)["device"]
            news = [f"{key} {time_cell(figures[key])}" for key in COLUMNS if key in figures]
            if "right" in figures:
                news.append("right" if figures["right"] else "WRONG")
            for each in news:
                print(f"{time.monotonic() - began:4.0f} s  {name}: {each}", file=sys.stderr)
            if options.json:
                options.json.write_text(json.dumps(results, indent=1))
    print(f"{results['device']}, PyTorch {torch.__version__}, milliseconds\n\n{markdown(rows)}")
    if ratio := speedup(rows.values()):
        print(f"\nShapeVM is {ratio:.2f} times as fast as torch.compile, as a geometric mean.")
    return 1 if any(verdict(row) in ("WRONG", "FAILED") for row in rows.values()) else 0


if __name__ == "__main__":
    sys.exit(main())
