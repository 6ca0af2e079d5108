"""Runs a program through vmrun, and times PyTorch in the same way."""

import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

DEFAULT_VMRUN = Path(__file__).resolve().parents[2] / "build" / "vmrun"


@dataclass(frozen=True)
class Run:
    """A program's outputs by name, and vmrun's statistics."""

    outputs: dict[str, torch.Tensor]
    stats: dict[str, float]


def run_vmrun(
    vmrun: Path, model: bytes, inputs: Mapping[str, torch.Tensor], flags: Sequence[str]
) -> Run:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model").write_bytes(model)
        command = [str(vmrun), str(folder / "model"), "--device", "cuda", *flags]
        command += ["-o", str(folder / "out"), "--stats", str(folder / "stats.json")]
        for number, (key, tensor) in enumerate(inputs.items()):
            np.save(folder / f"{number}.npy", tensor.contiguous().cpu().numpy())
            command += ["-i", f"{key}={folder / f'{number}.npy'}"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        paths = (folder / "out").glob("*.npy")
        outputs = {path.stem: torch.from_numpy(np.load(path)).cuda() for path in paths}
        return Run(outputs, json.loads((folder / "stats.json").read_text()))


def capture(call: Callable[[], object], calls: int = 1) -> Callable[[], None]:
    """Warms `call` up, and returns what replays that many calls as one CUDA graph."""
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            call()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(calls):
            call()
    return lambda: graph.replay()


def device_us(call: Callable[[], object]) -> float:
    """The median time of a call among ten that run back to back."""
    replay = capture(call, 10)
    times = []
    for _ in range(9):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        replay()
        end.record()
        end.synchronize()
        times.append(float(start.elapsed_time(end)) * 100)
    return statistics.median(times)


def latency_us(call: Callable[[], object]) -> float:
    """The median time of one replayed call and its synchronization."""
    replay = capture(call)
    times = []
    for _ in range(120):
        start = time.perf_counter()
        replay()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) * 1e6)
    return statistics.median(times[20:])
