"""python -m shapevm.onnxruntime, on programs that know nothing of ShapeVM."""

import os
import subprocess
import sys

import onnx
import pytest

OURS = "ShapeVMExecutionProvider"

# Each session asks for its providers in another way.
APPLICATION = """
import sys
from pathlib import Path
import numpy as np
from onnxruntime import InferenceSession, SessionOptions, get_ep_devices
import neighbor

class Subclass(InferenceSession):
    pass

model, cpu = neighbor.MODEL, "CPUExecutionProvider"
shared, saving, chosen = SessionOptions(), SessionOptions(), SessionOptions()
chosen.add_provider_for_devices(get_ep_devices()[:1], {})
shared.log_severity_level = 4
saving.optimized_model_filepath = saved = model + ".saved.onnx"
sessions = [
    InferenceSession(model),
    InferenceSession(Path(model).read_bytes(), shared, [cpu]),
    Subclass(model, sess_options=shared, providers=[cpu], provider_options=[{}]),
    InferenceSession(model, providers=[("CUDAExecutionProvider", {"device_id": 0}), cpu]),
    InferenceSession(model, chosen),
    InferenceSession(model, saving, disabled_optimizers=["ConstantFolding"]),
]
sessions[0].set_providers([cpu])
assert Path(saved).exists() and saving.optimized_model_filepath == saved
for session in sessions:
    assert session.run(None, {"x": np.float32([1, 2])})[0].tolist() == [-1, -2]
print(__name__, Path(sys.argv[0]).name, *sys.argv[1:], *{s.get_providers()[0] for s in sessions})
sys.exit(7)
"""


@pytest.fixture
def command(build_dir, tmp_path):
    if not (build_dir / "libshapevm_onnxruntime.so").exists():
        pytest.skip("the build found no ONNX Runtime headers")
    header = '<ir_version: 8, opset_import: ["": 17]>'
    model = onnx.parser.parse_model(header + "g (float[2] x) => (float[2] y) { y = Neg(x) }")
    onnx.save(model, tmp_path / "model.onnx")
    (tmp_path / "neighbor.py").write_text(f"MODEL = {str(tmp_path / 'model.onnx')!r}")
    (tmp_path / "app.py").write_text(APPLICATION)

    def run(*arguments, status, cwd=tmp_path, **variables):
        words = [sys.executable, "-m", "shapevm.onnxruntime", *arguments]
        env = os.environ | variables
        done = subprocess.run(words, cwd=cwd, env=env, capture_output=True, text=True, check=False)
        assert done.returncode == status, done.stderr
        return done

    return run


@pytest.mark.parametrize("as_module", [False, True])
def test_every_session_starts_with_the_provider(command, tmp_path, as_module):
    program = ["-m", "app"] if as_module else [tmp_path / "app.py"]
    own = ["--device", "x", "--", "-m"]
    folder = tmp_path if as_module else "/"
    done = command("--device", "cpu", "-v", *program, *own, status=7, cwd=folder)
    assert done.stdout.split() == ["__main__", "app.py", *own, OURS]
    assert done.stderr.count("shapevm: takes 1 of 1 nodes") == 7


SPAWNER = """
import multiprocessing, os, sys
from onnxruntime import InferenceSession
import neighbor

session = InferenceSession(neighbor.MODEL)

def report():
    print(session.get_providers()[0], flush=True)

if __name__ == "__main__":
    os.chdir("/")
    assert os.path.exists(__file__)
    child = multiprocessing.get_context("spawn").Process(target=report)
    child.start()
    child.join()
    sys.exit(child.exitcode)
"""


def test_it_reaches_a_spawned_process_before_its_first_import(command, tmp_path):
    (tmp_path / "spawner.py").write_text(SPAWNER)
    assert command("--device", "cpu", "spawner.py", status=0).stdout.split() == [OURS]


def test_with_no_gpu_it_says_so_once_and_changes_nothing(command):
    done = command("app.py", status=7, SHAPEVM_CUDA_LIBRARY="/no/driver")
    assert done.stdout.split() == ["__main__", "app.py", "CPUExecutionProvider"]
    assert done.stderr.count("/no/driver") == done.stderr.count("sessions alone") == 1


def test_a_gpu_that_cannot_be_used_is_an_error(command, build_dir):
    done = command("--device", "cuda", "app.py", status=1, SHAPEVM_CUDA_LIBRARY="/no/driver")
    assert "cannot load the CUDA driver" in done.stderr
    driver = str(build_dir / "emulator" / "libemulated_cuda.so")
    done = command(
        "app.py", status=1, SHAPEVM_CUDA_LIBRARY=driver, SHAPEVM_EMULATOR_DRIVER_VERSION="11080"
    )
    assert "install NVIDIA driver 525 or newer" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "give the program's file"),
        (["app"], "there is no file 'app'"),
        (["--device", "gpu", "app.py"], "expected auto, cpu, cuda or cuda:N"),
    ],
)
def test_a_mistake_in_its_arguments_is_named(command, arguments, message):
    assert message in command(*arguments, status=2).stderr
