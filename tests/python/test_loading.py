"""Runtimes, their options, and what a loaded model tells."""

import ctypes
import logging
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from programs import ADD, DOUBLE

import shapevm
from shapevm import _nvrtc

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def test_a_saved_model_loads_from_its_path_and_from_its_bytes(tmp_path):
    path = tmp_path / "add.bc"
    shapevm.assemble(ADD, "cpu").save(path)
    for source in path, str(path), path.read_bytes(), memoryview(path.read_bytes()):
        assert_array_equal(shapevm.load(source, device="cpu")(X, X), 2 * X)


def test_a_model_describes_its_functions(examples):
    model = shapevm.load(examples / "newton.svm", "cpu")
    assert (model.name, model.functions, model.device) == ("main", ("main", "improve"), "cpu")
    assert model.inputs == (shapevm.Parameter("x", "float32", ("n",)),)
    assert model.outputs[1] == shapevm.Parameter("steps", "int64", ())
    assert model["improve"].inputs[0] == shapevm.Parameter("root", None, None)
    assert model["improve"](np.float32([4]), np.float32([8]))[0] == 3


def test_a_program_needs_no_main():
    model = shapevm.assemble(DOUBLE.replace("main", "double"), "cpu")
    assert model["double"](4) == 8
    with pytest.raises(shapevm.NotFoundError, match="no function 'main'; the model has 'double'"):
        model(4)


@pytest.mark.parametrize(
    ("load", "kind", "message"),
    [
        (lambda: shapevm.load("absent.onnx", "cpu"), FileNotFoundError, "absent.onnx"),
        (lambda: shapevm.load("a\0b", "cpu"), shapevm.InvalidError, "null byte"),
        (lambda: shapevm.load(3, "cpu"), TypeError, "a path or a model's bytes, got int"),
        (lambda: shapevm.assemble("func main(", "cpu"), shapevm.InvalidError, "line 1"),
        (lambda: shapevm.Runtime("tpu"), shapevm.InvalidError, 'device is "tpu"'),
        (lambda: shapevm.Runtime(precision="f8"), shapevm.InvalidError, "exact, tf32, f16"),
        (lambda: shapevm.Runtime(max_grid=[1]), shapevm.InvalidError, "three sizes"),
        (lambda: shapevm.Runtime(colour=1), TypeError, "no option 'colour'"),
        (
            lambda: shapevm.Runtime("cuda", cuda_library="absent"),
            shapevm.UnavailableError,
            "absent",
        ),
    ],
)
def test_a_bad_load_says_why(load, kind, message):
    with pytest.raises(kind, match=message):
        load()


def test_auto_warns_when_it_takes_the_cpu(caplog):
    assert shapevm.Runtime(cuda_library="absent").device == "cpu"
    [(name, level, message)] = caplog.record_tuples
    assert (name, level) == ("shapevm", logging.WARNING)
    assert message.startswith("running on the CPU")


def test_options_reach_the_gpu_and_compiles_are_logged(options_for, tmp_path, caplog):
    caplog.set_level(logging.INFO, "shapevm")
    folders = {"cache_dir": tmp_path / "cache", "dump_dir": tmp_path / "dump"}
    model = shapevm.assemble(DOUBLE, max_grid=(2, 2, 2), **folders, **options_for("emulator"))
    x = np.arange(1 << 15, dtype=np.float32)
    assert_array_equal(model(x), 2 * x)
    assert (model.stats().kernels_compiled, model.stats().launches_retiled) == (1, 8)
    assert all(any(folder.iterdir()) for folder in folders.values())
    assert "compiled" in caplog.text


@pytest.mark.parametrize(
    ("installed", "driver", "chosen"),
    [
        ([12, 13], 13, 13),
        ([12, 13], 12, 12),
        ([12], 13, 12),
        ([13], 12, None),
        ([12, 13], None, 13),
    ],
)
def test_the_newest_nvrtc_wheel_that_the_driver_can_use_is_found(
    installed, driver, chosen, tmp_path, monkeypatch
):
    files = {
        12: tmp_path / "nvidia/cuda_nvrtc/lib/libnvrtc.so.12",
        13: tmp_path / "nvidia/cu13/lib/libnvrtc.so.13",
    }
    for major in installed:
        files[major].parent.mkdir(parents=True)
        files[major].touch()
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    monkeypatch.delenv("SHAPEVM_NVRTC_LIBRARY", raising=False)
    if driver:
        report = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_int))(
            lambda version: version.__setitem__(0, 1000 * driver + 40)
        )
        monkeypatch.setattr(ctypes, "CDLL", lambda _: SimpleNamespace(cuDriverGetVersion=report))
    assert _nvrtc.find_wheel("absent") == (str(files[chosen]) if chosen else None)


def test_assembly_copies_the_constants_that_it_is_given():
    text = "func main(x) -> (y) {\n y = matmul(x, $w)\n return y\n}"
    weights = np.arange(6, dtype=np.float32).reshape(3, 2)
    model = shapevm.assemble(text, "cpu", constants={"w": weights.T})
    weights[:] = 0
    assert model(np.float32([1, 10])).tolist() == [10, 32, 54]
    with pytest.raises(shapevm.InvalidError, match='unknown constant "w"'):
        shapevm.assemble(text, "cpu")
    with pytest.raises(TypeError, match="expected booleans, integers or floats"):
        shapevm.assemble(text, "cpu", constants={"w": np.array(["text"])})
