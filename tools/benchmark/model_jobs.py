"""The work of one process in the benchmark of models: ShapeVM on a model, or PyTorch on a row."""

import copy
import fcntl
import signal
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from harness import Run, latency_us, run_vmrun
from model_cases import CACHE_LENGTH, POSITION, Case, DecodeStep, Model

# Hands new figures of a row to the process that prints them.
Report = Callable[[Case, dict[str, Any]], None]


@dataclass(frozen=True)
class Settings:
    vmrun: Path
    flags: Sequence[str]
    device: str
    folder: Path
    timeout: int  # Seconds for one step, not counting the wait for its turn.
    profile: bool


@dataclass(frozen=True)
class Job:
    settings: Settings
    report: Report

    @contextmanager
    def step(self, column: str, cases: Sequence[Case]) -> Iterator[None]:
        """Turns an exception into those cells' text. A step that hangs ends its process."""
        signal.alarm(self.settings.timeout)
        try:
            yield
        except Exception as error:
            traceback.print_exc()
            reason = str(error).strip().partition("\n")[0] or type(error).__name__
            for case in cases:
                self.report(case, {column: reason})
        finally:
            signal.alarm(0)

    @contextmanager
    def turn(self, *, alone: bool) -> Iterator[None]:
        """Every use of the device takes a turn, so that timing has the device to itself."""
        with (self.settings.folder / "lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
            yield
            torch.cuda.empty_cache()


def distances(got: Sequence[torch.Tensor], wanted: Sequence[torch.Tensor]) -> dict[str, float]:
    """The error of some tensors taken together: relative in the L2 norm, and at its largest."""
    pairs = list(zip(got, wanted, strict=True))
    for have, want in pairs:
        if have.shape != want.shape:
            raise ValueError(f"an output's shape is {tuple(have.shape)}, not {tuple(want.shape)}")
    error = torch.cat([(have.float() - want).flatten() for have, want in pairs])
    size = torch.cat([want.flatten() for want in wanted]).norm()
    return {"l2": float(error.norm() / size), "max": float(error.abs().max())}


def compare(
    ours: Sequence[torch.Tensor], theirs: Sequence[torch.Tensor], exact: Sequence[torch.Tensor]
) -> dict[str, Any]:
    """Ours is right if within twice the error of `theirs`, in the result and in any state."""
    parts = {"result": slice(1), "state": slice(1, None)}
    errors = {
        name: {
            "shapevm": distances(ours[part], exact[part]),
            "pytorch": distances(theirs[part], exact[part]),
        }
        for name, part in parts.items()
        if exact[part]
    }
    right = all(
        each["shapevm"][norm] <= 2 * each["pytorch"][norm] < float("inf")
        for each in errors.values()
        for norm in ("l2", "max")
    )
    return {"errors": errors, "right": right}


def run_pytorch(module: torch.nn.Module, case: Case, device: str) -> list[torch.Tensor]:
    dtype = next(module.parameters()).dtype
    inputs = [
        x.to(device, dtype if x.is_floating_point() else None) for x in case.inputs().values()
    ]
    outputs = module(*inputs)
    return [each.cpu() for each in (outputs if isinstance(outputs, tuple) else [outputs])]


def export(model: Model, module: torch.nn.Module, folder: Path) -> None:
    """Keeps an earlier export, if it is whole."""
    if not (folder / model.name).exists():
        unfinished = folder / f"{model.name}.unfinished"
        unfinished.mkdir(exist_ok=True)
        model.export(module, unfinished / model.file_name)
        unfinished.rename(folder / model.name)


def run_shapevm(case: Case, settings: Settings, *flags: str) -> Run:
    model = settings.folder / case.model.name / case.model.file_name
    ties = [f"--tie={output}={name}" for output, name in case.model.ties.items()]
    precision = ["--precision", "tf32-conv"] if case.allows_tf32 else []
    flags = ("--device", settings.device, *ties, *precision, *settings.flags, *flags)
    limit = settings.timeout / 3  # A row that hangs must not take the model's other rows with it.
    return run_vmrun(settings.vmrun, model, case.inputs(), *flags, timeout=limit)


def measure_shapevm(cases: Sequence[Case], job: Job) -> None:
    """Exports the model that these rows share, then checks each, then times each."""
    settings, model = job.settings, cases[0].model
    exported, runnable = [], []
    with job.step("shapevm", cases):
        own = model.build()
        export(model, own, settings.folder)
        exact = copy.deepcopy(own).to(torch.float64 if model.dtype.itemsize == 4 else torch.float32)
        exported = list(cases)

    for case in exported:
        torch.backends.cudnn.allow_tf32 = case.allows_tf32
        with job.turn(alone=False), job.step("shapevm", [case]):
            outputs = run_shapevm(case, settings).outputs
            ours = [outputs[name] for name in (model.output, *model.ties)]
            device = settings.device
            theirs = (run_pytorch(module.to(device), case, device) for module in (own, exact))
            job.report(case, compare(ours, *theirs))
            runnable.append(case)

    repeat = "100" if settings.device == "cuda" else "1"
    for case in runnable:
        with job.turn(alone=True), job.step("shapevm", [case]):
            stats = run_shapevm(case, settings, "--repeat", repeat).stats
            job.report(case, {"shapevm": stats["latency_us"], "stats": stats})
            if settings.profile:
                job.report(case, {"profile": run_shapevm(case, settings, "--profile").printed})


def peer_function(case: Case, device: str) -> tuple[Callable[..., Any], list[torch.Tensor]]:
    """The model as PyTorch runs it fastest, and its arguments."""
    module = case.model.build().to(device)
    x, *others = (each.to(device) for each in case.inputs().values())
    if sum(isinstance(layer, torch.nn.Conv2d | torch.nn.Conv3d) for layer in module.modules()) > 1:
        layout = torch.channels_last if x.ndim == 4 else torch.channels_last_3d
        return module.to(memory_format=layout), [x.contiguous(memory_format=layout), *others]
    if not isinstance(module, DecodeStep):
        return module, [x, *others]

    from transformers import StaticCache

    model = module.model
    cache = StaticCache(config=model.config, max_cache_len=CACHE_LENGTH)
    model(x.repeat(1, 16), past_key_values=cache)

    def decode(token: torch.Tensor) -> Any:
        for layer in cache.layers:
            layer.cumulative_length.fill_(POSITION)
        return model(token, past_key_values=cache).logits

    return decode, [x]


def host_latency_us(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return (time.perf_counter() - start) * 1e6


def measure_peers(case: Case, columns: Sequence[str], job: Job) -> None:
    """Warms each peer up beside the other jobs, then times it alone."""
    from torch._inductor import config

    config.compile_threads = 4
    config.freezing = not case.model.ties  # A cache would be frozen along with the weights.
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = case.allows_tf32
    modes = {"compile": None, "autotune": "max-autotune-no-cudagraphs"}
    on_gpu = job.settings.device == "cuda"
    built, calls = None, {}
    with job.turn(alone=False):
        for column in columns:
            with job.step(column, [case]):
                function, inputs = built = built or peer_function(case, job.settings.device)
                if column in modes:
                    function = torch.compile(function, dynamic=False, mode=modes[column])
                function(*inputs).cpu()
                torch.cuda.empty_cache()
                calls[column] = partial(function, *inputs)
    with job.turn(alone=True):
        for column, call in calls.items():
            with job.step(column, [case]):
                job.report(case, {column: latency_us(call) if on_gpu else host_latency_us(call)})
