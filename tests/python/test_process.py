"""Living in a Python process: threads, signals, imports and exit."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from programs import COUNT, DOUBLE, FOREVER

import shapevm


def python(*arguments):
    command = [sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=100, check=False)


@pytest.fixture
def interrupt_soon():
    """Sends this process SIGINT from another thread, which can run only if the GIL is free."""
    before = signal.getsignal(signal.SIGINT)
    timer = threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT))

    def start(handler):
        signal.signal(signal.SIGINT, handler)
        timer.start()

    yield start
    timer.cancel()
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("share", [lambda model: model, shapevm.Model.clone], ids=["one", "clones"])
def test_threads_get_their_own_results(runtime, share):
    model = runtime.assemble(DOUBLE)

    def work(number):
        own, x = share(model), np.full((3, 4), number, np.float32)
        return [own(x + step) for step in range(20)]

    with ThreadPoolExecutor(4) as pool:
        results = np.array(list(pool.map(work, range(4))))
    assert_array_equal(results[..., 0, 0], 2 * np.add.outer(range(4), range(20)))
    assert model.stats().runs == (80 if share(model) is model else 0)


def test_ctrl_c_stops_an_endless_loop(interrupt_soon):
    model = shapevm.assemble(COUNT, "cpu")
    assert model(3) == 3
    interrupt_soon(signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        model.run([FOREVER], timeout=60)
    assert model(3) == 3


def test_a_handler_that_does_not_raise_lets_the_call_go_on(interrupt_soon):
    model, seen = shapevm.assemble(COUNT, "cpu"), []

    def handler(*_):
        with pytest.raises(shapevm.InvalidError, match="middle of its own call"):
            model(1)
        seen.append(True)

    interrupt_soon(handler)
    with pytest.raises(shapevm.TimedOutError, match="deadline"):
        model.run([FOREVER], timeout=0.5)
    assert seen


def test_importing_brings_in_no_large_package():
    done = python(
        "-c", "import shapevm, sys; print({'numpy', 'onnx', 'ray', 'torch'} & set(sys.modules))"
    )
    assert (done.stdout, done.stderr) == ("set()\n", "")


def test_a_missing_package_names_its_extra():
    done = python("-c", "import shapevm, sys; sys.modules['ray'] = None; shapevm.serve")
    assert done.stderr.endswith("install shapevm[serve]\n")


def test_exit_waits_for_a_daemon_thread_that_a_call_has_sent_into_python():
    done = python(
        "-c",
        f"""
import numpy, shapevm, threading, time
model = shapevm.assemble({DOUBLE!r}, "cpu")
inside = threading.Event()
class Slow:
    def __dlpack_device__(self):
        return 1, 0
    def __dlpack__(self, **options):
        inside.set()
        time.sleep(0.3)
        print("lent", flush=True)
        return numpy.ones(3, "f").__dlpack__(**options)
threading.Thread(target=model, args=[Slow()], daemon=True).start()
inside.wait()
""",
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "lent\n", "")


def test_threads_still_serve_the_last_handler_at_exit():
    done = python(
        "-c",
        f"""
import atexit, threading
go = threading.Event()
atexit.register(lambda: (go.set(), worker.join()))
import numpy, shapevm
model = shapevm.assemble({DOUBLE!r}, "cpu")
worker = threading.Thread(target=lambda: go.wait() and print(model(numpy.ones(1))), daemon=True)
worker.start()
""",
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "[2.]\n", "")


def test_exit_is_clean_with_live_models_and_calls_under_way(device, options_for):
    options = {name: str(value) for name, value in options_for(device).items()}
    done = python(
        "-c",
        f"""
import numpy, shapevm, threading
model = shapevm.assemble({DOUBLE!r}, **{options!r})
idle = model.clone()
kept = idle(idle.upload(numpy.ones((3, 4), "f")))
called = threading.Event()
def call():
    while True:
        model(numpy.ones((3, 4), "f"))
        called.set()
threading.Thread(target=call, daemon=True).start()
threading.Thread(target=shapevm.assemble({COUNT!r}, "cpu"), args=[{FOREVER}], daemon=True).start()
called.wait()
""",
    )
    assert (done.returncode, done.stderr) == (0, "")


def test_the_example_runs(examples):
    done = python(examples / "arrays.py")
    assert "the best score is 36, at 36" in done.stdout, done.stderr
    assert "[108. 108. 105. 105. 102. 102.  99.  99.  96.  96.]" in done.stdout
