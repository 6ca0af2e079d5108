"""Loads the provider into ONNX Runtime, and chooses its device and options for a session."""

from __future__ import annotations

import logging
import os
import re
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, get_args

import onnxruntime

from shapevm._errors import InvalidError, UnavailableError
from shapevm._nvrtc import find_wheel
from shapevm._paths import PathLike
from shapevm._runtime import Precision, Runtime, check_names

if TYPE_CHECKING:
    from typing_extensions import Unpack

PROVIDER = "ShapeVMExecutionProvider"

_LIBRARY = Path(__file__).parent.with_name("libshapevm_onnxruntime.so")
_registering = threading.Lock()


class Options(TypedDict, total=False):
    precision: Precision
    cache_dir: PathLike | None
    bundle: PathLike | None
    stream: int | None  # The address of the CUDA stream on which the application queues its work.
    host_tensors: bool  # Whether tensors enter and leave the provider on the host, even for a GPU.


class Settings:
    """A device and options, checked."""

    def __init__(self, device: str, options: Options) -> None:
        check_names(options, Options, "device")
        self.device = str(device)
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", self.device):
            raise InvalidError(f"device is {device!r}; expected auto, cpu, cuda or cuda:N")
        precision = options.get("precision", "exact")
        if precision not in get_args(Precision):
            known = ", ".join(get_args(Precision))
            raise InvalidError(f"precision is {precision!r}; expected one of {known}")
        self._options = options
        self._runtime: Runtime | None = None

    def why_no_gpu(self) -> str | None:
        """Only "auto" may have a reason. A GPU that is there but cannot be used raises."""
        if self.device != "auto":
            return None
        reasons: list[str] = []
        thread = threading.get_ident()

        def withhold(record: logging.LogRecord) -> bool:
            _, mark, reason = record.getMessage().partition("running on the CPU: ")
            if not mark or record.thread != thread:
                return True
            reasons.append(reason)
            return False

        logger = logging.getLogger("shapevm")
        logger.addFilter(withhold)
        try:
            self._runtime = Runtime()  # Kept, or CUDA would have to start a second time.
        finally:
            logger.removeFilter(withhold)
        return next(iter(reasons), "none was found") if self._runtime.device == "cpu" else None

    def choose(self, *, host_tensors: bool = False) -> tuple[Any, dict[str, str]]:
        """The OrtEpDevice, and the provider's options. Call `why_no_gpu` first."""
        given = self._options
        paths = {
            "cache_dir": given.get("cache_dir"),
            "bundle": given.get("bundle"),
            "nvrtc_library": find_wheel(),
        }
        options = {name: os.fspath(path) for name, path in paths.items() if path is not None}
        options |= {"device": self.device, "precision": given.get("precision", "exact")}
        if (stream := given.get("stream")) is not None:
            options["user_compute_stream"] = str(stream)
        device = self._runtime.device if self._runtime else self.device
        if device == "cpu" or host_tensors or given.get("host_tensors"):
            return register(), options
        gpu = int(device.partition(":")[2] or 0)
        return register(gpu), options | {"device_id": str(gpu)}


def register(gpu: int | None = None) -> Any:
    """Loads the provider, once. Gives its OrtEpDevice, for add_provider_for_devices.

    That device takes and gives tensors in the memory of GPU number `gpu`, or else of the host.
    """
    if tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 23):
        raise UnavailableError(f"onnxruntime is {onnxruntime.__version__}; install 1.23 or newer")
    if gpu is not None:
        register()  # The provider's name alone stands for the device that came first.
    with _registering:
        if _find_device(gpu) is None:
            if not _LIBRARY.exists():
                raise UnavailableError(
                    "this build of shapevm has no ONNX Runtime provider; "
                    "build it again with ONNX Runtime's headers, as docs/onnxruntime.md says"
                )
            name = PROVIDER if gpu is None else f"{PROVIDER} cuda:{gpu}"
            onnxruntime.register_execution_provider_library(name, str(_LIBRARY))
        return _find_device(gpu)


def session(
    model: PathLike | bytes,
    session_options: Any = None,
    *,
    device: str = "auto",
    **options: Unpack[Options],
) -> Any:
    """An onnxruntime.InferenceSession, which leaves to ONNX Runtime only what ShapeVM lacks.

    The provider is added to `session_options`, so those serve for one session only.
    """
    settings = Settings(device, options)
    settings.why_no_gpu()  # The provider gives the warning.
    offered, provider_options = settings.choose()
    session_options = session_options or onnxruntime.SessionOptions()
    session_options.add_provider_for_devices([offered], provider_options)
    return onnxruntime.InferenceSession(model, session_options, enable_fallback=False)


def _find_device(gpu: int | None) -> Any:
    wanted = str(-1 if gpu is None else gpu)
    ours = (device for device in onnxruntime.get_ep_devices() if device.ep_name == PROVIDER)
    return next((device for device in ours if device.ep_metadata["cuda_device_id"] == wanted), None)
