"""Fixtures that run models in this process."""

import pytest
from library import Runtime


@pytest.fixture(scope="session")
def run(device, build_dir):
    """run(model, *inputs) on each device in turn."""
    options = {"device": "cpu" if device == "cpu" else "cuda"}
    if device == "emulator":
        options["cuda_library"] = build_dir / "emulator" / "libemulated_cuda.so"
        options["nvrtc_library"] = build_dir / "emulator" / "libemulated_nvrtc.so"
    with Runtime(build_dir / "libshapevm.so", **options) as runtime:
        yield runtime.run


@pytest.fixture(scope="session")
def run_cpu(build_dir):
    """For what the importer alone decides."""
    with Runtime(build_dir / "libshapevm.so", device="cpu") as runtime:
        yield runtime.run
