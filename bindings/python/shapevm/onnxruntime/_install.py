"""Puts the provider first in every session that the process makes."""

from __future__ import annotations

import inspect
import logging
import threading
from collections.abc import Callable, Sequence
from functools import partial, wraps
from multiprocessing import spawn
from typing import TYPE_CHECKING, Any

import onnxruntime
from onnxruntime.capi.onnxruntime_inference_collection import check_and_normalize_provider_args

from shapevm.onnxruntime._provider import PROVIDER, Options, Settings

if TYPE_CHECKING:
    from typing_extensions import Unpack

_ON_THE_HOST = {"AzureExecutionProvider", "CPUExecutionProvider"}


def install(device: str = "auto", **options: Unpack[Options]) -> None:
    """Puts ShapeVM first in every later InferenceSession, whatever providers that asks for.

    With "auto" and no GPU, the first session logs a warning, and all are left as they are. Calling
    this again replaces the options. It also holds in the processes that multiprocessing starts.
    """
    installation = _Installation(Settings(device, options))
    # The class is changed in place, for code that has already imported it. This one method serves
    # the constructor, set_providers and ONNX Runtime's own second attempt.
    original = inspect.unwrap(onnxruntime.InferenceSession._create_inference_session)

    @wraps(original)
    def create(session: Any, providers: Any, provider_options: Any, *rest: Any) -> None:
        if (not providers and _has_provider(session._sess_options)) or not installation.applies():
            original(session, providers, provider_options, *rest)
        else:
            installation.create(
                session,
                providers,
                provider_options,
                lambda *lists: original(session, *lists, *rest),
            )

    onnxruntime.InferenceSession._create_inference_session = create
    _repeat_in_spawned_processes(partial(install, device, **(options | {"stream": None})))


class _CallOnArrival:
    """Makes a call in the process that unpickles it."""

    def __init__(self, call: Callable[[], object]) -> None:
        self._call = call

    def __reduce__(self) -> tuple[Callable[[], object], tuple[()]]:
        return self._call, ()


def _repeat_in_spawned_processes(call: Callable[[], None]) -> None:
    """A child unpickles its preparation data before it imports the program's main module."""
    original = inspect.unwrap(spawn.get_preparation_data)

    @wraps(original)
    def get_preparation_data(name: str) -> dict[str, Any]:
        data: dict[str, Any] = original(name)
        find_this_package = partial(spawn.prepare, {"sys_path": data["sys_path"]})
        return data | {"shapevm": [_CallOnArrival(find_this_package), _CallOnArrival(call)]}

    spawn.get_preparation_data = get_preparation_data


class _Installation:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._applies: bool | None = None

    def applies(self) -> bool:
        """Asked late, since the application may yet fork, or set CUDA_VISIBLE_DEVICES."""
        with self._lock:
            if self._applies is None:
                reason = self._settings.why_no_gpu()
                self._applies = reason is None
                if reason is not None:
                    logging.getLogger("shapevm").warning(
                        "ShapeVM leaves ONNX Runtime's sessions alone, as it has no GPU: %s", reason
                    )
            return self._applies

    def create(
        self,
        session: Any,
        providers: Sequence[Any] | None,
        provider_options: Sequence[Any] | None,
        original: Callable[[Any, Any], None],
    ) -> None:
        options = session._sess_options or onnxruntime.SessionOptions()
        saved = options.optimized_model_filepath
        if saved:  # ONNX Runtime cannot write a model that has a plugin's nodes.
            original(providers, provider_options)
            options.optimized_model_filepath = ""
        session._sess_options = options
        try:
            original(*self._put_first(options, providers, provider_options))
        finally:
            options.optimized_model_filepath = saved

    def _put_first(
        self, options: Any, providers: Sequence[Any] | None, provider_options: Sequence[Any] | None
    ) -> tuple[list[str] | None, list[dict[str, str]] | None]:
        # A provider that is asked for but missing does no harm, so it counts as known here.
        names = [each[0] if isinstance(each, tuple) else each for each in providers or ()]
        lists = check_and_normalize_provider_args(providers, provider_options, names)
        available = onnxruntime.get_available_providers()
        theirs = {name: given for name, given in zip(*lists, strict=True) if name in available}
        asked = theirs.pop(PROVIDER, {})
        asked.pop("device_id", None)  # The installed device decides.

        # Another provider for the GPU brings its own allocator and streams.
        offered, ours = self._settings.choose(host_tensors=bool(theirs.keys() - _ON_THE_HOST))
        if PROVIDER not in onnxruntime.get_available_providers():  # Before 1.25, it has no name.
            if not _has_provider(options):
                options.add_provider_for_devices([offered], ours)
            return None, None
        return [PROVIDER, *theirs], [asked | ours, *theirs.values()]


def _has_provider(options: Any) -> bool:
    """Whether `session`, or an earlier session before ONNX Runtime 1.25, has added it to these."""
    if options is None or not options.has_providers():
        return False
    try:
        options.get_session_config_entry(f"ep.{PROVIDER.lower()}.device")
    except RuntimeError:
        return False
    return True
