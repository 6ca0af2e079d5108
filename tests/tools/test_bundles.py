"""Bundles, from vmc to a vmrun that has no NVRTC. Both run on the emulator."""

import contextlib
import os
import pty
import re
import struct
import subprocess

import numpy as np
import pytest

import shapevm

MODULE = """
const $w = f32[9, 9]{WEIGHTS}

func main(x: f32[rows, 9], gain: f32[rows, 1]) -> (y) {
  w = exp($w)  # A fold.
  w = reduce_sum(w, [0])
  y = mul(x, w)
  y = mul(y, gain)
  return y
}
func twice(v: f32[6]) -> (v2) {
  v2 = call helper(v)
  return v2
}
func helper(any) -> (sum) {
  sum = add(any, any)
  return sum
}
""".replace("WEIGHTS", ", ".join(str(i / 100) for i in range(81)))

NONZERO = "func main(x: f32[12]) -> (y) {\n y = nonzero(x)\n y = mul(y, 2)\n return y\n}\n"
COUNT_THEN_LOOP = """
func main(x: f32[8]) -> (y) {
  y = nonzero(x)
  step = 0
again:
  y = add(y, 1)
  x = neg(x)
  x = abs(x)
  step = add(step, 1)
  more = less(step, 300)
  branch more, again, done
done:
  return y
}
"""
BRANCH = """
func main(x: f32[4], flag: bool[]) -> (y) {
  branch flag, yes, no
yes:
  y = neg(x)
  return y
no:
  y = abs(x)
  return y
}
"""


@pytest.fixture(scope="module")
def make_bundle(tool, build_dir):
    def make(model, path, *flags, target="sm_86", **options):
        arguments = (model, "--target", target, "--kernels", path, *flags)
        return tool("emulate")(build_dir / "vmc", *arguments, **options)

    return make


@pytest.fixture(scope="module")
def without_nvrtc(vmrun_cpu, build_dir):
    """vmrun on the emulated driver, with no compiler and so no cache."""
    driver = f"SHAPEVM_CUDA_LIBRARY={build_dir}/emulator/libemulated_cuda.so"
    nvrtc = f"SHAPEVM_NVRTC_LIBRARY={build_dir}/no-nvrtc"
    return type(vmrun_cpu)(("env", driver, nvrtc, build_dir / "vmrun", "--device", "cuda"))


@pytest.fixture(scope="module")
def bundled(make_bundle, tmp_path_factory):
    """MODULE, and its bundle for 1 to 40 rows."""
    folder = tmp_path_factory.mktemp("bundle")
    (folder / "module.svm").write_text(MODULE)
    make_bundle(folder / "module.svm", folder / "kernels", "--shape", "x=1..40x9")
    return folder / "module.svm", folder / "kernels"


def counts(done):
    """Of kernels from the cache, of those compiled, and of compiles."""
    found = re.search(r"(\d+) from the cache, and (\d+) from (\d+) compile", done.stderr)
    return tuple(map(int, found.groups()))


@pytest.mark.parametrize(
    ("flags", "sm_count"),
    [
        (("--shape", "x=1x9"), 82),
        (("--shape", "x=23x9"), 1),
        (("--shape", "x=40x9", "--repeat", 100), 500),
        (("--function", "twice"), 7),
    ],
)
def test_a_bundle_serves_its_range_and_functions_on_any_sm_count(
    without_nvrtc, bundled, flags, sm_count
):
    model, kernels = bundled
    env = {"SHAPEVM_EMULATOR_SM_COUNT": sm_count}
    stats = without_nvrtc.run(model, {}, "--kernels", kernels, "--check", *flags, env=env).stats
    assert stats["cache_hits"] > 0
    assert stats["kernels_compiled"] == stats["kernels_compiled_in_background"] == 0


def test_a_bundle_may_be_rewritten_once_it_is_open(bundled, options_for, tmp_path):
    model, kernels = bundled
    path = tmp_path / "kernels"
    path.write_bytes(kernels.read_bytes())
    options = {**options_for("emulator"), "nvrtc_library": tmp_path / "no-nvrtc"}
    twice = shapevm.load(model, bundle=path, **options)["twice"]
    path.write_bytes(b"")
    assert twice(np.ones(6, np.float32)).tolist() == [2] * 6


def test_a_missing_kernel_is_compiled_or_else_named(without_nvrtc, vmrun_emulated, bundled):
    flags = (bundled[0], "--kernels", bundled[1], "--shape", "x=3x9", "--forms", "exact")
    message = without_nvrtc(*flags, status=1).stderr.splitlines()[-1]
    assert re.search(r'kernel \w+-\w+ is not in bundle ".*kernels"; rebuild it.*NVRTC', message)
    assert "bundle" not in vmrun_emulated(*flags, "--check").stderr


def test_a_list_of_shapes_gets_exact_kernels(make_bundle, without_nvrtc, examples, tmp_path):
    model, kernels = examples / "add.svm", tmp_path / "kernels"
    make_bundle(model, kernels, "--shape", "a=3,5x4", "--shape", "b=3,5x4", "--tie", "sum=a")
    flags = (model, "--kernels", kernels, "--forms", "exact", "--tie", "sum=a", "--check")
    without_nvrtc(*flags, "--shape", "a=5x4")
    without_nvrtc(*flags, "--shape", "a=4x4", status=1)


def test_loose_sizes_of_one_name_vary_apart_if_their_flags_differ(
    make_bundle, without_nvrtc, program, tmp_path
):
    model = program(
        "func main(a: loose f32[n], b: loose f32[n], c: loose f32[n]) -> (y) {\n"
        " y = mul(b, c)\n y = concat(a, y, axis=0)\n return y\n}\n"
    )
    shapes = ("--shape", "a=2,3", "--shape", "b=4,5", "--shape", "c=4,5")
    assert "left out" not in make_bundle(model, tmp_path / "kernels", *shapes).stderr
    flags = (model, "--kernels", tmp_path / "kernels", "--forms", "exact", "--check")
    without_nvrtc(*flags, "--shape", "a=2", "--shape", "b=5", "--shape", "c=5")


def test_a_size_from_data_needs_its_range(make_bundle, without_nvrtc, program, tmp_path):
    model, kernels = program(NONZERO), tmp_path / "kernels"
    assert "--count 0..1000" in make_bundle(model, kernels, status=1).stderr
    assert not kernels.exists()
    make_bundle(model, kernels, "--count", "0..20")
    for count in (0, 1, 7, 12):
        x = (np.arange(12) >= 12 - count).astype(np.float32)
        y = without_nvrtc.run(model, {"x": x}, "--kernels", kernels).outputs["y"]
        np.testing.assert_array_equal(y, 2 * np.array(x.nonzero()))


def test_a_branch_on_data_is_bundled_both_ways(make_bundle, without_nvrtc, program, tmp_path):
    model, x = program(BRANCH), np.float32([1, -2, 3, -4])
    make_bundle(model, tmp_path / "kernels")
    for flag, expected in ((True, -x), (False, abs(x))):
        inputs = {"x": x, "flag": np.array(flag)}
        result = without_nvrtc.run(model, inputs, "--kernels", tmp_path / "kernels")
        np.testing.assert_array_equal(result.outputs["y"], expected)


def test_a_call_that_always_meets_too_many_branches_is_refused(make_bundle, program, tmp_path):
    step = "c = gather(flags, {0})\n branch c, a{0}, b{0}\na{0}:\n x = neg(x)\nb{0}:\n"
    steps = "".join(step.format(i) for i in range(9))
    model = program(f"func main(x: f32[4], flags: bool[9]) -> (x) {{\n{steps} return x\n}}\n")
    assert "does not end within 8 branches" in make_bundle(model, tmp_path / "k", status=1).stderr


def test_counts_keep_their_turns_before_a_long_loop(make_bundle, without_nvrtc, program, tmp_path):
    model, x = program(COUNT_THEN_LOOP), np.float32([1, 0, 1, 1, 0, 1, 1, 0])
    make_bundle(model, tmp_path / "kernels", "--count", "5", "--count", "0")
    result = without_nvrtc.run(model, {"x": x}, "--kernels", tmp_path / "kernels")
    np.testing.assert_array_equal(result.outputs["y"], np.array(x.nonzero()) + 300)


def test_a_loop_on_data_is_bundled(make_bundle, without_nvrtc, examples, tmp_path):
    flags = ("--shape", "x=8", "--kernels", tmp_path / "kernels")
    make_bundle(examples / "newton.svm", tmp_path / "kernels", *flags[:2])
    x = np.arange(1, 9, dtype=np.float32) ** 9
    assert without_nvrtc.run(examples / "newton.svm", {"x": x}, *flags, "--check").stats["launches"]


def test_batches_resume_from_the_cache_and_serve_it(make_bundle, vmrun_emulated, program, tmp_path):
    def module(count):
        text = "func f{0}(x: f32[{0}]) -> (y) {{\n y = neg(x)\n return y\n}}\n"
        return program("".join(text.format(i + 1) for i in range(count)))

    flags = (tmp_path / "kernels", "--cache-dir", tmp_path / "cache")
    one_core = {"preexec_fn": lambda: os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})}
    assert counts(make_bundle(module(5), *flags, **one_core)) == (0, 5, 1)
    assert counts(make_bundle(module(8), *flags, **one_core)) == (5, 3, 1)
    stats = vmrun_emulated.run(module(8), {}, "--function", "f7", "--check", *flags[1:]).stats
    assert (stats["kernels_compiled"], stats["cache_hits"]) == (0, 1)


def test_a_function_that_fails_spares_the_rest(make_bundle, without_nvrtc, bundled, tmp_path):
    done = make_bundle(bundled[0], tmp_path / "kernels", status=1)
    assert 'function "main": input "x" has the open shape' in done.stderr
    assert "lacks 1 function and 0 kernels" in done.stderr
    without_nvrtc(bundled[0], "--function", "twice", "--kernels", tmp_path / "kernels", "--check")


def test_shapes_that_the_program_refuses_are_left_out(make_bundle, program, tmp_path):
    model = program("func main(x: f32[n]) -> (y) {\n y = reshape(x, [2, -1])\n return y\n}\n")
    done = make_bundle(model, tmp_path / "kernels", "--shape", "x=2..5")
    assert "left out 2 of 4 calls, which would fail, as does main(x=[3])" in done.stderr


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (("--shape", "x=9..1x9"), 2, "expected NAME=SIZES"),
        (("--shape", "x=1..x9"), 2, "expected NAME=SIZES"),
        (("--shape", "x=1..2x9", "--plan"), 2, "only vmc --kernels takes ranges"),
        (("--count", "many"), 2, "expected a range"),
        (("--forms", "some"), 2, "expected auto, exact or general"),
        (("--shape", "z=1"), 1, 'no function has an input "z"'),
        (("--function", "main", "--shape", "x=1..4x9", "--shape", "gain=1..5x1"), 1, '"rows"'),
        (("--function", "main", "--shape", "x=1..99999999999x9"), 1, "more than 16777216 calls"),
    ],
)
def test_bad_flags_are_refused(make_bundle, bundled, tmp_path, flags, status, message):
    assert message in make_bundle(bundled[0], tmp_path / "kernels", *flags, status=status).stderr
    assert not list(tmp_path.iterdir())


def flip(data, position):
    data[position] ^= 1
    return data


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "is not a bundle"),
        (lambda data: data[:40], "cut short"),
        (lambda data: data[:-1], "cut short"),
        (lambda data: flip(data, 1000), "cubin 0 fails its checksum"),
        (lambda data: flip(data, -200), "index fails its checksum"),
        (lambda data: data[:16] + struct.pack("<Q", 2) + data[24:], "from a newer version"),
    ],
)
def test_a_damaged_bundle_is_an_error(vmrun_emulated, bundled, tmp_path, damage, message):
    (tmp_path / "kernels").write_bytes(damage(bytearray(bundled[1].read_bytes())))
    flags = ("--function", "twice", "--kernels", tmp_path / "kernels")
    assert message in vmrun_emulated(bundled[0], *flags, status=1).stderr


def test_a_bundle_for_a_larger_card_is_an_error(make_bundle, without_nvrtc, bundled, tmp_path):
    model, kernels = bundled[0], tmp_path / "kernels"
    for target, reason in (("sm_89", "cannot run"), ("sm_80", "--max-shared 101376")):
        make_bundle(model, kernels, "--function", "twice", target=target)
        flags = (model, "--function", "twice", "--kernels", kernels)
        assert reason in without_nvrtc(*flags, status=1).stderr
    make_bundle(model, kernels, "--function", "twice", "--max-shared", 101376, target="sm_80")
    without_nvrtc(*flags, "--check")


def test_a_terminal_gets_a_progress_bar(build_dir, bundled, tmp_path):
    command = [build_dir / "emulate", build_dir / "vmc", bundled[0], "--function", "twice"]
    command += ["--target", "sm_86", "--kernels", tmp_path / "kernels"]
    screen, terminal = pty.openpty()
    subprocess.run(command, stderr=terminal, check=True)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError), os.fdopen(screen, "rb", buffering=0) as reader:
        while piece := reader.read(4096):
            shown += piece
    assert b"compiling [" + b"#" * 30 + b"] 1/1" in shown
    assert b"\r" not in subprocess.run(command, capture_output=True, check=True).stderr
