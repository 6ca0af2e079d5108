"""examples/serve_model.py on a real local Ray cluster with two replicas."""

import contextlib
import io
import ipaddress
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal

pytestmark = pytest.mark.integration

PROGRAM = """
const $table = f32[4, 2]{0, 1, 10, 11, 20, 21, 30, 31}
func main(ids: i64[batch, length]) -> (rows: f32[batch, length, 2]) {
  rows = gather($table, ids)
  return rows
}
"""
TABLE = np.float32([[0, 1], [10, 11], [20, 21], [30, 31]])
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Server:
    def __init__(self, process, port):
        self.process, self.port = process, port

    def ask(self, body=None, method=None):
        request = urllib.request.Request(f"http://127.0.0.1:{self.port}", body, method=method)
        try:
            with DIRECT.open(request, timeout=120) as response:
                return response.status, response.read()
        except urllib.error.HTTPError as error:
            return error.code, error.read()

    def wait_for_replicas(self):
        """Gives the stats of two, once both have answered."""
        seen, deadline = {}, time.monotonic() + 400
        while len(seen) < 2:
            assert self.process.is_running() and self.process.status() != "zombie"
            assert time.monotonic() < deadline
            with contextlib.suppress(OSError):
                answers = at_once(lambda _: self.ask(), 6)
                for each in (json.loads(body) for status, body in answers if status == 200):
                    seen[each["replica"]] = each["stats"]
            time.sleep(1)
        return seen

    def replicas(self):
        children = self.process.children(recursive=True)
        return [each for each in children if "ServeReplica" in " ".join(each.cmdline())]


def free_port():
    """Above the ports of Ray's workers, and below those that Linux hands out as Ray starts."""
    for port in range(20_000 + os.getpid() % 10_000, 32_768):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    pytest.fail("no port is free")


@pytest.fixture(scope="module")
def server(examples):
    import psutil

    port = free_port()
    # Not under pytest's folder, which is too deep for the path of a Unix socket.
    with tempfile.TemporaryDirectory() as home:
        Path(home, "rows.svm").write_text(PROGRAM)
        # Without this file, Ray asks the clouds' metadata addresses even when it reports nothing.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        env = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        env |= {"HOME": home, "RAY_TMPDIR": home, "RAY_USAGE_STATS_ENABLED": "0"}
        env["RAY_OVERRIDE_RESOURCES"] = json.dumps({"CPU": 2, "TPU": 0})
        # For a busy machine, on which Ray gives up on a process that is slow to start.
        env |= {"RAY_worker_niceness": "0", "RAY_worker_register_timeout_seconds": "300"}
        env |= {"RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"}
        env |= {f"RAY_SERVE_PROXY_{kind}_CHECK_TIMEOUT_S": "100" for kind in ("READY", "HEALTH")}
        env["RAY_SERVE_QUEUE_LENGTH_RESPONSE_DEADLINE_S"] = "5"
        env["RAY_SERVE_MAX_QUEUE_LENGTH_RESPONSE_DEADLINE_S"] = "10"
        command = [sys.executable, examples / "serve_model.py", Path(home, "rows.svm")]
        command += ["--device", "cpu", "--replicas", "2", "--max-batch-size", "16"]
        command += ["--port", str(port)]
        process = psutil.Popen(command, env=env, stdin=subprocess.DEVNULL)
        try:
            server = Server(process, port)
            server.wait_for_replicas()
            yield server
        finally:
            for each in [process, *process.children(recursive=True)]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    each.kill()
            process.wait()


def check_request(server, number):
    """Of several shapes and both bodies. Every seventh has an index out of range."""
    ids = np.random.default_rng(number).integers(0, 4, (1 + number % 3, 2 + number % 2))
    if number % 7 == 0:
        ids[0, 0] = 99
    if number % 4 < 2:
        status, body = server.ask(json.dumps({"ids": ids.tolist()}).encode())
        read = json.loads
    else:
        np.savez(archive := io.BytesIO(), ids=ids)
        status, body = server.ask(archive.getvalue())
        read = lambda data: np.load(io.BytesIO(data))  # noqa: E731
    if number % 7 == 0:
        assert status == 400 and "99" in json.loads(body)["error"]
    else:
        assert status == 200, body
        assert_array_equal(read(body)["rows"], TABLE[ids])


def at_once(work, count):
    with ThreadPoolExecutor(32) as pool:
        return list(pool.map(work, range(count)))


def test_requests_are_joined_only_when_asked(tmp_path, monkeypatch):
    """Ray is not started: this looks at what each replica would be given."""
    import shapevm.serve

    monkeypatch.setattr(shapevm.serve.ray, "is_initialized", lambda: True)
    monkeypatch.setattr(shapevm.serve.serve, "deployment", deploy := mock.Mock())
    (path := tmp_path / "rows.svm").write_text(PROGRAM)
    for options, size in ({}, 1), ({"max_batch_size": 8}, 8):
        shapevm.serve.deployment(path, "cpu", **options)
        assert deploy.return_value.bind.call_args.kwargs["max_batch_size"] == size


def test_every_socket_is_on_loopback(server):
    processes = [server.process, *server.process.children(recursive=True)]
    sockets = [each for process in processes for each in process.net_connections("inet")]
    assert server.port in [each.laddr.port for each in sockets if each.status == "LISTEN"]
    for each in sockets:
        address = ipaddress.ip_address(each.laddr.ip)
        assert (getattr(address, "ipv4_mapped", None) or address).is_loopback, each


def test_concurrent_requests_share_calls(server):
    before = server.wait_for_replicas()
    at_once(lambda number: check_request(server, 28 * number + 1), 96)
    calls = [
        stats["runs"] - before[name]["runs"] for name, stats in server.wait_for_replicas().items()
    ]
    assert min(calls) > 0 and sum(calls) < 96


@pytest.mark.parametrize(
    ("body", "method", "status", "message"),
    [
        (b"{", "POST", 400, "cannot read the body"),
        (b"{}", "POST", 400, 'input "ids" is missing'),
        (b"", "PUT", 405, "POST the inputs"),
    ],
)
def test_a_bad_request_is_told_why(server, body, method, status, message):
    answer = server.ask(body, method)
    assert answer[0] == status and message in json.loads(answer[1])["error"]


def test_requests_are_answered_rightly_and_again_after_a_replica_is_killed(server):
    at_once(lambda number: check_request(server, number), 64)
    before = server.wait_for_replicas()
    victim, _ = server.replicas()
    victim.kill()
    victim.wait(60)
    at_once(lambda number: check_request(server, number), 64)
    assert len(server.wait_for_replicas().keys() - before.keys()) == 1
