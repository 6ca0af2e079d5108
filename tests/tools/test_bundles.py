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
# Like a voice, it reads the length of its input, a 0, a sum of durations, and a float.
VOICE = """
func main(x: f32[length], speed: f32[]) -> (y) {
  positive = greater(x, 0.0)
  all = nonzero(positive)
  all = reshape(all, [-1])
  picked = gather(x, all)
  x = add(x, picked)
  negative = less(x, 0.0)
  none = nonzero(negative)
  frames = reduce_sum(x, [0])
  frames = cast(frames, to=i64)
  y = range(0, frames, 1)
  y = mul(y, 3)
  branch speed, fast, done
fast:
  y = neg(y)
done:
  return y
}
"""
# Like an image pyramid, it takes only some sizes.
PYRAMID = """
func main(x: f32[batch, height, width]) -> (y) {
  y = slice(x, [0, 0], [1000000, 1000000], [1, 2], [4, 4])
  y = tile(y, [1, 4, 4])
  y = add(y, x)
  return y
}
"""
# It has other tiles for 129 to 256 rows than for 65 to 128.
PRODUCT = "func main(x: f32[n, 8], z: f32[8, 1024]) -> (y) {\n y = matmul(x, z)\n return y\n}"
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
    without_nvrtc(model, "--kernels", kernels, "--tie", "sum=a", "--check", "--shape", "a=5x4")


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


def test_ranges_are_covered_without_trying_each_call(make_bundle, without_nvrtc, program, tmp_path):
    model, kernels = program(PYRAMID), tmp_path / "kernels"
    done = make_bundle(model, kernels, "--shape", "x=5..1000x17..216x17..216")
    calls = 996 * 200 * 200
    assert f"left out {calls - 996 * 50 * 50} of {calls} calls" in done.stderr
    for shape in ((5, 20, 216), (7, 68, 64), (70, 24, 20)):
        x = np.random.default_rng(0).random(shape, np.float32)
        y = without_nvrtc.run(model, {"x": x}, "--kernels", kernels).outputs["y"]
        np.testing.assert_array_equal(y, np.tile(x[:, ::4, ::4], (1, 4, 4)) + x)


def test_each_part_of_a_range_has_its_tiles(make_bundle, without_nvrtc, program, tmp_path):
    model, kernels = program(PRODUCT), tmp_path / "kernels"
    general = ("--forms", "general")
    done = make_bundle(model, kernels, "--shape", "x=65..256x8", *general)
    assert sum(counts(done)[:2]) == 2
    for rows in (65, 256):
        flags = ("--shape", f"x={rows}x8", "--kernels", kernels, "--check", *general)
        assert without_nvrtc.run(model, {}, *flags).stats["cache_hits"] == 1


def test_a_plan_goes_on_where_the_bundle_lacks_better_tiles(
    make_bundle, options_for, program, tmp_path
):
    path, kernels = program(PRODUCT), tmp_path / "kernels"
    make_bundle(path, kernels, "--shape", "x=65..128x8")
    options = {**options_for("emulator"), "nvrtc_library": tmp_path / "no-nvrtc"}
    model = shapevm.load(path, bundle=kernels, **options)
    for rows in [100, *range(129, 170)]:
        y = model(np.ones((rows, 8), np.float32), np.ones((8, 1024), np.float32))
        np.testing.assert_array_equal(y, np.full((rows, 1024), 8))
    assert model.stats().plans_built == 1


@pytest.mark.parametrize(
    ("signature", "body", "flags", "refused"),
    [
        ("a: f32[n], b: f32[m]", "add(a, b)", (), "420 of 441"),
        ("a: loose f32[n], b: loose f32[n]", "add(a, b)", ("--shape", "b=20..41"), "441 of 462"),
        ("a, b", "add(a, b)", (), "420 of 441"),
    ],
)
def test_calls_that_work_only_at_equal_sizes_are_found(
    make_bundle, without_nvrtc, program, tmp_path, signature, body, flags, refused
):
    model = program(f"func main({signature}) -> (y) {{\n y = {body}\n return y\n}}\n")
    shapes = ("--shape", "a=20..40", "--shape", "b=20..40")
    assert f"left out {refused}" in make_bundle(model, tmp_path / "k", *shapes, *flags).stderr
    without_nvrtc(
        model, "--kernels", tmp_path / "k", "--shape", "a=33", "--shape", "b=33", "--check"
    )


def test_a_tie_that_fails_at_first_is_bundled_where_it_works(
    make_bundle, without_nvrtc, program, tmp_path
):
    model = program("func main(a: f32[n], b: f32[m]) -> (y) {\n y = neg(b)\n return y\n}\n")
    flags = (model, "--kernels", tmp_path / "k", "--tie", "y=a")
    make_bundle(model, tmp_path / "k", *flags[3:], "--shape", "a=20..40", "--shape", "b=30..50")
    without_nvrtc(*flags, "--shape", "a=33", "--shape", "b=33", "--check")


def test_a_range_of_counts_is_not_enumerated(make_bundle, without_nvrtc, program, tmp_path):
    model, kernels = program(NONZERO.replace("12", "n")), tmp_path / "kernels"
    make_bundle(model, kernels, "--shape", "x=300..1000", "--count", "0..100000")
    x = (np.arange(777) % 3 == 1).astype(np.float32)
    y = without_nvrtc.run(model, {"x": x}, "--kernels", kernels).outputs["y"]
    np.testing.assert_array_equal(y, 2 * np.array(x.nonzero()))


@pytest.mark.parametrize(
    ("flags", "lengths"), [((), (2, 7, 60)), (("--shape", "x=1..300"), (1, 300))]
)
def test_samples_serve_other_inputs(make_bundle, without_nvrtc, program, tmp_path, flags, lengths):
    model, kernels = program(VOICE), tmp_path / "kernels"
    for speed in (0, 1):
        np.savez(tmp_path / f"{speed}.npz", x=np.full(10, 2.0), speed=np.float32(speed))
        flags += ("--sample", tmp_path / f"{speed}.npz")
    assert "left out" not in make_bundle(model, kernels, *flags).stderr
    for number, length in enumerate(lengths):
        speed, duration = number % 2, 1 + 3 * number
        inputs = {"x": np.full(length, duration, np.float32), "speed": np.float32(speed)}
        y = without_nvrtc.run(model, inputs, "--kernels", kernels).outputs["y"]
        np.testing.assert_array_equal(y, np.arange(2 * length * duration) * (-3 if speed else 3))


def test_a_sample_gives_open_types_and_may_be_in_any_order(
    make_bundle, without_nvrtc, program, tmp_path
):
    model = program(
        "func main(x) -> (y) {\n c = gather(x, 0)\n c = gather(c, 1)\n branch c, yes, no\n"
        "yes:\n y = mul(x, x)\n return y\nno:\n return x\n}\n"
    )
    x = np.int16([[0, 3, 0], [0, 0, 0]])
    np.save(tmp_path / "x.npy", np.asfortranarray(x))
    make_bundle(model, tmp_path / "kernels", "--sample", f"x={tmp_path}/x.npy")
    result = without_nvrtc.run(model, {"x": x + 1}, "--kernels", tmp_path / "kernels")
    np.testing.assert_array_equal(result.outputs["y"], (x + 1) ** 2)


@pytest.mark.parametrize(
    ("arrays", "flags", "message"),
    [
        ({"x": np.ones(3)}, (), 'input "speed" is missing'),
        ({"z": np.ones(3)}, (), "no member is named like an input"),
        ({"x": np.ones((3, 3)), "speed": 1.0}, (), 'input "x": expected'),
        ({"x": np.ones(3), "speed": 1.0}, ("--shape", "x=2x2"), "but the sample has [3]"),
    ],
)
def test_a_sample_that_does_not_fit_is_named(
    make_bundle, program, tmp_path, arrays, flags, message
):
    np.savez(tmp_path / "bad.npz", **arrays)
    flags = ("--sample", tmp_path / "bad.npz", *flags)
    error = make_bundle(program(VOICE), tmp_path / "kernels", *flags, status=1).stderr
    assert "bad.npz" in error
    assert message in error


def test_a_square_sample_varies_both_sides(make_bundle, program, tmp_path):
    model = program("func main(x: f32[?, ?]) -> (y) {\n y = matmul(x, x)\n return y\n}\n")
    np.savez(tmp_path / "x.npz", x=np.ones((3, 3), np.float32))
    result = make_bundle(model, tmp_path / "kernels", "--sample", tmp_path / "x.npz")
    assert "of 256 calls, which would fail" in result.stderr


def test_counts_that_no_sample_reads_are_refused(make_bundle, program, tmp_path):
    model = program("func main(x: f32[4]) -> (y) {\n y = nonzero(x)\n return y\n}\n")
    np.savez(tmp_path / "x.npz", x=np.zeros(4, np.float32))
    flags = ("--sample", tmp_path / "x.npz", "--count", "0..4")
    assert "nothing to vary" in make_bundle(model, tmp_path / "kernels", *flags, status=1).stderr


def test_calls_that_no_sample_leads_to_are_named(make_bundle, program, tmp_path):
    model = program(
        "func main(x: f32[n]) -> (x) {\n n = shape(x)\n n = gather(n, 0)\n long = less(4, n)\n"
        " branch long, look, done\nlook:\n c = gather(x, 0)\n c = less(c, 0.0)\n"
        " branch c, flip, done\nflip:\n x = neg(x)\ndone:\n return x\n}\n"
    )
    np.savez(tmp_path / "x.npz", x=np.ones(3, np.float32))
    result = make_bundle(model, tmp_path / "kernels", "--sample", tmp_path / "x.npz")
    assert "left out 12 of 16 calls, which may need samples of their own" in result.stderr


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
        (("--function", "helper", "--shape", "any=1..99999999999"), 1, "more than 16777216 calls"),
        (("--function", "main", "--shape", f"x=1..{2**55}x9"), 1, "too large"),
        (("--sample", "missing.npz"), 1, "missing.npz"),
    ],
)
def test_bad_flags_are_refused(make_bundle, bundled, tmp_path, flags, status, message):
    assert message in make_bundle(bundled[0], tmp_path / "kernels", *flags, status=status).stderr
    assert not list(tmp_path.iterdir())


def test_endless_ranges_of_a_pinned_size_are_refused(make_bundle, program, tmp_path):
    model = program(
        "func main(x: f32[n]) -> (y) {\n y = shape(x)\n branch y, a, a\na:\n return y\n}\n"
    )
    done = make_bundle(model, tmp_path / "k", "--shape", f"x={2**30 + 1}..{2**31}", status=1)
    assert "needs another plan for most sizes" in done.stderr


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
        (lambda data: data[:16] + struct.pack("<Q", 3) + data[24:], "from a newer version"),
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
