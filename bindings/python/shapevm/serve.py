"""Serves a model from many GPUs and machines, as a Ray Serve deployment."""

from __future__ import annotations

import asyncio
import dataclasses
import ipaddress
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal
from unittest import mock

import ray
from ray import serve
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from shapevm import _bodies, _errors
from shapevm._batching import Arrays, Batcher
from shapevm._model import Arguments
from shapevm._paths import PathLike
from shapevm._runtime import Options, load

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["deployment"]

_STATUS = {
    _errors.InvalidError: 400,
    _errors.OutOfRangeError: 400,
    _errors.UnsupportedError: 400,
    _errors.ExhaustedError: 507,
    _errors.TimedOutError: 504,
}


def deployment(
    model: PathLike,
    device: Literal["cuda", "cpu"] = "cuda",
    *,
    function: str = "main",
    replicas: int | None = None,
    max_batch_size: int = 1,
    batch_wait: float = 0.002,
    warm_up: Sequence[Arguments] = (),
    timeout: float | None = None,
    max_request_bytes: int = 256 << 20,
    memory_limit: int = 0,
    serve_options: Mapping[str, Any] | None = None,
    **options: Unpack[Options],
) -> serve.Application:
    """An application for `ray.serve.run`: by default one replica per GPU, or one on the CPU.

    Every machine must find the model, and a `bundle` or a `cache_dir`, at the same path.

    Each request is a call of its own. For a model that treats its rows independently, raise
    `max_batch_size`: that many requests that come within `batch_wait` seconds are then joined along
    their first axis.

    Each replica passes each of `warm_up` to Model.warm_up before it serves. `timeout` bounds each
    call, in seconds. `serve_options` go to `ray.serve.deployment`.

    Unless Ray is running or RAY_ADDRESS names a cluster, this starts Ray, on loopback only.
    """
    if device not in ("cuda", "cpu"):
        raise _errors.InvalidError(f'device is {device!r}; expected "cuda" or "cpu"')
    for name, count in ("replicas", replicas), ("max_batch_size", max_batch_size):
        if count is not None and count < 1:
            raise _errors.InvalidError(f"{name} is {count}; expected 1 or more")
    # A bad file or option fails here, and not in every replica that Ray tries.
    load(model, "cpu", **options)[function]

    if not ray.is_initialized():
        _start_ray()
    if replicas is None:
        replicas = int(ray.cluster_resources().get("GPU", 0)) if device == "cuda" else 1
        if replicas == 0:
            raise _errors.UnavailableError('the Ray cluster has no GPU; pass device="cpu"')

    loading: dict[str, Any] = {"device": device, "memory_limit": memory_limit, **options}
    for name in "bundle", "cache_dir", "dump_dir":
        if loading.get(name):
            loading[name] = Path(loading[name]).absolute()
    settings = {
        "name": Path(model).stem,
        "num_replicas": replicas,
        "ray_actor_options": {"num_gpus": 1, "num_cpus": 0}
        if device == "cuda"
        else {"num_cpus": 1},
        # One batch gathers while the one before it runs.
        "max_ongoing_requests": 2 * max_batch_size,
        **(serve_options or {}),
    }
    return serve.deployment(Replica, **settings).bind(
        Path(model).absolute(),
        function,
        loading,
        warm_up=warm_up,
        max_batch_size=max_batch_size,
        batch_wait=batch_wait,
        timeout=timeout,
        max_request_bytes=max_request_bytes,
    )


def _start_ray() -> None:
    if os.environ.get("RAY_ADDRESS", "") not in ("", "local"):  # "local" asks for a new cluster.
        ray.init()
        return
    # Ray's ports take any code to run, and on Linux they listen on every interface unless it acts
    # as it does on a laptop. Its API server is left out: even with no dashboard and no usage
    # reports, that asks the clouds' metadata addresses where it is, as does the search for TPUs.
    with (
        mock.patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        mock.patch("ray._private.services.start_api_server", return_value=("", None)),
    ):
        ray.init("local", include_dashboard=False, resources={"TPU": 0})


def _keep_replica_on_loopback() -> None:
    """Once a replica is made, Ray gives it a gRPC port on every interface, whatever the node's."""
    from ray.serve._private import replica

    if ipaddress.ip_address(host := ray.util.get_node_ip_address()).is_loopback:
        add_port, address = replica.add_port_to_grpc_server, f"[{host}]" if ":" in host else host
        replica.add_port_to_grpc_server = lambda server, _: add_port(server, f"{address}:0")


class Replica:
    """One copy of the model. Ray shows it only its own GPU."""

    def __init__(
        self,
        path: Path,
        function: str,
        loading: Mapping[str, Any],
        *,
        warm_up: Sequence[Arguments],
        max_batch_size: int,
        batch_wait: float,
        timeout: float | None,
        max_request_bytes: int,
    ) -> None:
        _keep_replica_on_loopback()
        self._model = load(path, **loading)[function]
        for inputs in warm_up:
            self._model.warm_up(inputs)
        self._batcher = Batcher(self._model, timeout)
        self._max_request_bytes = max_request_bytes
        self._device_is_suspect = False
        self._run_batch.set_max_batch_size(max_batch_size)
        self._run_batch.set_batch_wait_timeout_s(batch_wait)

    async def run(self, inputs: Mapping[str, Any]) -> Arrays:
        """For a handle: `handle.run.remote({"x": array})` gives the outputs by name."""
        answer: Arrays | Exception = await self._run_batch(_bodies.to_arrays(inputs, self._model))
        if isinstance(answer, Exception):
            self._device_is_suspect |= type(answer) is _errors.Error
            raise answer
        return answer

    async def __call__(self, request: Request) -> Response:
        if request.method == "GET":
            return JSONResponse(await asyncio.to_thread(self._describe))
        if request.method != "POST":
            return _refusal(405, "POST the inputs, or GET a description", Allow="GET, POST")
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > self._max_request_bytes:
                return _refusal(413, f"the body is over {self._max_request_bytes} bytes")
        try:
            inputs, media_type = _bodies.decode(bytes(body), self._max_request_bytes)
            outputs = await self.run(inputs)
        except _errors.Error as error:
            return _refusal(_STATUS.get(type(error), 500), str(error))
        return Response(_bodies.encode(outputs, media_type), media_type=media_type)

    async def check_health(self) -> None:
        """Some faults end CUDA for the whole process, and Ray replaces a replica that raises."""
        if self._device_is_suspect:
            await asyncio.to_thread(self._model.upload, 0)
            self._device_is_suspect = False

    @serve.batch
    async def _run_batch(self, requests: list[Arrays]) -> list[Arrays | Exception]:
        return await asyncio.to_thread(self._batcher.run, requests)

    def _describe(self) -> dict[str, Any]:
        return {
            "inputs": [dataclasses.asdict(each) for each in self._model.inputs],
            "outputs": [dataclasses.asdict(each) for each in self._model.outputs],
            "replica": serve.get_replica_context().replica_id.unique_id,
            "stats": dataclasses.asdict(self._model.stats()),
        }


def _refusal(status: int, message: str, **headers: str) -> Response:
    return JSONResponse({"error": message}, status, headers)
